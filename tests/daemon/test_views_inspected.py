"""A worker that holds a model for each camera. The stored recipe's networks are tiny, so these are quick."""

from dataclasses import replace

import numpy as np
import pytest

from pillgate.core.progress import silently
from pillgate.core.scanning import Sees
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.pool import CameraJob, InspectionJob
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.workers.inspection import open_inspector
from pillgate.imaging.files import read_picture
from pillgate.inference.choice import Choice, EngineFault
from pillgate.inference.detector import open_detector
from pillgate.inference.faces import Faces, colour_of
from pillgate.inference.recipe import join_cameras
from tests.daemon.kit import Queue, blob_of
from tests.daemon.test_pool import Puppet, pool_of
from tests.inference.faults import blind
from tests.tuning.kit import HERE, ONE, PLAIN, crop_of, old_recipe, spotted

SEES = {"top": Sees.TOP, "bottom": Sees.UNDERSIDE, "side": Sees.SIDE}


def model(**settings):
    return replace(old_recipe(), settings=old_recipe().settings.model_copy(update=settings))


@pytest.fixture
def ring(memfd):
    return ImageRing(memfd)


def opened(ring, stage=1, **models):
    cameras = tuple(CameraJob(name, SEES[name], 16, 10) for name in models)
    job = InspectionJob(join_cameras(models), cameras, stage, engine="openvino")
    return open_inspector(job, ring, silently)


def results_of(inspector, ring, cameras, picture=None):
    blob = blob_of(read_picture(ONE) if picture is None else picture)
    return inspector.inspect([ring.put(blob, camera) for camera in cameras])


def test_each_view_in_a_list_is_scored_by_its_own_cameras_model(ring):
    models = {"top": model(), "bottom": model(false_reject_rate=0.2)}
    inspector, choice = opened(ring, **models)
    alone = {name: open_detector(one, 1, "openvino") for name, one in models.items()}
    crop = crop_of(blob_of(read_picture(ONE)).patch).pixels
    top, bottom = (detector.score(crop) for detector in alone.values())
    results = results_of(inspector, ring, [1, 0, 1])
    assert [(one.camera, one.score) for one in results] == [
        (1, bottom),
        (0, top),
        (1, bottom),
    ] and top < bottom
    assert choice.facts["threshold.bottom"] == alone["bottom"].threshold != choice.facts["threshold.top"]


def test_the_probe_finds_a_fault_in_a_later_cameras_engine(ring):
    inspector, _ = opened(ring, top=model(), bottom=model())
    is_on = []
    blind(inspector._stages[1].engine, lambda: is_on)
    assert inspector.probe() == 2
    is_on.append(True)
    with pytest.raises(EngineFault, match="known defect has changed"):
        inspector.probe()


def test_a_model_with_no_band_has_no_second_stage(ring):
    inspector, choice = opened(ring, 2, top=model(band=None), bottom=model())
    top, bottom = results_of(inspector, ring, [0, 1])
    assert (top.score, top.fault, list(choice.thresholds)) == (None, Reason.INFERENCE_LOST, ["bottom"])
    assert bottom.score > 0


def test_a_worker_whose_later_camera_has_another_threshold_is_retired():
    puppets = [Puppet(Choice("any", 1.0, thresholds={"top": 1.0, "bottom": own})) for own in (2.0, 2.1)]
    pool = pool_of(Queue(), *puppets)
    pool.step(0.1)
    assert [puppet.pid for puppet in puppets] == [1, None]


def reading(value):
    """Faces that give the stored tablet this reading."""
    colour = colour_of(crop_of(read_picture(ONE)))
    darker, lighter = ((colour + np.array([20 * (side - value), 0, 0])).tolist() for side in (-1, 1))
    return Faces(told_by="colour", looks=(darker, lighter), turns=1, usual_gains=(-1600, 1600))


@pytest.mark.parametrize("face", [0, 1])
def test_one_face_seen_from_above_and_from_below_gives_views_that_disagree(ring, face):
    inspector, _ = opened(ring, **dict.fromkeys(SEES, model(faces=reading(2 * face - 1))))
    assert [one.face_up for one in results_of(inspector, ring, [0, 1, 2])] == [face, 1 - face, None]


def test_an_unclear_face_is_a_reject_and_a_plain_defect_keeps_its_score(ring):
    inspector, _ = opened(ring, top=model(faces=reading(0.1)), bottom=model())
    [good] = results_of(inspector, ring, [0])
    [bad] = results_of(inspector, ring, [0], spotted(ONE, (HERE, PLAIN)))
    assert (good.score, good.fault) == (None, Reason.WRONG_FACES)
    assert bad.score > old_recipe().settings.band.high
