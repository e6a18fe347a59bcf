"""Whose fault a late tablet is, and which cores get the timed work."""

import os
import time
from dataclasses import replace

import pytest

from pillgate.core.verdicts import Reason
from pillgate.daemon.cores import fast_among
from pillgate.daemon.lateness import LateTrace, Reading, read_accounts
from pillgate.tracking.part import Part, View
from tests.tracking.kit import BAND, lying
from tests.traffic import traffic
from tests.virtual_line import VirtualLine

PROCESSES = ("main", 1), ("inference", 2), ("inference2", 3)


def reading(ran=(0.1, 0.1, 0.1), waited=0.0, others=0.0, stolen=0.0, cores=2):
    """One second after the first."""
    idle = cores - sum(ran) - others - stolen
    return Reading(1, dict(zip(PROCESSES, ran, strict=True)), {PROCESSES[1]: waited}, idle, stolen, cores)


def traced(after, meanwhile=lambda trace: None):
    trace = LateTrace()
    trace.review(Reading(0))
    meanwhile(trace)
    trace.note_verdict(Part(lying(0).place, [View(1, is_with_worker=True)], 0, reason=Reason.LATE))
    return trace.review(after)


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (reading(), "own"),
        (reading(others=0.5), "own"),  # they kept nothing of ours waiting
        (reading(waited=0.1), "own"),  # behind another of ours
        (reading(waited=0.1, others=0.5), "machine"),
        (reading(stolen=0.05), "machine"),
        (reading(ran=(0.3, 0.6, 0.6), waited=0.4, others=0.4), "overload"),
        (reading(ran=(0.9, 0.1, 0.1), cores=8), "overload"),
        (reading(ran=(0.1, 0.9, 0.1), cores=8), "own"),
    ],
)
def test_the_kernels_accounts_say_who_held_a_tablet_up(after, cause):
    status = traced(after)
    assert (status["late_by_cause"], status["late_by_step"]) == ({cause: 1}, {"worker": 1})


@pytest.mark.parametrize(("worked_s", "cause"), [(0, "machine"), (0.1, "own")])
def test_a_main_loop_that_stalls_is_at_fault_only_if_it_was_running(worked_s, cause, monkeypatch):
    def stall(trace):
        for now, cpu_s in ((0.1, 5), (0.22, 5 + worked_s)):
            monkeypatch.setattr(time, "process_time", lambda cpu_s=cpu_s: cpu_s)
            trace.note_wait(now, 0.02)

    assert traced(reading(), stall)["late_by_cause"] == {cause: 1}


def test_frames_that_come_later_than_usual_are_the_step_at_fault():
    status = traced(reading(), lambda trace: [trace.note_frame(lag_s) for lag_s in (0.05, 0.12)])
    assert status["late_by_step"] == {"camera": 1}


def test_the_accounts_are_read_and_a_process_that_has_gone_is_passed_over():
    found = read_accounts(0, {"main": os.getpid(), "page": None, "records": 2**22 + 1})
    assert found.ran == {("main", os.getpid()): pytest.approx(time.process_time(), abs=0.5)}
    assert found.idle > 0


def test_a_flood_of_doubtful_tablets_costs_only_those_and_the_status_says_where():
    line = VirtualLine(traffic(1.5, gaps_mm=(40, 60), bad_share=0), band=BAND, seconds_per_look=0.04)
    result = line.result
    line.result = lambda stage, index: replace(result(stage, index), score=0.9 if index % 2 else 0.5)
    line.run()
    assert all(line.passed[::2])
    assert line.daemon.status["timing"]["late_by_step"] == {"stage 2": line.totals["rejected"]["unverified"]}
    assert sum(line.passed[1::2]) >= 0.8 * 1.2 / 0.04


@pytest.mark.parametrize(
    ("files", "allowed", "fast"),
    [
        ({}, range(4), range(4)),
        ({"cpu_core/cpus": "0-1,3\n"}, range(6), {0, 1, 3}),
        ({"cpu_core/cpus": "0-1\n"}, range(1, 6), range(1, 6)),
        ({"cpu_capacity": (400, 400, 1024, 1000)}, range(4), {2, 3}),
        ({"cpu_capacity": (1024,) * 4, "cpufreq/cpuinfo_max_freq": (51, 50, 33, 33)}, range(4), {0, 1}),
        ({"cpufreq/cpuinfo_max_freq": (51, 49, 49, 49)}, range(4), range(4)),
    ],
)
def test_the_fast_cores_are_found_as_each_maker_tells_them(files, allowed, fast, tmp_path):
    for name, content in files.items():
        each = {f"system/cpu/cpu{core}/{name}": one for core, one in enumerate(content)}
        for path, text in ({name: content} if isinstance(content, str) else each).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(str(text))
    assert fast_among(frozenset(allowed), tmp_path) == set(fast)
