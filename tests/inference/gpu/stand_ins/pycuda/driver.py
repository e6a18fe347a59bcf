"""A stand-in for the part of pycuda.driver that pillgate uses."""

import numpy as np

from tests.inference.gpu.card import CardError as Error
from tests.inference.gpu.card import card

__all__ = ["Error"]


def init():
    card.calls["init"] += 1


def get_driver_version():
    return 13000


class Device:
    def __init__(self, number):
        card.demand(card.calls["init"] and number == 0, "init comes first")

    def name(self):
        return card.name

    def compute_capability(self):
        return card.capability

    def retain_primary_context(self):
        return Context()


class Context:
    def push(self):
        card.pushed += 1

    @staticmethod
    def pop():
        card.demand(card.pushed, "only a pushed context is popped")
        card.pushed -= 1

    @staticmethod
    def synchronize():
        card.drain()


class DeviceAllocation:
    def __init__(self, buffer):
        self._address = buffer.address

    def __int__(self):
        return self._address

    def free(self):
        card.free(self._address)


class PagelockedHostAllocation:
    def __init__(self, buffer):
        self._buffer = buffer
        self.__array_interface__ = buffer.whole[: buffer.size].__array_interface__

    def free(self):
        card.free(self._buffer.address)


def mem_alloc(size):
    return DeviceAllocation(card.allocate(size))


def pagelocked_empty(shape, dtype):
    card.demand(dtype is np.uint8, "the stand-in knows only bytes")
    return np.asarray(PagelockedHostAllocation(card.allocate(shape, pinned=True)))


def memcpy_htod_async(dest, src, stream):
    card.demand(src.flags.c_contiguous, "a copy is of contiguous memory")
    card.upload(dest, src.ctypes.data, src.nbytes, stream.handle)


def memcpy_dtoh_async(dest, src, stream):
    card.demand(dest.flags.c_contiguous, "a copy is of contiguous memory")
    card.download(dest.ctypes.data, src, dest.nbytes, stream.handle)


class Stream:
    handle = None

    def __init__(self):
        self.handle = card.new_stream()

    def wait_for_event(self, event):
        card.follow(self.handle, event._mark)


class event_flags:
    BLOCKING_SYNC = 1
    DISABLE_TIMING = 2


class Event:
    def __init__(self, flags):
        card.call("event")
        self._mark = None

    def record(self, stream):
        self._mark = card.mark(stream.handle)

    def synchronize(self):
        card.wait(self._mark)


def module_from_buffer(buffer):
    return Module(buffer)


class Module:
    def __init__(self, cubin):
        self._cubin = cubin

    def get_function(self, name):
        card.load(self._cubin, name)
        return Function(name)


class Function:
    def __init__(self, name):
        self._name, self._types = name, None

    def prepare(self, arg_types):
        self._types = arg_types
        return self

    def prepared_async_call(self, grid, block, stream, *args):
        card.demand(self._types == "P" * len(args), "a kernel gets the arguments that it was prepared for")
        card.launch(self._name, grid, block, stream.handle, args)
