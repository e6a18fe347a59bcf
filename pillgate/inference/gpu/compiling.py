"""Compiles the kernels for one card with NVRTC, which comes from PyPI and needs no CUDA toolkit."""

from importlib.resources import files
from typing import Any

from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.cache import CacheEntry

SOURCE = files(__package__) / "kernels.cu"
# Without fused multiply-adds it rounds as its build for the host does, which the tests compare with OpenCV.
OPTIONS = "--std=c++17", "--fmad=false"


def cubin_for(capability: tuple[int, int]) -> bytes:
    from cuda.bindings import nvrtc

    source, options = SOURCE.read_text(), [*OPTIONS, "--gpu-architecture=sm_{}{}".format(*capability)]
    _, *version = nvrtc.nvrtcVersion()
    entry = CacheEntry("kernels", source, *options, str(version))
    if not (cubin := entry.read()):
        cubin = _compiled(nvrtc, source, options)
        entry.write(cubin)
    return cubin


def _compiled(nvrtc: Any, source: str, options: list[str]) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), [each.encode() for each in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
            cause = log.decode(errors="replace").strip("\0\n ")
            raise EngineFault(
                f"NVRTC cannot compile for this card ({cause}). Install a CUDA that supports it."
            )
        nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
