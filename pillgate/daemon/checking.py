"""What `check` tries beyond the daemon's own start-up: the PLC's answer, the engines, and this PC's speed."""

from collections.abc import Callable
from contextlib import closing

import cv2

from pillgate.daemon.bench.steps import typical_s
from pillgate.daemon.budget import Budget
from pillgate.daemon.config import Config
from pillgate.daemon.devices import open_link
from pillgate.daemon.station import Station
from pillgate.imaging.pixels import Floats
from pillgate.inference.cascade import open_verifier
from pillgate.plc.commissioning import Conversation


def check_plc_answers(config: Config) -> None:
    link = open_link(config)
    with closing(link.port):
        Conversation(link, config.plc.mm_per_count).first_answer()


def time_verifier(station: Station) -> float | None:
    """Proves stage 2, if the station uses it, and gives its milliseconds a tablet."""
    if not station.band:
        return None
    settings = station.config.inference
    verifier = open_verifier(station.recipe, settings.threads, settings.engine)
    return round(1000 * typical_s(verifier.score, list(station.recipe.reference.crops[:10])), 1)


def measure_budget(station: Station, score: Callable[[Floats], Floats]) -> Budget:
    """Times this PC on the recipe's own crops."""
    recipe = station.recipe
    crops = recipe.reference.crops[:10]
    scale = 1 / recipe.settings.geometry.crop_scale
    pictures = [cv2.resize(crop, None, fx=scale, fy=scale) for crop in crops]
    cropping_s = typical_s(recipe.product.crops, pictures)
    inference_s = typical_s(score, list(crops[:, None]))
    return station.budget(cropping_s, inference_s)
