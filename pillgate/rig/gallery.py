"""A picture of ejected tablets, as the camera sees them, with their heat maps."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from pillgate.acquisition.strip import Strip
from pillgate.calibration.stored import read_calibration
from pillgate.imaging.files import write_picture
from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.cascade import Cascade
from pillgate.inference.heatmaps import contact_sheet, draw_finding
from pillgate.inference.inspection import inspect_picture
from pillgate.inference.recipe import load_recipe
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.referee import Fate
from pillgate.rig.sensor import Sensor
from pillgate.rig.workshop import WorkFolder

CARDS = 12
ROWS = 512


def draw_rejects(
    fates: Sequence[Fate], cutouts: Sequence[Cutout], belt: Floats, work_folder: WorkFolder, path: Path
) -> int:
    """Shows each kind of defect in turn. Returns how many tablets it shows; with none, there is no file."""
    by_kind: dict[str, dict[int, Fate]] = {}
    for fate in fates:
        if not fate.passed and fate.truth is Truth.DEFECTIVE:
            kind = cutouts[fate.placement.cutout].name.partition("/")[0]
            by_kind.setdefault(kind, {})[fate.placement.cutout] = fate
    in_turn = chain.from_iterable(zip_longest(*(group.values() for group in by_kind.values())))

    recipe = load_recipe(work_folder.recipe)
    cascade = Cascade(recipe)
    cards = [
        draw_finding(finding, cutouts[fate.placement.cutout].name)
        for fate in islice(filter(None, in_turn), CARDS)
        for patch in _seen_again(fate, cutouts, belt, work_folder)
        for finding in inspect_picture(patch, recipe.product, cascade)
    ]
    path.unlink(missing_ok=True)
    if cards:
        write_picture(path, contact_sheet(cards, columns=3))
    return len(cards)


def _seen_again(
    fate: Fate, cutouts: Sequence[Cutout], belt: Floats, work_folder: WorkFolder
) -> Iterator[Picture]:
    sensor = Sensor(cutouts, belt, seed=0)
    sensor.load([fate.placement.shifted(3 - fate.placement.span.start)])
    calibration = read_calibration(work_folder.calibration)
    sensor.expose(calibration.controls)
    strip = Strip(calibration.flat_field(), calibration.field.min_contrast, dust_px=10)
    advance = strip.push(sensor.block(0, ROWS), 0)
    return (blob.patch for blob in (advance.blobs if advance else []) if blob.patch is not None)
