"""What a second camera is worth, on the real rig and daemon."""

import shutil
from dataclasses import replace

import numpy as np

from pillgate.core.progress import silently
from pillgate.core.scanning import Sees
from pillgate.inference.recipe import join_cameras, load_recipe, save_recipe
from pillgate.rig.cutouts import Truth
from pillgate.rig.description import LineDescription
from pillgate.rig.layout import CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.runs.simulation import Trial, simulated_line
from pillgate.rig.runs.work_folder import WorkFolder
from tests.kit import STEPS

TOP_ONLY = LineDescription(two_faced=True)
BOTH_FACES = LineDescription(
    cameras={"top": {}, "bottom": {"at_mm": 120, "sees": "underside"}}, gate={"distance_mm": 350}
)


def give_both_cameras_its_model(folder):
    """It would be taught the same photographs twice: the mirrored camera's are flipped back."""
    top = load_recipe(folder.recipe)
    bottom = replace(top, settings=top.settings.model_copy(update={"sees": Sees.UNDERSIDE}))
    shutil.rmtree(folder.recipe)
    save_recipe(join_cameras({"top": top, "bottom": bottom}), folder.recipe)
    folder.mark.write_bytes(BOTH_FACES.look.encode() + folder.mark.read_bytes())


def escapes_on(line, folder, stock, cutouts):
    """The share of the defects that pass, and of those underneath. Late tablets are left out."""
    trial = Trial(25, 4, 0.4, frozenset(), 0, Wiring(), CameraView(line=line))
    folder.equip(stock, trial.view, trial.seed, STEPS, True, silently)
    with simulated_line([trial], cutouts, stock.belt, folder) as running:
        report, fates = running.play(trial)
    assert report["unproven_passes"] == 0
    in_time = [fate for fate in fates if fate.judged]
    assert len(in_time) > len(fates) / 2
    assert np.mean([fate.passed for fate in in_time if fate.truth is Truth.GOOD]) > 0.6
    defects = [fate for fate in in_time if fate.truth is Truth.DEFECTIVE]
    underneath = [fate for fate in defects if not fate.placement.shows_itself_to(trial.view)]
    return np.mean([fate.passed for fate in defects]), np.mean([fate.passed for fate in underneath])


def test_about_half_of_the_defects_escape_when_the_second_camera_is_taken_away(work, stock, tmp_path):
    folder, cutouts = WorkFolder(shutil.copytree(work, tmp_path / "work")), stock.for_testing(silently)
    of_all, of_those_underneath = escapes_on(TOP_ONLY, folder, stock, cutouts)
    assert 0.35 < of_all < 0.75
    assert of_those_underneath > 0.75

    give_both_cameras_its_model(folder)
    of_all, of_those_underneath = escapes_on(BOTH_FACES, folder, stock, cutouts)
    assert max(of_all, of_those_underneath) < 1 / 3  # a short lesson lets the faintest through
