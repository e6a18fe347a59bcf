"""The qualification's steps on a virtual line: sound stations, and those that deserve to fail."""

import operator

import pytest

from pillgate.core.alarms import Alarm
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.daemon.qualifying.cables import PATIENCE_S, CableWatch, LineCounts
from pillgate.records.database import reading
from pillgate.records.documents.html import as_html
from pillgate.records.qualification.evidence import CABLE_TESTED, SORTING_PASSED, Cable, CableResult, Pull
from pillgate.records.qualification.printout import qualification_printout
from pillgate.records.qualification.verdict import qualification_report
from pillgate.rig.cutouts import Truth
from tests.daemon.attended import attended_line

GOOD, BAD = Truth.GOOD, Truth.DEFECTIVE
PLAN = {"tablets": [["1", "chip"], ["2", "good"], ["3", "<b>spot"], ["4", "good"]], "runs": 2}


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("pillgate.daemon.control.commands.aside", operator.call)
    monkeypatch.setattr("pillgate.daemon.qualifying.installation._digest_of", str)
    monkeypatch.setattr("pillgate.daemon.qualifying.installation._libraries", dict)
    with attended_line(tmp_path) as line:
        yield line


def begin(line, cables=tuple(Cable)):
    """Enters the sorting test and these cables as passed. tests/line/test_qualify.py takes the real ones."""
    name, audit = line.ask("start_qualification", plan=PLAN)["qualification"], line.daemon.ledger.audit
    audit("them", SORTING_PASSED, new={"rounds": [], "gate_sensors": False})
    for cable in cables:
        audit("them", CABLE_TESTED, name, CableResult(cable=cable, fault=None).as_audited())


def feed(line, *truths):
    line.ask("start_feed")
    line.feed(truths)
    line.run_out()
    return line.ask("count_feed")["void"]


def finish(line, **counts):
    line.ask("release_gates", **{"defective_back": 2, "in_good_bin": 0} | counts)
    line.ask("end_qualification")
    with reading(line.records) as database:
        return qualification_report(database, None)


def failures(report):
    return {one["name"]: one["found"] for one in report["criteria"] if one["is_met"] is False}


def test_no_restart_command_or_wrong_count_opens_the_gates_on_known_defects(stopped):
    with stopped.running() as line:
        line.ask("start_qualification", plan=PLAN)
        with pytest.raises(BadInput, match="not the next step"):
            line.ask("start_feed")
        assert line.ask("end_qualification", reason="begun too soon")["outcome"] == "abandoned"
        begin(line)
        assert not feed(line, BAD, BAD)
    with stopped.running() as line:
        for command, arguments in (
            ("end_challenge", {"reason": "a technician's word"}),
            ("start_challenge", {}),
            ("end_qualification", {"reason": "enough"}),
        ):
            with pytest.raises(BadInput, match="qualify pause"):
                line.ask(command, **arguments)
        with pytest.raises(BadInput, match="is running"):
            line.ask("start_batch", name="A")
        with pytest.raises(CheckFailed, match="1 of 2 defective tablets are back"):
            line.ask("release_gates", defective_back=1, in_good_bin=0)
        assert not any([feed(line, GOOD, GOOD), feed(line, BAD, BAD), feed(line, GOOD, GOOD)])
        assert line.in_good_bin() == [False] * 8
        report = finish(line)
        assert line.passes()
        line.add_account("qa1")
        assert line.sign("qualification", "q2", "approved", "qa1")["hash"] == report["seal"]
        with pytest.raises(CheckFailed, match="did not pass"):
            line.sign("qualification", "Q1", "approved", "qa1")
    assert (report["outcome"], [one["outcome"] for one in report["others"]]) == ("passed", ["abandoned"])
    page = as_html(qualification_printout(report)).decode()
    assert ("&lt;b&gt;spot" in page, "<b>spot" in page, "claims no compliance" in page) == (True, False, True)


def test_a_station_that_misses_one_kind_fails_and_spoiling_a_feed_hides_nothing(stopped):
    with stopped.running() as line:
        begin(line)
        assert "saw 1 objects" in feed(line, GOOD)  # a defect that scores as good, and then Ctrl-C
        for _ in range(2):
            assert not any([feed(line, BAD, GOOD), feed(line, GOOD, GOOD)])
        report = finish(line)
    assert report["outcome"] == "failed"
    assert failures(report) == {
        "Detection of all defects": "50.0%",
        "Detection of <b>spot": "0.0%",
        "Detection, with the void feeds' misses": "40.0%",
    }


def test_other_settings_cannot_carry_it_on_and_a_lost_tablet_fails_it(stopped):
    with stopped.running() as line:
        begin(line)
        line.ask("start_feed")
        line.ask("release_gates", defective_back=1, in_good_bin=0, reason="one fell on the floor")
        line.configure(technicians="others")
        line.ask("reload", reason="a change")
        with pytest.raises(CheckFailed, match="technicians has changed since"):
            line.ask("start_feed")
        assert line.ask("end_qualification", reason="changed")["outcome"] == "failed"


