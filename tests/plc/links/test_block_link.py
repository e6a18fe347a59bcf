"""The link of `s7` and `ethernet-ip`, with its client's part played by the test; and their settings."""

import pickle
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from pillgate.config.loader import load_config
from pillgate.core.errors import BadInput, extra_cure
from pillgate.core.time import Moment
from pillgate.daemon.devices import open_link
from pillgate.plc.links.block import BlockLink, BlockTiming
from pillgate.plc.links.client_process import JobDone, PlcTrouble
from pillgate.plc.links.registers import RegisterMap
from pillgate.plc.links.s7 import S7Client, S7Timing
from pillgate.plc.protocol import Reply, Request, State
from tests.kit import STATION
from tests.virtual_line import INDEXED

SCAN_S, TRIP_S = 0.005, 0.002
LAYOUT = RegisterMap()
ON_NETWORK = STATION.replace("  port: plc\n", "  address: 127.0.0.1\n")


def echo(sequence, pc_run=1):
    return LAYOUT.encode_reply(Reply(pc_run, 2, sequence, 500, State.TAKEN))


class Bench:
    def __init__(self):
        self.time, self.jobs, self._result = 0.0, [], b""
        port = SimpleNamespace(
            write=lambda data: self.jobs.append(pickle.loads(data)), read=lambda: self._result
        )
        client = S7Client("127.0.0.1", 102, 0, 1, db=7, offset=0)
        self.link = BlockLink(port, client, BlockTiming(SCAN_S, 8, TRIP_S), LAYOUT, lambda: self.time)

    def send(self, sequence):
        self.time = max(self.time, self.link.due)
        self.link.send(Request(1, 2, sequence, 0))

    def finish(self, result, trip_s=TRIP_S, busy_s=0):
        """`result` is a trouble, or the words that were read. The loop hears of it `busy_s` later."""
        job = self.jobs[-1]
        write = Moment(self.time, self.time + trip_s * bool(job.words))
        self.read = Moment(write.latest + job.pause_s, write.latest + job.pause_s + trip_s)
        self.time = self.read.latest + busy_s
        self._result = pickle.dumps(JobDone(result, write, self.read) if isinstance(result, list) else result)
        return self.link.receive()

    def connected(self):
        self.send(1)
        assert self.finish(echo(0, pc_run=0)) == []
        return self


def test_the_counter_is_timed_by_the_clients_stamps_however_late_the_loop_hears():
    bench = Bench().connected()
    bench.send(2)
    assert bench.jobs[-1].pause_s > SCAN_S
    [(reply, read)] = bench.finish(echo(2), busy_s=0.1)
    assert (reply.sequence, read) == (2, bench.read.moved(-SCAN_S, 0))
    assert bench.link.is_free and bench.link.errors == 0


def test_a_torn_reply_is_read_again_and_the_request_is_not_written_twice():
    bench = Bench().connected()
    bench.send(2)
    assert bench.finish(echo(2)[:6] + echo(1)[6:]) == []
    assert bench.jobs[-1].words == [] and not bench.link.is_free
    assert len(bench.finish(echo(2))) == 1
    assert bench.link.errors == 0


def test_after_a_late_echo_only_the_write_bounds_the_counter():
    bench = Bench().connected()
    bench.send(2)
    written = bench.time
    assert bench.finish(echo(1)) == []
    [(_, read)] = bench.finish(echo(2))
    assert read == Moment(written, bench.read.latest)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (echo(4), "raise plc.scan_ms"),
        (echo(1), "is in RUN"),
        (echo(5, pc_run=9), "is in RUN"),
        ([0] * 12, "zero"),
    ],
)
def test_a_reply_that_is_no_echo_gives_no_counter_and_is_explained(words, said):
    bench = Bench().connected()
    bench.send(5)
    while not bench.link.is_free:
        assert bench.finish(words) == []
    assert said in bench.link.last_error


def test_after_trouble_nothing_is_written_until_the_program_is_seen_again():
    bench = Bench().connected()
    bench.send(2)
    bench.finish(PlcTrouble("the PLC stopped answering"))
    assert (bench.link.errors, bench.link.last_error) == (1, "the PLC stopped answering")
    bench.jobs.clear()
    for sequence in range(3, 40):
        bench.send(sequence)
        while bench.jobs and bench.link.due > bench.time + 0.1:
            bench.finish([1234] * 12)
    assert bench.jobs and not any(job.words for job in bench.jobs)


def test_requests_that_meet_a_stuck_client_are_lost_and_not_kept_for_later():
    bench = Bench().connected()
    for sequence in range(2, 10):
        bench.send(sequence)
    [(reply, _)] = bench.finish(echo(2), trip_s=0.3)
    assert (reply.sequence, len(bench.jobs)) == (2, 2)
    assert "took 300 ms to reply; set plc.turnaround_ms" in bench.link.last_error


def test_a_split_s7_write_costs_another_round_trip():
    whole, split = (S7Timing(SCAN_S, batch, TRIP_S) for batch in (30, 31))
    assert split.notice_s - whole.notice_s == pytest.approx(TRIP_S)


def load(tmp_path, text):
    (path := tmp_path / "station.yaml").write_text(text)
    return load_config(path)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        (ON_NETWORK + "  link: S7", "plc.db is missing"),
        (ON_NETWORK + "  link: s7\n  db: 7\n  db_offset: 3", "plc.db_offset is '3'"),
        (ON_NETWORK + "  link: s7\n  db: 7\n  device_id: 3", "`link: s7` has no use for plc.device_id"),
        (STATION + "  rack: 0", "`link: serial` has no use for plc.rack"),
        (ON_NETWORK + "  link: ethernet-ip\n  tag: Pillgate[0]", "with no index"),
        (ON_NETWORK.replace("127.0.0.1", "'::1'") + "  link: ethernet-ip", "IPv4"),
        (ON_NETWORK + "  link: ethernet-ip\n  handshake: simple", "Set `camera.scan: triggered`"),
        (STATION + "  handshake: simple", "Change plc.link"),
        (STATION + "  link: modbus-rtu\n  device_id: 0", "On RTU, unit 0"),
        (STATION + "  link: modbus-rtu\n  reply_base: 100", "Move plc.reply_base"),
        (STATION + "  rtu_over_tcp: true", "needs `link: modbus-tcp`"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_cure(tmp_path, typed, said):
    with pytest.raises(BadInput, match=re.escape(said)):
        load(tmp_path, typed)


@pytest.mark.parametrize(("link", "library"), [("s7\n  db: 7", "snap7"), ("ethernet-ip", "pylogix")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, link, library):
    config = load(tmp_path, f"{ON_NETWORK}  link: {link}")
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(BadInput, match=re.escape(extra_cure(config.plc.link))):
        open_link(config)


@pytest.mark.parametrize("page", ["handshake.md", "siemens-rockwell.md"])
def test_the_manuals_examples_load(tmp_path, page):
    rest = INDEXED.partition("plc:")[0]
    examples = re.findall(
        r"^plc:\n.*?(?=```)", (Path(__file__).parents[3] / "docs" / page).read_text(), re.S | re.M
    )
    assert examples
    assert all(load(tmp_path, rest + example).plc.handshake == "simple" for example in examples)
