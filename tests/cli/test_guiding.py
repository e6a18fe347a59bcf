"""A guided calibration's keys, on the workbench's camera."""

import json
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import yaml

from pillgate.calibration.guide import Arrangement, Step
from pillgate.cli.calibrate import guided, terminal
from pillgate.core.errors import CheckFailed
from tests.calibration.workbench import Workbench


@pytest.mark.parametrize(
    ("optics", "blunders"),
    [({}, {Arrangement.UNCAPPED_CARD: {"tablet_on_card": True}}), ({"dust": ((0.3, 0.2),)}, {})],
    ids=["refused", "over a limit"],
)
def test_carrying_on_takes_the_later_steps_and_saves_nothing(optics, blunders, tmp_path, monkeypatch, capsys):
    bench, config = Workbench(**optics), tmp_path / "station.yaml"
    bench.blunders = blunders
    bench.station["camera"] |= {"min_delay_ms": 0, "max_delay_ms": 2}
    config.write_text(yaml.safe_dump(json.loads(json.dumps(bench.station))))
    hands = SimpleNamespace(lay_out=bench.ask, keep_feeding=lambda: None)
    keys = iter([terminal.ENTER] * (2 if blunders else 3) + ["c", terminal.ENTER])
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr(terminal, "single_keys", nullcontext)
    monkeypatch.setattr(terminal, "_key", lambda *_: next(keys))
    monkeypatch.setattr(guided, "site_of", lambda *_: bench.site)

    request = guided.CalibrationRequest(config, [Step.FLAT, Step.BELT], "a test", True, 1, as_json=True)
    with pytest.raises(CheckFailed, match="Nothing was changed"):
        guided.run(request, hands)

    steps = json.loads(capsys.readouterr().out)["steps"]
    assert [(step["step"], step["result"]) for step in steps] == [("flat", "fail"), ("belt", "pass")]
    assert not (tmp_path / "calibration.json").exists()
