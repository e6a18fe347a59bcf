"""The start-up checks: a configuration, a recipe and a calibration that fit each other and the devices."""

import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pillgate.calibration.flat import Calibration, load_calibration
from pillgate.core.clock import now
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.daemon.config import Config
from pillgate.daemon.config_file import load_config
from pillgate.daemon.control import check_socket
from pillgate.daemon.devices import open_camera, open_link
from pillgate.daemon.timing import GateTiming
from pillgate.inference.recipe import Recipe, load_recipe
from pillgate.plc.session import Session

SCALE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Station:
    config: Config
    recipe: Recipe
    calibration: Calibration

    @property
    def px_per_lane(self) -> float:
        return self.calibration.camera.width / self.config.belt.lanes

    @property
    def caution(self) -> str | None:
        taught_under = self.recipe.settings.calibrations
        if not taught_under or self.calibration.id in taught_under:
            return None
        return "The recipe was taught under another calibration. If the light has changed, teach it again."

    @property
    def spare_s(self) -> float:
        """What is left for finding and scoring, between a tablet's last row and its deadline."""
        timing = GateTiming.of(self.config)
        length_mm = self.recipe.settings.geometry.length.high * self.config.camera.mm_per_px
        # The belt behind the tablet must be seen, and the gate must open ahead of it.
        used_mm = length_mm + timing.closing_mm + timing.opening_mm + 2 * timing.max_error_mm
        return (timing.distance_mm - used_mm) / self.config.belt.max_speed_mm_s - timing.notice_s


def prepare(config_file: Path) -> Station:
    config = load_config(config_file)
    if config.recipe is None:
        raise BadInput(f"{config_file}: recipe is missing. Add it, naming a folder made by `pillgate teach`.")
    station = Station(
        config, load_recipe(config.recipe), load_calibration(config.calibration, config.camera.controls)
    )
    _check_recipe_fits(station)
    if station.spare_s <= 0:
        raise CheckFailed(
            f"No verdict can reach the gate in time: {-1000 * station.spare_s:.0f} ms are missing. "
            "Move the gate back (gate.distance_mm), slow the belt or raise plc.baud."
        )
    check_socket(config.control_socket)
    open_link(config).close()
    with closing(open_camera(config)) as camera:
        station.calibration.check_camera(camera.identity)
    return station


def _check_recipe_fits(station: Station) -> None:
    config, settings = station.config, station.recipe.settings
    cure = "Teach it from tablets saved by `pillgate capture`."
    if settings.mm_per_px is None:
        raise BadInput(f"{config.recipe} was taught from photographs of unknown scale. {cure}")
    if abs(settings.mm_per_px / config.camera.mm_per_px - 1) > SCALE_TOLERANCE:
        raise BadInput(
            f"{config.recipe} was taught at {settings.mm_per_px} mm a pixel, "
            f"but camera.mm_per_px is {config.camera.mm_per_px}. {cure}"
        )
    if settings.geometry.colour != station.calibration.camera.pixel_format.is_colour:
        kind = "colour" if settings.geometry.colour else "grey"
        raise BadInput(
            f"{config.recipe} is for {kind} pictures, but the camera is {station.calibration.camera}. {cure}"
        )
    if settings.geometry.width.typical >= station.px_per_lane:
        raise BadInput(f"The tablets of {config.recipe} are wider than a lane. Correct belt.lanes.")


def check_plc_answers(config: Config) -> None:
    """Asks with no heartbeat and no verdict, so the gates stay shut."""
    session = Session(config.plc.mm_per_count)
    with closing(open_link(config)) as link:
        for _ in range(5):
            link.send(session.request([], now(), healthy=False))
            time.sleep(2 * GateTiming.of(config).exchange_s)
            if any(session.accept(reply, now()) for reply, _ in link.receive()):
                return
    raise CheckFailed(
        f"The PLC on {config.plc.port} does not answer. Check its cable, its program and plc.baud."
    )
