"""A tablet's measurements, from the worker to its verdict and its row."""

import math
from dataclasses import replace

import cv2
import pytest

from pillgate.core.scanning import Sees
from pillgate.core.verdicts import Measurement, Reason
from pillgate.daemon.ipc.pool import CameraJob, InspectionJob
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.workers.inspection import Inspector
from pillgate.inference.detector import open_detector
from pillgate.inference.recipe import load_recipe
from pillgate.records.entries import Judged
from tests.daemon.kit import blob_of
from tests.kit import OVAL, tablet
from tests.traffic import traffic
from tests.virtual_line import VirtualLine


class MeasuringLine(VirtualLine):
    """Every third tablet is of the wrong colour, though no network minds."""

    def result(self, stage, index):
        delta_e, fault = (1.5, None) if index % 3 else (9.25, Reason.WRONG_COLOUR)
        measurement = Measurement(300, 170, 18.0, 10.2, delta_e, 0, fault) if stage == 1 else None
        return replace(super().result(stage, index), measurement=measurement)


def test_a_fault_rejects_a_tablet_with_a_good_score_and_every_row_has_its_figures():
    feed = traffic(1, gaps_mm=(60, 90), bad_share=0)
    line = MeasuringLine(feed).run()
    judged = [entry for entry in line.entries if isinstance(entry, Judged)]
    rows = [(one.row.verdict, one.row.reason, *one.views[0][1:7]) for one in judged]
    wrong = ("reject", "wrong_colour", "wrong_colour", 0.5, None, 18.0, 10.2, 9.25)
    assert set(rows) == {wrong, ("pass", "good", "good", 0.5, None, 18.0, 10.2, 1.5)}
    assert rows.count(wrong) == line.report["false_rejects"] == math.ceil(len(feed) / 3)


def test_the_worker_measures_what_it_scores_and_what_the_outline_rejects(recipe_folder, memfd):
    recipe, ring = load_recipe(recipe_folder), ImageRing(memfd)
    settings = recipe.settings
    limits = settings.limits.edited(settings.geometry, None, shade_percent=(-2, 5))
    recipe = replace(recipe, settings=settings.model_copy(update={"limits": limits}))
    worker = Inspector(
        InspectionJob(recipe, (CameraJob("", Sees.TOP, 16, 10),)),
        [open_detector(recipe, 1, "openvino")],
        ring,
    )
    pictures = [
        tablet(),
        tablet(replace(OVAL, colour=(217, 190, 164))),
        tablet(replace(OVAL, colour=(222, 211, 178))),
        cv2.resize(tablet(), None, fx=0.7, fy=0.7),
    ]
    good, dark, green, small = worker.inspect([ring.put(blob_of(picture)) for picture in pictures])
    assert [one.measurement.fault for one in (good, dark, green, small)] == [
        None,
        Reason.WRONG_SHADE,
        Reason.WRONG_COLOUR,
        Reason.TOO_SMALL,
    ]
    assert (small.score, small.measurement.length_px) == (None, pytest.approx(0.7 * OVAL.length_px, rel=0.02))
    # Only a tablet of the right shade and colour can tell a film on the belt from a brighter lamp.
    assert abs(good.shade_gain) < 0.04 and math.isnan(dark.shade_gain) and math.isnan(green.shade_gain)
