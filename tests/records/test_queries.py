import math
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from scipy.stats import binom

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.records.database import DATABASE, open_for_writing, reading
from pillgate.records.entries import BatchChange, Change, Event
from pillgate.records.pictures import HEAT_MAP, picture_path
from pillgate.records.queries import breakdown as counting
from pillgate.records.queries.alarms import alarm_history
from pillgate.records.queries.breakdown import Breakdown, LaneRejects, breakdown, chance_of_excess, stand_outs
from pillgate.records.queries.rejects import (
    RejectFilter,
    RejectOrder,
    Shown,
    filter_choices,
    find_rejects,
    find_tablet,
)
from pillgate.records.times import parse_time
from pillgate.records.writer import write
from tests.records.kit import START, answer_of, batch_of, counted, json_of, judged, tablet, written

MIXED = [
    *batch_of(
        "A",
        tablet(),
        tablet("defect", lane=1, score=3.0, defects=[("chip", 0.9), ("spot", 0.2)], at=2),
        tablet(score=0.95, second=0.8, defects=[("scratch", 0.1)], at=3),
        tablet("late", score=None, at=4),
        tablet("defect", lane=2, score=1.1, second=1.4, defects=[("spot", 0.3)], at=5),
        tablet("too_small", score=None, length_mm=7.0, at=6),
    ),
    *batch_of("B", tablet("defect", score=1.1, defects=[("chip", 0.4)], at=7)),
]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return written(tmp_path_factory.mktemp("records"), MIXED)


def numbers(page):
    return [one.tablet for one in page.tablets]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({}, [7, 6, 5, 4, 3, 2]),
        ({"batch": "A", "shown": Shown.REJECTS}, [6, 5, 4, 2]),
        ({"shown": Shown.DOUBTFUL}, [5, 3]),
        ({"lane": 0, "reason": "defect"}, [7]),
        ({"kind": "spot"}, [5, 2]),
        ({"kind": "chip", "batch": "B"}, [7]),
        ({"kind": "too_small"}, [6]),
        ({"kind": "defect"}, []),
        ({"kind": "x' OR '1'='1"}, []),
        ({"since": START + 3, "until": START + 5}, [5, 4, 3]),
        ({"min_score": 1, "max_score": 2}, [7, 5]),
    ],
)
def test_each_filter_finds_just_its_tablets(mixed, wanted, expected):
    with reading(mixed) as database:
        page = find_rejects(database, RejectFilter(**wanted))
    assert (numbers(page), page.matching, page.next) == (expected, len(expected), None)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (RejectOrder.NEWEST, [7, 6, 5, 4, 3, 2]),
        (RejectOrder.LOWEST_SCORE, [3, 5, 7, 2]),
        (RejectOrder.HIGHEST_SCORE, [2, 7, 5, 3]),
    ],
)
def test_pages_neither_skip_nor_repeat_a_tablet_where_scores_are_equal(mixed, order, expected):
    with reading(mixed) as database:
        pages = [find_rejects(database, RejectFilter(), order=order, limit=2)]
        while pages[-1].next:
            pages.append(find_rejects(database, RejectFilter(), order=order, limit=2, after=pages[-1].next))
    assert [number for page in pages for number in numbers(page)] == expected


def test_a_tablet_comes_with_its_measurements_defects_and_the_pictures_that_exist(tmp_path):
    outlined = picture_path(written(tmp_path, MIXED), 2, HEAT_MAP)
    outlined.parent.mkdir(parents=True)
    outlined.touch()
    with reading(tmp_path) as database:
        found = find_tablet(database, 2)
        assert filter_choices(database, "B")["kinds"] == ["chip"]
        with pytest.raises(BadInput, match="no tablet"):
            find_tablet(database, 10**30)
    assert (found.batch, found.length_mm, found.outlined, found.picture) == ("A", 12, str(outlined), None)
    assert [(one["kind"], one["size_mm"]) for one in found.defects] == [("chip", 0.9), ("spot", 0.2)]


@pytest.mark.parametrize(
    "wanted", [{"reason": "dent"}, {"min_score": math.nan}, {"since": 2, "until": 1}, {"lane": 10**30}]
)
def test_a_filter_that_can_match_nothing_is_refused(wanted):
    with pytest.raises(BadInput):
        RejectFilter(**wanted)


def test_a_time_is_utc_unless_it_names_its_zone():
    assert parse_time("2027-01-15 08:00") == parse_time("2027-01-15T09:00+01:00") == START
    with pytest.raises(BadInput, match="Write it as"):
        parse_time("15.1.2027")


def test_the_recorder_commits_while_a_query_is_half_done(tmp_path):
    with closing(open_for_writing(tmp_path)) as recorder:
        write(recorder, "run", 0, MIXED)
        recorder.execute("PRAGMA busy_timeout = 0")
        with reading(tmp_path) as database:
            half_read = database.execute("SELECT * FROM tablets")
            half_read.fetchone()
            write(recorder, "run", len(MIXED), [tablet("late")])
            recorder.execute("PRAGMA wal_checkpoint(PASSIVE)")
            assert numbers(find_rejects(database, RejectFilter()))[0] == 7
        with reading(tmp_path) as database:
            assert numbers(find_rejects(database, RejectFilter()))[0] == 8


def test_an_altered_cell_is_named(tmp_path):
    with closing(sqlite3.connect(written(tmp_path, MIXED) / DATABASE)) as database, database:
        database.execute("UPDATE defects SET size_mm = 'big' WHERE tablet = 5")
    with reading(tmp_path) as database, pytest.raises(CheckFailed, match="Tablet 5 was altered"):
        find_rejects(database, RejectFilter())


