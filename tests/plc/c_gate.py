"""The C gate controller behind GateController's interface, by way of its text parser and formatter."""

import ctypes
from ctypes import c_bool, c_char_p, c_int32, c_size_t, c_uint8, c_uint16, c_uint32, c_void_p
from dataclasses import astuple
from pathlib import Path

from pillgate import plc
from pillgate.plc.links import text
from pillgate.plc.protocol import MOST_LANES, State
from tests.compilers import run_compiler

PROGRAMS = Path(plc.__file__).parent / "programs"
SKETCH = PROGRAMS / "arduino_gate"
SOURCES = [SKETCH / "pillgate_gate.c", Path(__file__).with_name("c_gate_host.c")]
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def compile_strictly(name, *arguments):
    run_compiler(name, *WARNINGS, "-I", SKETCH, *arguments)


def build(folder) -> Path:
    library = Path(folder) / "libpillgate_gate.so"
    flags = ["-std=c99", "-shared", "-fPIC", f"-DPG_MOST_LANES={MOST_LANES}"]
    compile_strictly("cc", *flags, *SOURCES, "-o", library)
    return library


class CGate:
    def __init__(self, library_path, settings, run, counter, latched=State.NONE):
        self._c = c = ctypes.CDLL(str(library_path))
        c.host_size.restype, c.host_reply.restype = c_size_t, None
        c.host_init.argtypes = [c_void_p, c_uint32, c_uint32, c_uint16, c_uint8, *[c_int32] * 6, c_bool]
        c.host_scan.argtypes = [c_void_p, c_uint32, c_uint32, c_bool, c_uint16, c_uint16, *[c_bool] * 5]
        c.host_hear.argtypes = [c_void_p, c_char_p, c_size_t]
        c.host_reply.argtypes = [c_void_p, c_char_p]
        self._host, self._lanes = ctypes.create_string_buffer(c.host_size()), settings.lanes
        if not c.host_init(self._host, run, counter, latched, *astuple(settings)):
            raise ValueError(f"the C controller refuses {settings}")

    @property
    def is_ready(self):
        return State.READY in self.reply().state

    def scan(self, inputs, time):
        gates = self._c.host_scan(self._host, round(time * 1000) % 2**32, *astuple(inputs))
        return [bool(gates >> lane & 1) for lane in range(self._lanes)]

    def hear(self, request):
        line = text.encode_request(request)
        return bool(self._c.host_hear(self._host, line, len(line)))

    def reply(self):
        line = ctypes.create_string_buffer(text.REPLY_SIZE)
        self._c.host_reply(self._host, line)
        reply = text.decode_reply(line.raw.removesuffix(b"\n"))
        assert reply and line.raw == text.encode_reply(reply), line.raw
        return reply
