"""Stands in for the process of a blocking client, on the virtual line's clock and wire."""

import pickle
import struct

from pillgate.core.time import Moment
from pillgate.plc.links.base import LinkKind
from pillgate.plc.links.client_process import JobDone, PlcTrouble
from pillgate.plc.links.ethernet_ip import INT
from pillgate.rig.links import ethernet_ip, s7


def s7_call(first, count, words):
    item = struct.pack(">BB4xHHI", s7.WRITE if words else s7.READ, 1, 2 * count, s7.DB, 16 * first)
    data = struct.pack(f">4x{count}H", *words) if words else b""
    return bytes([0] * 5 + [s7.DATA, 0]) + struct.pack(">6xHH", len(item), len(data)) + item + data


def logix_call(first, count, words):
    path = bytes([0x91, len(ethernet_ip.TAG)]) + ethernet_ip.TAG.encode() + bytes([0x28, first])
    service = ethernet_ip.WRITE_TAG if words else ethernet_ip.READ_TAG
    data = struct.pack(f"<HH{count}H", INT, count, *words) if words else struct.pack("<H", count)
    return bytes([ethernet_ip.CONNECTED, *[0] * 45, service, len(path) // 2]) + path + data


class VirtualClient:
    """It heeds no status in a reply, so noise reaches the link as wrong words."""

    def __init__(self, wire, plc, now):
        self._wire, self._now, self._limit_s = wire, now, plc.timing.limit_s
        self._call, self._order = (s7_call, ">") if plc.link is LinkKind.S7 else (logix_call, "<")
        self._steps = iter(())
        self.fileno, self.close = wire.fileno, wire.close

    def write(self, data):
        self._steps = self._run(pickle.loads(data))
        next(self._steps)

    def read(self):
        self._came = self._wire.read()
        result = next(self._steps, None)
        return pickle.dumps(result) if result else b""

    def _run(self, job):
        began = self._now()
        try:
            if job.words:
                yield from self._ask(0, len(job.words), job.words)
            write = Moment(began, self._now())
            while self._now() < write.latest + job.pause_s:
                yield None
            asked = self._now()
            yield from self._ask(job.first, job.count, [])
        except PlcTrouble as trouble:
            yield trouble
            return
        words = struct.unpack(f"{self._order}{job.count}H", self._came[-2 * job.count :].rjust(2 * job.count))
        yield JobDone(list(words), write, Moment(asked, self._now()))

    def _ask(self, *call):
        end = self._now() + self._limit_s
        self._wire.write(self._call(*call))
        yield None
        while not self._came:
            if self._now() > end:
                raise PlcTrouble("the PLC stopped answering")
            yield None
