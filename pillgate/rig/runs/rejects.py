"""A picture of the defective tablets that a run rejected."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from pathlib import Path

from pillgate.acquisition.scan.line import Strip
from pillgate.acquisition.scene import Scene
from pillgate.calibration.store import read_calibration
from pillgate.imaging.files import write_picture
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.cascade import Cascade
from pillgate.inference.inspection import PictureInspector, contact_sheet, draw_finding
from pillgate.inference.recipe import load_recipe
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.description import MM_PER_PX, LineDescription, RigCamera
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import CameraView
from pillgate.rig.referee import Fate
from pillgate.rig.runs.work_folder import WorkFolder
from pillgate.rig.sensor import Sensor

CARDS = 12
ROWS = 768  # room for the longest tablet
MARGIN_MM = 3


def draw_rejects(
    fates: Sequence[Fate], cutouts: Sequence[Cutout], belt: Floats, view: CameraView, work_folder: WorkFolder
) -> Path | None:
    """Shows each kind of defect in turn, as the camera saw it that faces it. With none, there is no file."""
    by_kind: dict[str, dict[int, tuple[Placement, CameraView]]] = {}
    for fate in fates:
        tablet = fate.placement
        facing = [camera for camera in view.cameras if tablet.shows_itself_to(camera)]
        if facing and not fate.passed and fate.truth is Truth.DEFECTIVE:
            kind = cutouts[tablet.cutout].name.partition("/")[0]
            by_kind.setdefault(kind, {})[tablet.cutout] = tablet, facing[0]
    in_turn = chain.from_iterable(zip_longest(*(group.values() for group in by_kind.values())))

    recipe = load_recipe(work_folder.recipe)
    inspectors = [PictureInspector(own, Cascade(own)) for own in recipe.per_camera]
    cards = [
        draw_finding(finding, f"{camera.camera_name} {cutouts[tablet.cutout].name}".strip())
        for tablet, camera in islice(filter(None, in_turn), CARDS)
        for patch in _seen_again(tablet, cutouts[tablet.cutout], belt, camera, work_folder)
        for finding in inspectors[camera.number].inspect(patch)
    ]
    work_folder.rejects.unlink(missing_ok=True)
    if not cards:
        return None
    write_picture(work_folder.rejects, contact_sheet(cards, columns=3))
    return work_folder.rejects


def _seen_again(
    tablet: Placement, cutout: Cutout, belt: Floats, camera: CameraView, work_folder: WorkFolder
) -> Iterator[Picture]:
    """By a line sensor with no mirror, however this camera scans."""
    line = LineDescription(cameras={"again": RigCamera(sees=camera.sees, mirrored=False)})
    sensor = Sensor([cutout], belt, seed=0, view=CameraView(line=line))
    empty = sensor.block(0, ROWS)
    flat = FlatField(empty.reshape(-1, 2, empty.shape[1]).mean(axis=0), sensor.identity.pixel_format)
    sensor.load([replace(tablet, cutout=0).shifted(ROWS * MM_PER_PX + MARGIN_MM - tablet.span.start)])
    min_contrast = read_calibration(work_folder.calibration_of(camera)).field.min_contrast
    advance = Strip(Scene(sensor.identity, flat, min_contrast, dust_px=10)).push(sensor.block(ROWS, ROWS), 0)
    return (blob.patch for blob in (advance.blobs if advance else []) if blob.patch is not None)
