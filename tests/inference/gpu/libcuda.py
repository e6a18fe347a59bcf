"""Puts the stand-in card in the place of NVIDIA's driver library, under real bindings.

It cannot be unloaded again, so this runs as a program: libcuda.py FOLDER BINDINGS.
"""

import ctypes
import struct
import sys
from functools import partial
from pathlib import Path

import numpy as np

from pillgate.imaging.crop import RawCrop
from pillgate.imaging.pixels import PixelFormat
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.gpu.cuda import CudaBindings, PyCuda, cubin_for
from pillgate.inference.engines.gpu.engine import Mirror, mirrored_crops, random_tablet
from pillgate.inference.engines.gpu.pipeline import GpuPipeline
from tests.compilers import run_compiler
from tests.inference.gpu.card import CardError, card
from tests.inference.gpu.names import found, members
from tests.inference.gpu.stand_ins.pycuda import driver as stand_in

ILLEGAL_ADDRESS, UNKNOWN = 700, 999
made = [None]  # events and kernels, by their handles
ERROR_TEXT = ctypes.create_string_buffer(b"an illegal memory access was encountered")


def put(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


def put_new(address, thing):
    made.append(thing)
    put(address, len(made) - 1)


def word(address):
    return ctypes.c_uint64.from_address(address).value


def small(value):
    return value & 0xFFFFFFFF


def push(change):
    card.pushed += change


def launch(kernel, *numbers):
    sizes, (stream, parameters, extra) = tuple(map(small, numbers[:6])), numbers[7:]
    count = 6 if made[kernel] == "cut_crops" else 4
    if parameters:
        arguments = [word(word(parameters + 8 * place)) for place in range(count)]
    else:  # packed into one buffer, with its size
        packed = ctypes.string_at(word(extra + 8), word(word(extra + 24)))
        arguments = struct.unpack(f"{count}q", packed)
    card.launch(made[kernel], sizes[:3], sizes[3:], stream, arguments)


def load(module, image, *_):
    card.demand(ctypes.string_at(image, 4) == b"\x7fELF", "a module is a cubin")
    put(module, 1)


def nothing(*_):
    pass


CALLS = {
    **dict.fromkeys(("cuInit", "cuModuleUnload", "cuStreamDestroy_v2", "cuEventDestroy_v2"), nothing),
    **dict.fromkeys(("cuCtxDetach", "cuDevicePrimaryCtxRelease_v2", "cuFuncSetBlockShape"), nothing),
    **dict.fromkeys(("cuModuleLoadData", "cuModuleLoadDataEx"), load),
    **dict.fromkeys(("cuMemFree_v2", "cuMemFreeHost"), lambda address, *_: card.free(address)),
    "cuGetErrorString": lambda code, to, *_: put(to, ctypes.addressof(ERROR_TEXT)),
    "cuDriverGetVersion": lambda to, *_: put(to, 13000, ctypes.c_int),
    "cuDeviceGet": lambda to, *_: put(to, 0, ctypes.c_int),
    "cuDeviceGetName": lambda to, *_: ctypes.memmove(to, b"Stand-in\0", 9),
    "cuDeviceGetAttribute": lambda to, which, *_: put(to, {75: 9, 76: 0}[small(which)], ctypes.c_int),
    "cuDeviceComputeCapability": lambda *to: [put(to[at], (9, 0)[at], ctypes.c_int) for at in (0, 1)],
    "cuDevicePrimaryCtxRetain": lambda to, *_: put(to, 1),
    "cuCtxPushCurrent_v2": lambda *_: push(1),
    "cuCtxPopCurrent_v2": lambda *_: push(-1),
    "cuCtxSynchronize": lambda *_: card.drain(),
    "cuMemAlloc_v2": lambda to, size, *_: put(to, card.allocate(size).address),
    "cuMemHostAlloc": lambda to, size, *_: put(to, card.allocate(size, pinned=True).address),
    "cuMemcpyHtoDAsync_v2": lambda *given: card.upload(*given[:4]),
    "cuMemcpyDtoHAsync_v2": lambda *given: card.download(*given[:4]),
    "cuModuleGetFunction": lambda to, module, name, *_: put_new(to, ctypes.string_at(name).decode()),
    "cuLaunchKernel": launch,
    "cuStreamCreate": lambda to, *_: put(to, card.new_stream()),
    "cuStreamWaitEvent": lambda stream, event, *_: card.follow(stream, made[event]),
    "cuEventCreate": lambda to, *_: put_new(to, None),
    "cuEventRecord": lambda event, stream, *_: made.__setitem__(event, card.mark(stream)),
    "cuEventSynchronize": lambda event, *_: card.wait(made[event]),
}


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64 * 11))
def answer(name, arguments):
    try:
        CALLS[name.decode()](*arguments.contents)
    except CardError:
        return ILLEGAL_ADDRESS
    except Exception as error:
        card.misuses.append(f"{name}: {error!r}")
        return UNKNOWN
    return 0


