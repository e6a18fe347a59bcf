"""A strict stand-in for an NVIDIA card. It is no GPU: kernels run on the host, and say nothing of speed.

Work waits in its stream until the host asks for it, so a result that is read too early is not there. Two
pieces of work that touch one buffer with no event between them are refused, in whichever order they ran.
"""

import ctypes
import os
import time
from collections import Counter, deque
from pathlib import Path

import numpy as np

POISON = 0xFF  # as floats, NaN
GUARD_BYTES = 64


class CardError(Exception):
    """As CUDA reports it."""


class Buffer:
    def __init__(self, size, *, pinned):
        self.whole = np.full(size + GUARD_BYTES, POISON, np.uint8)
        self.address, self.size, self.pinned = self.whole.ctypes.data, size, pinned
        self.last_write, self.reads = None, []


class Card:
    def __init__(self):
        self.name, self.capability = "Stand-in", (9, 0)
        self.threads = 1  # of each block
        self.misuses, self.calls, self.history = [], Counter(), []
        self.buffers, self.downloaded_bytes, self.pushed = {}, 0, 0
        self._queues, self._clocks, self._done, self._host = {}, {}, Counter(), Counter()
        self._has_failed = False
        self.drops = lambda name: False  # a test replaces this, to lose work in silence

    def demand(self, is_so, rule):
        """The product may catch the exception, so the tests look at `misuses` too."""
        if not is_so:
            self.misuses.append(rule)
            raise AssertionError(rule)

    def call(self, name):
        self.demand(self.pushed, f"{name} needs a current context")
        self.calls[name] += 1
        if self._has_failed:
            raise CardError("an illegal memory access was encountered")

    @staticmethod
    def fault():
        """Once, from a file, so that a test can strike another process."""
        path = Path(os.environ["STAND_IN_FOLDER"], "fault")
        fault = path.read_text() if path.exists() else None
        if fault:
            path.unlink()
        return fault

    def strike(self, fault):
        if fault == "hang":
            time.sleep(600)
        if fault == "error":
            self._has_failed = True

    def allocate(self, size, *, pinned=False):
        self.call("allocate")
        buffer = Buffer(size, pinned=pinned)
        self.buffers[buffer.address] = buffer
        return buffer

    def free(self, address):
        self.call("free")
        self.demand(not any(self._queues.values()), "memory is freed only when no work is left")
        del self.buffers[address]

    def buffer_at(self, address, size=1, *, pinned=False):
        found = [each for each in self.buffers.values() if 0 <= address - each.address <= each.size - size]
        self.demand(
            found and found[0].pinned == pinned, f"it must lie in {'pinned' if pinned else 'device'} memory"
        )
        return found[0]

    def view(self, address, size, *, pinned=False):
        buffer = self.buffer_at(address, size, pinned=pinned)
        return buffer.whole[address - buffer.address :][:size]

    def new_stream(self):
        self.call("stream")
        stream = 0x1000 + len(self._queues)
        self._queues[stream], self._clocks[stream] = deque(), Counter()
        return stream

    def enqueue(self, name, stream, work, reads=(), writes=()):
        self.call(name)
        self.demand(stream in self._queues, "work goes to a stream of its own, never the default one")
        clock = self._clocks[stream]
        clock |= self._host
        for buffer in (*reads, *writes):
            earlier = [buffer.last_write, *(buffer.reads if buffer in writes else [])]
            ordered = all(clock[other] >= number for other, number in filter(None, earlier))
            self.demand(ordered, f"{name} races with work on another stream")
        self._queues[stream].append((clock.copy(), (lambda: None) if self.drops(name) else work))
        clock[stream] += 1
        for buffer in reads:
            buffer.reads.append((stream, clock[stream]))
        for buffer in writes:
            buffer.last_write, buffer.reads = (stream, clock[stream]), []
        self.history.append(name)

    def mark(self, stream):
        """What an event remembers."""
        self.call("record")
        return self._clocks[stream] | self._host

    def follow(self, stream, mark):
        self.call("follow")
        self.demand(mark is not None, "an event is recorded before it is waited for")
        self._clocks[stream] |= mark

    def wait(self, mark):
        self.call("wait")
        self.demand(mark is not None, "an event is recorded before it is waited for")
        self._run(mark)
        self._host |= mark
        self.history.append("wait")
        self.call("waited")

    def drain(self):
        for clock in self._clocks.values():
            self.wait(clock.copy())

    def _run(self, mark):
        for stream, number in mark.items():
            while self._done[stream] < number:
                before, work = self._queues[stream].popleft()
                self._run(before)
                work()
                self._done[stream] += 1

    def upload(self, to, source, size, stream):
        host, there = self.view(source, size, pinned=True), self.view(to, size)
        as_given = host.copy()

        def copy():
            self.demand(
                np.array_equal(host, as_given), "pinned memory stays as it is until it has been copied"
            )
            there[:] = host

        self.enqueue("upload", stream, copy, writes=[self.buffer_at(to)])

    def download(self, to, source, size, stream):
        host, there = self.view(to, size, pinned=True), self.view(source, size)
        self.downloaded_bytes += size
        self.enqueue("download", stream, lambda: np.copyto(host, there), reads=[self.buffer_at(source)])

    def load(self, cubin, name):
        self.call("load")
        self.demand(cubin.startswith(b"\x7fELF") and name.encode() in cubin, f"the module must hold {name}")

    def launch(self, name, grid, block, stream, arguments):
        count, outputs = {"cut_crops": (6, 1), "score_maps": (4, 2)}[name]
        self.demand(len(arguments) == count and min(grid) > 0, f"{name} takes {count} arguments, and a grid")
        self.demand(block[0] <= 256 and block[1:] == (1, 1), "a block is one row of threads")
        read, *written = map(self.buffer_at, arguments[: 1 + outputs])
        written += [read] * (name == "cut_crops")  # its sums go back into the staged batch

        def run():
            kernels = ctypes.CDLL(Path(os.environ["STAND_IN_FOLDER"], "kernels.so").as_posix())
            kernels.launch(name == "cut_crops", *grid, self.threads, (ctypes.c_longlong * count)(*arguments))
            inside = all((each.whole[each.size :] == POISON).all() for each in written)
            self.demand(inside, f"{name} writes only within its buffers")

        self.enqueue(name, stream, run, [read], written)


card = Card()
