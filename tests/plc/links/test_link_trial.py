"""`plc test` on a virtual clock: what it measures, what it refuses, and what `check` then uses."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml

from pillgate.config.loader import load_config
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.daemon.bench import link as bench
from pillgate.daemon.budget import cycle_budget
from pillgate.daemon.station import Station
from pillgate.plc import commissioning
from pillgate.plc.links.registers import RegisterMap
from tests.kit import STATION
from tests.plc.links.quirky import QuirkyPlc, link_to

KEYS = {
    "tcp": {"link": "modbus-tcp", "address": "127.0.0.1"},
    "rtu": {"link": "modbus-rtu", "port": "plc"},
    "text": {"port": "plc", "turnaround_ms": 2},
}
ROOMY = {"max_position_error_mm": 20}


@pytest.fixture
def configure(tmp_path):
    def configure(kind="tcp", gate=(), indexed=False, **keys):
        """The counter ticks each millisecond, so the belt runs at 400 mm/s."""
        values = yaml.safe_load(STATION)
        values["belt"]["max_speed_mm_s"] = 500
        values["gate"].update(gate)
        values["plc"] = {**KEYS[kind], "scan_ms": 5, "mm_per_count": 0.4, **keys}
        if indexed:
            values["camera"]["scan"] = "triggered"
            values["belt"] = {"lanes": 7, "cycle_ms": indexed}
            del values["gate"], values["plc"]["mm_per_count"]
        (path := tmp_path / "station.yaml").write_text(yaml.safe_dump(values))
        return path

    return configure


@pytest.fixture
def try_link(configure, monkeypatch):
    def try_link(plc, **keys):
        monkeypatch.setattr(commissioning, "now", plc.now)
        monkeypatch.setattr(commissioning, "select", SimpleNamespace(select=lambda *_: plc.tick()))
        monkeypatch.setattr(bench, "open_link", lambda config: link_to(plc, config.plc))
        return bench.try_link(configure(plc.kind, **keys), seconds=2)

    return try_link


@pytest.mark.parametrize("kind", KEYS)
def test_a_sound_link_has_no_fault(try_link, kind):
    trial = try_link(QuirkyPlc(kind))
    assert trial.faults == []
    assert trial.belt_speed_mm_s == pytest.approx(400, rel=0.01)


@pytest.mark.parametrize(
    ("kind", "turnaround_ms"),
    [("tcp", 15), ("rtu", 15), ("text", 16), ("tcp", 45), ("rtu", 55), ("text", 60)],
)
def test_a_slow_plc_is_measured_and_the_advised_value_cures_it(try_link, kind, turnaround_ms):
    trial = try_link(QuirkyPlc(kind, turnaround_ms=turnaround_ms), gate=ROOMY)
    unseen_ms = {"tcp": 0, "rtu": 1.75, "text": 5}[kind]  # the frame's gap, or the scan, is allowed anyway
    assert trial.turnaround_ms == pytest.approx(turnaround_ms - unseen_ms, abs=2)
    [advised] = re.findall(r"Set plc\.turnaround_ms: (\d+)\.", " ".join(trial.faults))
    assert not try_link(
        QuirkyPlc(kind, turnaround_ms=turnaround_ms), gate=ROOMY, turnaround_ms=advised
    ).faults


def test_a_turnaround_that_the_position_error_cannot_hold_fails_though_it_is_configured(try_link):
    [fault] = try_link(QuirkyPlc("tcp", turnaround_ms=15), turnaround_ms=17).faults
    assert "within 6.0 mm, which is over gate.max_position_error_mm" in fault


def test_an_indexed_machine_is_held_to_its_cycle_time(try_link):
    def parts(ms):
        return ms // 200

    assert not try_link(QuirkyPlc("tcp", counter=parts), indexed=40).faults
    assert (
        "Raise belt.cycle_ms"
        in try_link(QuirkyPlc("tcp", counter=parts, turnaround_ms=30), indexed=40).faults[1]
    )
    assert "part number changed by +" in try_link(QuirkyPlc("tcp"), indexed=40).faults[0]


def test_a_plc_too_slow_for_any_setting_is_not_told_to_change_one(try_link):
    assert "plc.turnaround_ms ends at 100" in try_link(QuirkyPlc("tcp", turnaround_ms=150)).faults[0]
    with pytest.raises(
        CheckFailed, match=r"Even with plc\.turnaround_ms at its most, 100, a reply came after"
    ):
        try_link(QuirkyPlc("tcp", turnaround_ms=500))


def test_one_late_reply_fails_the_test_though_the_second_run_is_clean(try_link):
    plc = QuirkyPlc("tcp", lambda _, reply: [(50 if 500 < plc.ms <= 507 else 0, reply)])
    [fault] = try_link(plc).faults
    assert fault.startswith("At first a reply came after the 40 ms")


@pytest.mark.parametrize(
    ("counter", "said"),
    [
        (lambda ms: (ms + 65_000) % 65_536, "ran back by 655"),
        (lambda ms: ms + 9000 * (ms > 900), "jumped by 90"),
        (lambda ms: ms * 3 // 2, "runs at 599 mm/s, but belt.max_speed_mm_s is 500"),
        (lambda ms: ms - ms % 50, "moves in jerks, so it is up to 5"),
    ],
)
def test_a_counter_that_cannot_be_true_fails(try_link, counter, said):
    [fault] = try_link(QuirkyPlc("tcp", counter=counter)).faults
    assert said in fault


def test_a_plc_that_keeps_dropping_its_passes_fails(try_link):
    plc = QuirkyPlc("tcp")
    plc.encode = lambda reply: RegisterMap().encode_reply(
        replace(reply, plc_run=reply.plc_run + plc.ms // 300)
    )
    [fault] = try_link(plc).faults
    assert "lost its place 6 times" in fault


@pytest.mark.parametrize("counter", [lambda ms: ms, lambda _: 70_000], ids=["running", "standing"])
def test_a_wrong_word_order_is_named(try_link, counter):
    [fault] = try_link(QuirkyPlc("rtu", counter=counter), word_order="low-first").faults
    assert fault.endswith("Set plc.word_order: high-first.")


def test_a_scan_that_is_longer_than_configured_fails(try_link):
    [fault] = try_link(QuirkyPlc("tcp"), scan_ms=1, function_23=False, mm_per_count=0.1).faults
    assert "Raise plc.scan_ms" in fault


def test_a_plc_that_takes_only_short_requests_is_named(try_link):
    with pytest.raises(CheckFailed, match=r"no batch of 8 verdicts\. Lower plc\.batch"):
        try_link(QuirkyPlc("tcp", most_written=32))


def measured(path):
    station, found, words = bench.as_measured(Station(load_config(path), None, None, None))
    return cycle_budget(station.config, 200, 64).position_error_mm, found, words


def test_check_uses_the_measurement_only_while_the_links_settings_stand(try_link, configure):
    guessed_mm, found, words = measured(configure())
    assert (guessed_mm, found, words.startswith("not measured")) == (pytest.approx(2.25), None, True)

    try_link(QuirkyPlc("tcp", turnaround_ms=15)).keep()
    error_mm, found, words = measured(configure(turnaround_ms=3))
    assert (error_mm, found.turnaround_ms) == (pytest.approx(5.5, abs=0.3), pytest.approx(15, abs=1))
    assert "That test failed" in words
    assert measured(configure(turnaround_ms=23))[0] == pytest.approx(7.5)

    error_mm, found, words = measured(configure(tcp_port=1502))
    assert (error_mm, found) == (guessed_mm, None)
    assert "plc.tcp_port changed" in words


def test_a_damaged_measurement_does_not_make_check_kinder(configure):
    bench.measurement_path(load_config(configure())).write_text("{")
    with pytest.raises(BadInput, match=r"damaged\. Run `pillgate plc test`"):
        measured(configure())