SOURCE = r"""
#include <stdio.h>
#include <string.h>
int (*answer)(const char *, long *);
#define CALL(name) \
    int name(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k) \
    { return answer ? answer(#name, (long[]){a, b, c, d, e, f, g, h, i, j, k}) : 0; }
#define ROW(name) {#name, name},
ALL(CALL)
static struct { const char *name; void *call; } calls[] = {ALL(ROW)};
int cuGetProcAddress_v2(const char *name, void **call, int version, long flags, int *status) {
    char newer[200];
    snprintf(newer, sizeof newer, "%s_v2", name);
    *call = NULL;
    for (size_t at = 0; at < sizeof calls / sizeof *calls; at++)
        if (!strcmp(calls[at].name, name) || !strcmp(calls[at].name, newer)) *call = calls[at].call;
    if (status) *status = !*call;
    return 0;
}
"""


def install(folder):
    source, library = folder / "libcuda.c", folder / "libcuda.so.1"
    source.write_text(f"#define ALL(X) {' '.join(f'X({name})' for name in CALLS)}\n{SOURCE}")
    run_compiler("gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library)
    loaded = ctypes.CDLL(library.as_posix(), ctypes.RTLD_GLOBAL)
    sys.setdlopenflags(1)  # lazily, since pycuda links to calls that are not here
    hook = ctypes.c_void_p.in_dll(loaded, "answer")
    hook.value = ctypes.cast(answer, ctypes.c_void_p).value
    return hook


def main(folder, bindings):
    cubin_for(card.capability)  # NVRTC would ask more of the driver than is here
    hook = install(Path(folder))
    cuda, shape = {"pycuda": PyCuda, "cuda-bindings": CudaBindings}[bindings](), (16, 32, 3)
    print(cuda.card)
    if bindings == "pycuda":  # which can be imported only now
        assert len([found(sys.modules["pycuda.driver"], name) for name, _ in members(stand_in)]) > 30
    pipeline, rng = GpuPipeline(cuda, partial(Mirror, shape, (1, 4)), shape, 0), np.random.default_rng(0)
    tablets = [random_tablet(PixelFormat.BAYER_RG8, shape, 1, rng) for _ in range(9)]
    print(
        "gap",
        round(np.abs(mirrored_crops(pipeline, tablets) - list(map(RawCrop.crop, tablets))).max()) <= 1,
    )
    pipeline.close()
    print("left", len(card.buffers), card.pushed, card.misuses)

    pipeline = GpuPipeline(cuda, partial(Mirror, shape, (1,)), shape, 0)
    card.strike("error")
    try:
        pipeline.score(tablets, 0)
    except EngineFault as fault:
        print(fault)
    hook.value = None  # the bindings' last calls come after Python has gone


if __name__ == "__main__":
    main(*sys.argv[1:])
