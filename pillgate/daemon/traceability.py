"""What the records keep of the station, so that a batch's report and archive depend on no other folder."""

import socket
from typing import Any

from pillgate.core.errors import PillgateError
from pillgate.core.files import legible
from pillgate.core.severity import Severity
from pillgate.daemon.logs import log
from pillgate.daemon.station import Station
from pillgate.imaging.measurement import size_limits
from pillgate.inference.provenance import describe
from pillgate.records.kept import keep, keep_recipe
from pillgate.records.report.station import StatedCalibration, StatedRecipe, StationRecord


def station_event(name: str, station: Station) -> dict[str, Any]:
    config, recipe, calibration = station.config, station.recipe, station.calibrations[0]
    limits = recipe.settings.limits or size_limits(recipe.settings.geometry, recipe.settings.mm_per_px)
    return StationRecord(
        name=legible(name),
        host=legible(socket.gethostname()),
        camera=str(calibration.camera),
        software=station.facts["version"],
        recipe=StatedRecipe(
            id=recipe.id,
            digest=recipe.digest,
            name=legible(station.recipe_path.name),
            needs_approval=config.require_approval,
            **describe(recipe.settings.provenance),
        ),
        calibration=StatedCalibration(
            id=calibration.id,
            version=calibration.version,
            taken=calibration.taken.isoformat(timespec="seconds"),
            who=calibration.who,
        ),
        limits={
            "length_mm": (limits.length.low, limits.length.high),
            "width_mm": (limits.width.low, limits.width.high),
            "colour_delta_e": (None, limits.colour_delta_e),
            "yield_percent": (config.records.min_yield_percent, None),
            **{f"{one}_percent": (None, getattr(config.records, f"max_{one}_percent")) for one in Severity},
        },
        severities=recipe.settings.severities,
    ).model_dump(mode="json")


def keep_copies(station: Station) -> None:
    """It waits for the disk. A failure stops no line: an archive then takes the originals, or says so."""
    records = station.config.records.path
    try:
        keep(records, station.calibrations[0].to_bytes())
        keep_recipe(records, station.recipe_path, station.recipe.id)
    except (PillgateError, OSError) as error:
        log.warning("copies_not_kept", cause=str(error))
