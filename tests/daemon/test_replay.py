"""A batch of two cameras, judged again. A stand-in reads each view's new score off its picture."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from pillgate.core.errors import BadInput
from pillgate.core.progress import silently
from pillgate.core.verdicts import judge_score
from pillgate.daemon import replay as replaying
from pillgate.inference.recipe import join_cameras
from tests.records.two_cameras import two_camera_batch
from tests.tuning.kit import old_recipe

# By tablet and camera; the rest are good now. Tablets 2, 3 and 4 were defective, and 4 on both cameras.
DEFECTS = {(1, "edge"), (2, "edge"), (4, "top")}


def at_scale(mm_per_px):
    recipe = old_recipe()
    return replace(recipe, settings=recipe.settings.model_copy(update={"mm_per_px": mm_per_px}))


def inspector(model, *_, **__):
    def inspect(picture):
        tablet, number, _ = picture[0, 0].tolist()
        assert model.camera == ("top", "edge")[number]
        score = 2.0 if (tablet, model.camera) in DEFECTS else 0.5
        return [SimpleNamespace(reason=judge_score(score), judgement=SimpleNamespace(score=score))]

    return SimpleNamespace(inspect=inspect)


def test_a_verdict_changes_only_if_all_of_a_tablets_views_together_change_it(tmp_path, monkeypatch):
    monkeypatch.setattr(replaying, "Cascade", lambda *_, **__: SimpleNamespace(finish=lambda: None))
    monkeypatch.setattr(replaying, "PictureInspector", inspector)
    records, top, edge = two_camera_batch(tmp_path), at_scale(0.06), at_scale(0.04)

    def replay(recipe):
        return replaying.replay(records, "A", recipe, silently, "auto")["changes"]

    changes = [
        (one["tablet"], one["camera"], one["would_be"])
        for one in replay(join_cameras({"top": top, "edge": edge}))
    ]
    assert changes == [(1, "edge", "defect"), (3, "edge", "good")]
    with pytest.raises(BadInput, match="taught for its cameras"):
        replay(top)
    with pytest.raises(BadInput, match=r"Camera edge: .* 0.04 mm"):
        replay(join_cameras({"top": top, "edge": top}))