def test_alarms_are_paired_with_their_ends_and_acknowledgements(tmp_path):
    first_run = [
        BatchChange(START, "operator1", "A"),
        Event(START + 1, "alarm_raised", {"alarm": "bin_full"}),
        Event(START + 2, "warning_raised", {"warning": "light_drift", "cause": "6% darker"}),
        Change(START + 3, "operator1", "alarms_acknowledged", ["bin_full"], None, "bin emptied"),
        Event(START + 4, "alarm_cleared", {"alarm": "bin_full"}),
        Event(START + 5, "alarm_cleared", {"alarm": "light_drift"}),
        Event(START + 6, "any"),
    ]
    second_run = [
        BatchChange(START + 20, "operator1", "B"),
        Event(START + 21, "alarm_raised", {"alarm": "bin_full"}),
    ]
    written(written(tmp_path, first_run), second_run, "second")
    listed = json_of("alarms", "history", "--records", tmp_path)["alarms"]
    assert [(one["batch"], one["alarm"], one["seconds"], one["ended_by"], one["why"]) for one in listed] == [
        ("B", "bin_full", None, None, ""),
        ("A", "light_drift", 4, "restart", ""),
        ("A", "bin_full", 3, "cleared", "bin emptied"),
    ]
    with reading(tmp_path) as database:
        page = alarm_history(database, "A", limit=1)
        [older] = alarm_history(database, "A", after=page.next).alarms
    assert (page.alarms[0].cause, older.acknowledged_by) == ("6% darker", "operator1")
    assert "still on" in answer_of("alarms", "history", "--records", tmp_path).stdout


def test_trends_follow_the_passed_tablets_and_leave_a_challenge_out(tmp_path):
    early = [tablet(length_mm=11.9), tablet(length_mm=12.1)] * 5
    late = [tablet(length_mm=12.4, at=60)] * 8 + [tablet("too_small", length_mm=3.0, at=61)] * 2
    written(tmp_path, batch_of("A", *early, *[tablet("defect", challenge=1)] * 10, *late))
    points = json_of("batch", "trends", "--records", tmp_path)["points"]
    assert [(one["seen"], one["passed"], one["length_mm"]) for one in points] == [
        (10, 10, {"mean": 12.0, "low": 11.9, "high": 12.1}),
        (10, 8, {"mean": 12.4, "low": 12.4, "high": 12.4}),
    ]
    assert "80.00%" in answer_of("batch", "trends", "A", "--records", tmp_path).stdout


def test_each_defective_tablet_counts_once_under_its_worst_defect(mixed, tmp_path):
    found = json_of("batch", "rejects", "A", "--records", mixed)
    assert (found["kinds"], found["reasons"]["late"]) == ({"chip": 1, "spot": 1, "too_small": 1}, 1)
    assert [(one["seen"], one["rejected"], one["defective"]) for one in found["lanes"]] == [
        (4, 2, 1),
        (1, 1, 1),
        (1, 1, 1),
    ]
    with reading(written(tmp_path, batch_of("A", judged("reject", "defect"), counted(0)))) as database:
        assert breakdown(database).kinds == {"chip": 1}  # which only the second camera saw


def test_a_lane_and_a_kind_that_have_just_gone_wrong_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "RECENT", 150)
    usual = [tablet(lane=lane) for lane in range(3)]
    spots = [tablet("defect", lane=lane, defects=[(f"spot {lane}", 0.2)]) for lane in range(3)]
    chips = [*usual[:2], tablet("defect", lane=2, defects=[("chip", 0.5)])]
    written(tmp_path, batch_of("A", *(usual * 4 + spots) * 60, *chips * 50))
    found = json_of("batch", "rejects", "--records", tmp_path)["warnings"]
    assert [(one["lane"], one["kind"]) for one in found] == [(2, None), (None, "chip")]
    assert "Lane 2 stands out in the last 150" in answer_of("batch", "rejects", "--records", tmp_path).stdout


def warnings_for(seen, defective):
    lanes = [LaneRejects(lane, n, k, k) for lane, (n, k) in enumerate(zip(seen, defective, strict=True))]
    return stand_outs(Breakdown("A", sum(seen), lanes, {}, {"defect": sum(defective)}), None)


@pytest.mark.parametrize("size", [10, 300, 100_000])
def test_like_lanes_give_no_warning_however_unevenly_they_are_fed(size):
    seen = size * np.array([1, 1, 1, 2, 5, 1, 1])
    batches = np.random.default_rng(0).binomial(seen, 0.06, (300, 7))
    assert not [one for counts in batches for one in warnings_for(seen.tolist(), counts.tolist())]


def test_a_lane_with_three_times_the_defects_is_nearly_always_named():
    batches = np.random.default_rng(0).binomial(1000, [0.05] * 6 + [0.15], (200, 7))
    named = Counter(one.lane for counts in batches for one in warnings_for([1000] * 7, counts.tolist()))
    assert list(named) == [6] and named[6] >= 195


@pytest.mark.parametrize(("own", "others"), [(5, 2), (40, 70), (21_000, 80_000)])
def test_the_chance_is_the_binomial_tail(own, others):
    assert chance_of_excess(own, 100, others, 600) == pytest.approx(
        binom.sf(own - 1, own + others, 0.2), 1e-6
    )