def test_no_second_count_undoes_a_tablet_in_the_good_bin(stopped):
    with stopped.running() as line:
        begin(line)
        line.ask("start_feed")
        with pytest.raises(CheckFailed, match=r"The gates stay shut.*has failed"):
            line.ask("release_gates", defective_back=2, in_good_bin=1)
        assert (line.ask("status")["held"], line.ask("qualification_step")["step"]) == (
            "challenge",
            "reconcile",
        )
        report = finish(line)
        assert (report["outcome"], line.alarms()) == ("failed", {"sorting_unproven"})
    assert "Gates kept shut: 2 defective" in as_html(qualification_printout(report)).decode()


def test_a_restart_neither_undoes_a_failed_cable_test_nor_leaves_its_batch_to_production(
    stopped, monkeypatch
):
    monkeypatch.setattr("pillgate.daemon.qualifying.cables.PATIENCE_S", 0.1)
    with stopped.running() as line:
        begin(line, cables=())
        token = line.ask("start_cable_test")["token"]
        line.sleep(0.2)
        assert line.ask("watch_cable_test", token=token)["phase"] == "count"
        line.sleep(0.3)
        assert line.alarms() == {"sorting_unproven"}
    with stopped.running() as line:
        assert (line.ask("end_qualification")["outcome"], line.ask("status")["batch"]) == ("failed", None)


def test_a_cable_test_whose_terminal_dies_leaves_no_batch_open(stopped):
    stopped.configure(records={"require_batch": True})
    with stopped.running() as line:
        begin(line, cables=())
        token = line.ask("start_cable_test")["token"]
        assert line.passes()
        with pytest.raises(BadInput, match="not over"):
            line.ask("count_cable_test", token=token, in_tray=1)
        line.sleep(5.2)
        assert (line.ask("status")["held"], line.ask("qualification_step")["cable"]) == ("no_batch", "camera")


def test_tablets_that_get_by_a_gate_fail_the_station_and_stop_its_production(stopped):
    with stopped.running() as line:
        begin(line, cables=[Cable.PLC])
        token = line.ask("start_cable_test")["token"]
        for is_camera_in, phase in ((True, "pull"), (False, "out"), (True, "count")):
            line.is_camera_in = is_camera_in
            line.sleep(0.3)
            line.feed([GOOD] * 6, gap_mm=50)
            line.run_out()
            assert line.ask("watch_cable_test", token=token)["phase"] == phase
        assert line.in_good_bin() == [True] * 6 + [False] * 6 + [True] * 6
        assert "at most 12" in line.ask("count_cable_test", token=token, in_tray=18)["fault"]
        with pytest.raises(BadInput, match="not the next step"):
            line.ask("start_feed")
        assert (line.ask("end_qualification")["outcome"], line.alarms()) == ("failed", {"sorting_unproven"})


OUT = {Alarm.PLC_LOST}
SOUND = [(1, 5, 0, set()), (2, 6, 0, OUT), (2.1, 7, 1, OUT), (4, 7, 9, set()), (5, 12, 9, set())]


@pytest.mark.parametrize(
    ("history", "in_tray", "fault"),
    [
        (SOUND, 12, None),
        (SOUND, 13, "held 13 tablets, but at most 12"),
        (SOUND, 0, "none reached the tray"),
        ([*SOUND[:3], (3, 8, 5, OUT)], 8, "passed while the cable was out"),
        ([*SOUND[:1], (2 + PATIENCE_S, 900, 0, set())], 900, "No alarm came"),
        ([*SOUND[:4], (5 + PATIENCE_S, 7, 900, {Alarm.BELT_SLIP})], 7, "again. Alarms: belt_slip"),
    ],
)
def test_a_cable_test_fails_for_each_way_that_a_station_can(history, in_tray, fault):
    watch = CableWatch(Pull(Cable.PLC), 0, LineCounts(0, 0, 0))
    for time, passed, rejected, alarms in history:
        watch.follow(time, LineCounts(passed, rejected, 0), alarms)
    found = watch.result(in_tray).fault
    assert watch.phase == "count"
    assert fault in found if fault else found is None


@pytest.mark.parametrize("plugged_in", [(2.5, 6, 9, set()), (9, 6, 0, set())])
def test_a_pull_that_is_brief_or_meets_no_tablet_must_be_taken_again(plugged_in):
    watch = CableWatch(Pull(Cable.PLC), 0, LineCounts(0, 0, 0))
    for time, passed, rejected, alarms in [*SOUND[:2], plugged_in]:
        watch.follow(time, LineCounts(passed, rejected, 0), alarms)
    assert (watch.phase, "Do it again" in watch.advice) == ("passing", True)


def test_the_wrong_camera_s_cable_proves_nothing():
    watch, lost = CableWatch(Pull(Cable.CAMERA, "bottom"), 0, LineCounts(0, 0, 0)), {Alarm.CAMERA_LOST}
    for time, (names, phase) in enumerate(
        [([], "pull"), (["top"], "passing"), ([], "pull"), (["top", "bottom"], "passing"), ([], "pull")]
    ):
        watch.follow(time, LineCounts(5 + 5 * time, 0, 0), lost if names else set(), names)
        assert watch.phase == phase
    assert "Camera top was lost" in watch.advice
    watch.follow(5, LineCounts(25, 0, 0), lost, ["bottom"])
    assert (watch.phase, watch.result(9).camera) == ("out", "bottom")
