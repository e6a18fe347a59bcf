"""The stored recipe of format 1, whose networks are tiny, and tablets for it with spots of a known depth."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

from pillgate.core.progress import silently
from pillgate.imaging.files import read_picture, write_picture
from pillgate.inference.cascade import Cascade
from pillgate.inference.inspection import PictureInspector
from pillgate.inference.recipe import load_recipe
from pillgate.training.tuning.draft import tune
from pillgate.training.tuning.options import TuneOptions

STORED = Path(__file__).parents[1] / "formats/1"
OLD = STORED / "recipe"
ONE, ANOTHER, CRACKED = sorted((STORED / "captured").glob("*.png"))[:3]
HERE, ELSEWHERE = (70, 30), (105, 82)  # in the crop, on plain coating
FAINT, FALSE, PLAIN = 9.5, 15, 80  # levels: the recipe passes the first, and just rejects the second


@cache
def old_recipe():
    return load_recipe(OLD)


def crop_of(picture):
    return old_recipe().product.crops(picture, 10)[0]


def spotted(path, *spots):
    """Each spot is a place in the crop, and the levels that it takes from all channels or from each."""
    picture = read_picture(path)
    to_picture = cv2.invertAffineTransform(crop_of(picture).cut.from_picture)
    rows, columns = np.indices(picture.shape[:2])
    levels = picture.astype(float)
    for place, depth in spots:
        x, y = to_picture @ (*place, 1)
        levels -= np.clip(3.3 - np.hypot(columns - x, rows - y), 0, 1)[..., None] * np.array(depth)
    return levels.round().astype(np.uint8)


def folder_of(folder, *pictures):
    for number, picture in enumerate(pictures):
        write_picture(folder / f"{number}.png", picture)
    return folder


def tuned(parent, out, **options):
    """The report, and the draft as it loads."""
    report = tune(
        parent, out, out.with_suffix(".changes"), TuneOptions(engine="openvino", **options), silently
    )
    return report, load_recipe(out)


def passes_under(recipe, **options):
    inspector = PictureInspector(recipe, Cascade(recipe, engine="openvino", **options), names_defects=False)
    return lambda picture: all(finding.passed for finding in inspector.inspect(picture))
