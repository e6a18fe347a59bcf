"""What the records keep of the station, so that a batch's report and archive depend on no other folder."""

import socket
from typing import Any

from pillgate.core.errors import PillgateError
from pillgate.core.files import legible
from pillgate.core.severity import Severity
from pillgate.daemon.logs import log
from pillgate.daemon.station import Station, Viewpoint
from pillgate.imaging.measurement import size_limits
from pillgate.inference.provenance import describe
from pillgate.records.kept import keep, keep_recipe
from pillgate.records.report.station import StatedCalibration, StatedCamera, StatedRecipe, StationRecord


def station_event(name: str, station: Station) -> dict[str, Any]:
    config, recipe = station.config, station.recipe
    return StationRecord(
        name=legible(name),
        host=legible(socket.gethostname()),
        software=station.facts["version"],
        recipe=StatedRecipe(
            id=recipe.id,
            digest=recipe.digest,
            name=legible(station.recipe_path.name),
            needs_approval=config.require_approval,
            **describe(recipe.settings.provenance),
        ),
        cameras=stated_cameras(station),
        limits={
            "yield_percent": (config.records.min_yield_percent, None),
            **{f"{one}_percent": (None, getattr(config.records, f"max_{one}_percent")) for one in Severity},
        },
        severities=recipe.settings.severities,
    ).model_dump(mode="json")


def stated_cameras(station: Station) -> list[StatedCamera]:
    """A lone camera goes by no name, as in its recipe."""
    return [_stated(one, one.name if len(station.cameras) > 1 else "") for one in station.cameras]


def _stated(camera: Viewpoint, name: str) -> StatedCamera:
    calibration, settings = camera.calibration, camera.model.settings
    limits = settings.limits or size_limits(settings.geometry, settings.mm_per_px)
    return StatedCamera(
        name=name,
        sees=camera.config.camera.sees,
        device=str(calibration.camera),
        mm_per_px=camera.config.camera.mm_per_px,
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
        },
    )


def keep_copies(station: Station) -> None:
    """It waits for the disk. A failure stops no line: an archive then takes the originals, or says so."""
    records = station.config.records.path
    try:
        for camera in station.cameras:
            keep(records, camera.calibration.to_bytes())
        keep_recipe(records, station.recipe_path, station.recipe.id)
    except (PillgateError, OSError) as error:
        log.warning("copies_not_kept", cause=str(error))
