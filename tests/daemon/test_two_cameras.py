"""The real main loop with two cameras, against the rig's PLC. A defect shows to only one of them."""

import pytest

from pillgate.config.gate import GateKind
from pillgate.records.entries import Event, Judged
from pillgate.rig.cutouts import Truth
from pillgate.rig.description import LineDescription, RigGate
from tests.traffic import TRUTHS, lying, stream, traffic
from tests.virtual_line import VirtualLine, station_on

LINE = LineDescription(gate=RigGate(distance_mm=350))
JETS = LineDescription(
    lanes=3,
    speed_mm_s=400,
    tablet_mm=10,
    gap_mm=(3, 5),
    gate=RigGate(kind=GateKind.JET, distance_mm=250, valve_ms=3),
)


def with_two(placements, line=LINE, **changes):
    return VirtualLine(placements, station_on(line), line=line, later_at_mm=(120,), **changes).run()


@pytest.mark.parametrize("line", [LINE, JETS], ids=["diverter", "jets"])
def test_a_defect_on_either_face_is_ejected_and_each_tablet_has_one_row(line):
    placements = stream(line, 3, bad_share=0.05) if line.gap_mm else traffic(2)
    run = with_two([one.shifted(600) for one in placements], line)
    good = [TRUTHS[one.cutout] is Truth.GOOD for one in run.placements]
    assert run.report["unproven_passes"] == 0
    assert not any(passed and not is_good for passed, is_good in zip(run.passed, good, strict=True))
    assert sum(run.passed) > (0.85 if line.gap_mm else 0.97) * sum(good)
    rows = [one for one in run.entries if isinstance(one, Judged)]
    assert len(rows) == len(placements)
    assert {view.camera for one in rows for view in one.views if view.reason == "defect"} == {0, 1}
    assert all(len(one.views) == 2 for one in rows if one.row.verdict == "pass")
    if line.has_jets:
        assert run.report["jet_duty"] < 0.35


def test_a_lost_camera_stops_the_line_and_is_named():
    def pull_cable(line):
        line.cameras[1].is_unplugged = 1.5 < line.time < 2.5

    run = with_two([lying(800), lying(1900), lying(3400)], meddle=pull_cable)
    assert run.passed == [True, False, True]
    raised = [one.detail for one in run.entries if isinstance(one, Event) and one.kind == "alarm_raised"]
    assert {"alarm": "camera_lost", "cause": "Camera: c1."} in raised
    assert [(one["name"], one["is_lost"]) for one in run.daemon.status["cameras"]] == [
        ("c0", False),
        ("c1", False),
    ]
    assert run.totals["seen"] == 3
