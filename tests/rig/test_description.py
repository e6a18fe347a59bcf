from pathlib import Path

import pytest
import yaml

from pillgate.config.model import parse_config
from pillgate.core.errors import BadInput
from pillgate.core.scanning import Scan, Sees
from pillgate.rig.cutouts import Truth
from pillgate.rig.description import STANDARD_LINE, LineDescription, line_for, load_description
from pillgate.rig.layout import CameraView
from pillgate.rig.rig import belt_and_gate, camera_sections
from tests.traffic import lying
from tests.virtual_line import VirtualLine, station_on

EXAMPLES = sorted((Path(__file__).parents[2] / "docs/rigs").glob("*.yaml"))


def loaded(folder, text):
    (folder / "line.yaml").write_text(text)
    return load_description(folder / "line.yaml")


def test_what_a_file_leaves_out_is_as_on_the_standard_line(tmp_path):
    line = loaded(tmp_path, "gap_mm: 4\ngate: {kind: Jet}\nbelt:\n  shadow:\n    mm: 1\nplc:\n")
    assert (line.gap_mm, line.has_jets, line.belt.shadow.mm) == ((4, 4), True, 1)
    assert (line.lanes, line.gate.distance_mm, line.plc) == (7, 150, STANDARD_LINE.plc)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lanes: 2\nspeed: 400", "line 2: speed is not a known key. Did you mean speed_mm_s?"),
        ("powder_per_cm2: 4", "Did you mean belt.powder_per_cm2?"),
        ("belt:\n  shadow:\n    depth: 30", "line 3: belt.shadow.depth is '30'. It should be less than"),
        ("belt: {shadow: 1}", "belt.shadow is a section"),
        ("gap_mm: [5, 3]", "Write the least gap first"),
        ("gap_mm: [2,5, 3,5]", "with a point for decimals"),
        ("gap_mm: [3 mm, 5 mm]", "gap_mm is '3 mm'. Write a plain number"),
        ("gate: {kind: flap}", "'diverter' or 'jet'"),
        ("cameras:\n  top:\n  low: {sees: bottom}", "line 3: cameras.low.sees is 'bottom'. It should be"),
        ("cameras:\n  top: {at_m: 0}", "line 2: cameras.top.at_m is not a known key. Did you mean at_mm?"),
        ("cameras:\n  top: {path: x}", "line 2: cameras.top.path is not a known key"),
        ("cameras:\n  top: {scan: triggered}", "use --scan triggered"),
        ("cameras:\n  Top Left: {}", "line 2: 'Top Left' cannot name a camera"),
        ("cameras: {a, b, c, d, e, f, g}", "line 1: cameras takes 1 to 6 names"),
        ("cameras: 2", "line 1: cameras takes 1 to 6 names"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_cure(tmp_path, text, words):
    with pytest.raises(BadInput) as refusal:
        loaded(tmp_path, text)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("scan", "keys", "cure"),
    [
        (Scan.LINE, {"tablet_mm": 22}, "set lanes to 6"),
        (Scan.TRIGGERED, {"gap_mm": 3}, "Remove gap_mm and gate"),
        (Scan.TRIGGERED, {"speed_mm_s": 100}, "Lower --rate"),
        (Scan.LINE, {"cameras": {"a": {"at_mm": 5}}}, "Remove cameras.a.at_mm"),
        (Scan.LINE, {"cameras": {"a": {}, "b": {}}}, "lacks cameras.b.at_mm"),
        (Scan.LINE, {"cameras": {"a": {}, "b": {"at_mm": 90}, "c": {"at_mm": 80}}}, "in the order"),
        (Scan.LINE, {"cameras": {"a": {}, "b": {"at_mm": 200}}, "gate": {"distance_mm": 150}}, "Raise gate"),
        (Scan.TRIGGERED, {"cameras": {"a": {}, "b": {"at_mm": 90}}}, "all its cameras together"),
        (Scan.TRIGGERED, {"cameras": {"a": {}, "b": {"scan": "area"}}}, "all its cameras together"),
    ],
)
def test_a_line_that_cannot_be_built_is_refused(scan, keys, cure):
    with pytest.raises(BadInput, match=cure):
        CameraView(scan, line=LineDescription(**keys)).paced(30).check()


def test_only_what_teaching_sees_makes_a_line_look_different():
    fed_otherwise = LineDescription(
        lanes=2, gap_mm=3, gate={"kind": "jet"}, belt={"powder_per_cm2": 9}, two_faced=True
    )
    assert fed_otherwise.look == STANDARD_LINE.look == ""
    belts = {"texture_levels": 4}, {"shadow": {"mm": 1}}, {"shadow": {"mm": 1, "towards_deg": 0}}
    others = [STANDARD_LINE, LineDescription(tablet_mm=10), *(LineDescription(belt=one) for one in belts)]
    others += [LineDescription(cameras={"a": {}, "b": {"sees": sees}}) for sees in Sees]
    assert len({line.look for line in others}) == len(others)


def test_each_example_gives_a_valid_station():
    kinds = set()
    for path in EXAMPLES:
        view = CameraView(line=load_description(path))
        view.check()
        station = {
            "calibration": "c.json",
            **camera_sections(view, [Path(f"camera{one.number}") for one in view.cameras]),
            "plc": {"port": "p", "scan_ms": 5, "mm_per_count": 1},
        }
        kinds.add(parse_config(station | belt_and_gate(view)).gate.kind)
    assert kinds == {"jet", "diverter"}


def on_virtual(rate_per_s):
    line = line_for(rate_per_s)
    station = yaml.safe_load(station_on(line))
    station["plc"] |= {"baud": line.plc.baud, "batch": line.plc.batch}
    placements = [
        lying(
            0.4 * line.speed_mm_s + (18 + line.least_gap_mm) * at, Truth.DEFECTIVE if at == 3 else Truth.GOOD
        )
        for at in range(7)
    ]
    return VirtualLine(placements, yaml.safe_dump(station), line=line, seconds_per_crop=0.002).run()


@pytest.mark.parametrize("rate_per_s", [160, 280, 450])
def test_a_faster_line_gives_a_verdict_no_more_time_and_a_reject_costs_no_neighbour(rate_per_s):
    standard, faster = on_virtual(150), on_virtual(rate_per_s)
    assert standard.line is STANDARD_LINE
    assert faster.line.lanes * faster.line.speed_mm_s / rate_per_s >= 18 + 26
    assert faster.passed == [True] * 3 + [False] + [True] * 3
    budgets = [one.daemon.status["latency_ms"]["budget"] for one in (standard, faster)]
    assert budgets[0] - 12 < budgets[1] <= budgets[0]


def test_past_the_belts_top_speed_the_gaps_close():
    assert (line_for(900).speed_mm_s, line_for(900).least_gap_mm) == (3000, 2.7)
