"""The start-up checks: a configuration, a recipe and a calibration that fit each other and the devices."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import cv2

from pillgate.acquisition.settings import Kind
from pillgate.calibration.flat import Calibration, load_calibration
from pillgate.core.clock import now
from pillgate.core.errors import BadInput
from pillgate.core.odometer import Odometer
from pillgate.core.scanning import Scan
from pillgate.daemon.budget import Budget, reckon
from pillgate.daemon.config import Config
from pillgate.daemon.config_file import load_config
from pillgate.daemon.control import check_socket
from pillgate.daemon.devices import open_camera, open_link, open_lookout
from pillgate.imaging.pixels import Floats
from pillgate.inference.recipe import Recipe, load_recipe
from pillgate.plc.commissioning import Conversation

SCALE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Station:
    config: Config
    recipe: Recipe
    calibration: Calibration

    @property
    def px_per_lane(self) -> float:
        return self.calibration.camera.width / self.config.belt.lanes

    def budget(self, cropping_s: float = 0, inference_s: float = 0) -> Budget:
        tablet_px, frame_rows = self.recipe.settings.geometry.length.high, self.calibration.camera.height
        return reckon(self.config, tablet_px, frame_rows, cropping_s, inference_s)

    @property
    def caution(self) -> str | None:
        taught_under = self.recipe.settings.calibrations
        if not taught_under or self.calibration.id in taught_under:
            return None
        return "The recipe was taught under another calibration. If the light has changed, teach it again."


def load_station(config_file: Path) -> Station:
    config = load_config(config_file)
    if config.recipe is None:
        raise BadInput(f"{config_file}: recipe is missing. Add it, naming a folder made by `pillgate teach`.")
    if config.camera.kind is Kind.FILES:
        raise BadInput(
            f"{config_file}: camera.kind is files, and old pictures prove nothing of what is on the belt. "
            "Name a live camera, or judge the files with `pillgate capture` and `pillgate inspect`."
        )
    station = Station(
        config, load_recipe(config.recipe), load_calibration(config.calibration, config.camera.controls)
    )
    _check_recipe_fits(station)
    open_lookout(config, station.calibration, Odometer())
    return station


def check_devices(station: Station) -> None:
    config = station.config
    check_socket(config.control_socket)
    open_link(config).port.close()
    with closing(open_camera(config)) as camera:
        station.calibration.check_camera(camera.identity)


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
    if (
        config.camera.scan is not Scan.LINE
        and settings.geometry.length.high >= station.calibration.camera.height
    ):
        raise BadInput(
            f"The tablets of {config.recipe} are longer than a frame is high. Raise camera.height."
        )
    if settings.geometry.width.typical >= station.px_per_lane:
        raise BadInput(f"The tablets of {config.recipe} are wider than a lane. Correct belt.lanes.")


def check_plc_answers(config: Config) -> None:
    link = open_link(config)
    with closing(link.port):
        Conversation(link, config.plc.mm_per_count).first_answer()


def measure_budget(station: Station, score: Callable[[Floats], Floats]) -> Budget:
    """Times this PC on the recipe's own crops."""
    recipe = station.recipe
    crops = recipe.reference.crops[:10]
    scale = 1 / recipe.settings.geometry.crop_scale
    pictures = [cv2.resize(crop, None, fx=scale, fy=scale) for crop in crops]
    cropping_s = _typical_s(recipe.product.crops, pictures)
    inference_s = _typical_s(score, list(crops[:, None]))
    return station.budget(cropping_s, inference_s)


def _typical_s(work: Callable[[Floats], object], inputs: list[Floats]) -> float:
    def timed(one: Floats) -> float:
        began = now()
        work(one)
        return now() - began

    return median(map(timed, inputs))
