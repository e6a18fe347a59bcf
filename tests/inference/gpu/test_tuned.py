"""A tuned recipe on the stand-in card, which returns only the maps that are asked for."""

import math

import pytest

from pillgate.inference.cascade import open_verifier
from pillgate.inference.detector import open_detector
from pillgate.inference.engines import selection
from tests.tuning.kit import ANOTHER, FALSE, HERE, OLD, crop_of, folder_of, spotted, tuned


def test_the_card_forgives_what_the_processor_forgives(card, monkeypatch, tmp_path):
    monkeypatch.setattr(selection, "GPU_BATCH_SIZES", (1, 4))
    pictures = [spotted(ANOTHER, (HERE, depth)) for depth in (FALSE, 1 - FALSE, 0)]
    _, draft = tuned(OLD, tmp_path / "draft", good=folder_of(tmp_path / "good", pictures[0]))
    crops = [crop_of(picture).pixels for picture in pictures]
    for open_stage in open_detector, open_verifier:
        on_card, on_cpu = (open_stage(draft, engine=engine) for engine in ("tensorrt", "openvino"))
        (forgiven, _), (pale, _), (_, clean_map) = results = on_card.assess(crops, math.inf)
        assert forgiven < 1 < pale
        assert clean_map is None
        assert [score for score, _ in results] == pytest.approx(list(map(on_cpu.score, crops)), rel=0.06)
        restarted = open_stage(draft, engine="tensorrt")
        assert restarted.choice.cached
        assert restarted.takes_raw
