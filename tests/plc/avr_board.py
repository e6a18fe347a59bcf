"""Builds the sketch as the Arduino tools do, with Debian's AVR toolchain, and runs it on a simulated chip."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

from pillgate.plc.links import text
from pillgate.plc.protocol import Request
from tests.compilers import run_compiler
from tests.needs import program
from tests.plc.c_gate import SKETCH

ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")
CORE = ARDUINO / "cores/arduino"
BOARDS = {
    "mega": ["-mmcu=atmega2560", f"-I{ARDUINO}/variants/mega"],
    "uno": ["-mmcu=atmega328p", f"-I{ARDUINO}/variants/standard"],
    "leonardo": ["-mmcu=atmega32u4", f"-I{ARDUINO}/variants/leonardo", "-DUSB_VID=1", "-DUSB_PID=1"],
}
# Debian's avr-gcc defines DECIMAL_DIG only for C.
FLAGS = ["-Os", "-flto", "-DF_CPU=16000000L", "-DARDUINO=10819", "-DDECIMAL_DIG=9", "-Wl,--gc-sections"]
CPP_FLAGS = ["-std=gnu++11", "-fno-exceptions", "-fno-threadsafe-statics"]
C_PARTS = ["wiring.c", "wiring_digital.c", "WInterrupts.c", "hooks.c"]
CPP_PARTS = ["main.cpp", "abi.cpp", "Print.cpp"]
SERIAL_PARTS = ["HardwareSerial.cpp", "HardwareSerial0.cpp"]
USB_PARTS = ["CDC.cpp", "USBCore.cpp", "PluggableUSB.cpp"]


def sketch_with(**settings):
    sketch = (SKETCH / "arduino_gate.ino").read_text()
    for name, value in settings.items():
        written = f"{{{', '.join(map(str, value))}}}" if isinstance(value, list) else str(value)
        written = written.lower() if isinstance(value, bool) else written
        sketch, found = re.subn(
            rf"\b({name}(?:\[\])? = )(?:{{.*?}}|\w+)", rf"\g<1>{written}", sketch, count=1
        )
        assert found, name
    return sketch


def build_firmware(folder, board, *flags, **settings):
    if not CORE.exists():
        pytest.skip("arduino-core-avr is not installed")
    flags = [*BOARDS[board], *FLAGS, *flags, f"-I{CORE}", f"-I{ARDUINO}/libraries/EEPROM/src", f"-I{SKETCH}"]
    sketch, firmware = folder / "sketch.cpp", folder / "firmware.elf"
    sketch.write_text(sketch_with(**settings))
    run_compiler("avr-g++", *flags, *CPP_FLAGS, "-Wall", "-Werror", "-c", sketch, "-o", folder / "sketch.o")
    c_sources = [SKETCH / "pillgate_gate.c", *(CORE / name for name in C_PARTS)]
    objects = [folder / f"{source.stem}.o" for source in c_sources]
    for source, made in zip(c_sources, objects, strict=True):
        run_compiler("avr-gcc", *flags, "-std=gnu11", "-c", source, "-o", made)
    parts = [CORE / name for name in CPP_PARTS + (USB_PARTS if board == "leonardo" else SERIAL_PARTS)]
    run_compiler("avr-g++", *flags, *CPP_FLAGS, folder / "sketch.o", *objects, *parts, "-o", firmware)
    return firmware


def variable_sizes(firmware):
    """The bytes of all the variables, and of the three that grow with the controller's limits."""

    def output_of(*command):
        return subprocess.check_output([program(command[0]), *command[1:], firmware], text=True)

    sections = re.findall(r"(?m)^\.(?:data|bss|noinit) +(\d+)", output_of("avr-size", "-A"))
    large = re.findall(r"(?m)^\w+ (\w+) \w (?:gate|line|request)$", output_of("avr-nm", "-S"))
    assert len(large) == 3
    return sum(map(int, sections)), sum(int(size, 16) for size in large)


class Mega:
    def __init__(self, folder, firmware):
        source, library = Path(__file__).with_suffix(".c"), folder / "libboard.so"
        if not Path("/usr/include/simavr").exists():
            pytest.skip("libsimavr-dev is not installed")
        run_compiler("cc", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", source, "-lsimavr", "-o", library)
        self._c, self._lines = ctypes.CDLL(str(library)), text.LineBuffer()
        assert self._c.board_open(bytes(firmware))
        self._sequence, self._buffer = 0, ctypes.create_string_buffer(4096)
        self.reply, self.is_answered = None, True

    def set_port(self, port, levels):
        for bit in range(8):
            self._c.board_set(ord(port), bit, levels >> bit & 1)

    def outputs(self, port):
        return self._c.board_outputs(ord(port))

    def send(self, *verdicts, **fields):
        self._sequence += 1
        run = self.reply.plc_run if self.reply else 0
        request = Request(1, run, self._sequence, self._sequence % 256, verdicts, **fields)
        self._c.board_send(text.encode_request(request))
        self.is_answered = False

    def run(self, ms=1, counts_per_ms=0):
        for _ in range(ms):
            self._c.board_run_a_millisecond(counts_per_ms)
        size = self._c.board_receive(self._buffer)
        for line in self._lines.feed(self._buffer.raw[:size]):
            self.reply, self.is_answered = text.decode_reply(line), True

    @property
    def stack_bytes(self):
        return self._c.board_stack_bytes()

    @property
    def longest_loop_ms(self):
        return self._c.board_longest_loop_us() / 1000
