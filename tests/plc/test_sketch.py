"""The Arduino sketch, built for the PC against stand-in headers."""

import subprocess

import pytest

from pillgate.plc.links import text
from pillgate.plc.protocol import Code, Command, Request, State, Verdict
from tests.plc.c_gate import SKETCH, compile_strictly

pytestmark = pytest.mark.toolchain

ARDUINO_H = """
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <string.h>
enum { LOW, HIGH, OUTPUT, INPUT_PULLUP, CHANGE, WDTO_30MS };
enum { RAMSTART = 0x200, RAMEND = 0x21FF };
inline uint8_t MCUSR, levels[32];
inline void (*on_edge)();
inline void pinMode(int, int) {}
inline int digitalRead(int pin) { return levels[pin]; }
inline void digitalWrite(int pin, int level) { levels[pin] = level; }
inline int digitalPinToInterrupt(int pin) { return pin; }
inline void attachInterrupt(int, void (*handler)(), int) { on_edge = handler; }
inline void noInterrupts() {}
inline void interrupts() {}
inline void wdt_disable() {}
inline void wdt_enable(int) {}
inline void wdt_reset() {}
inline uint32_t now_ms;
inline uint32_t millis() { return now_ms; }
inline struct Port {
    const char *waiting = "";
    void begin(uint32_t) {}
    int available() { return strlen(waiting); }
    int read() { return *waiting++; }
    int availableForWrite() { return 63; }
    void write(const uint8_t *bytes, size_t size) { fwrite(bytes, 1, size, stdout); }
} Serial;
inline struct Memory {
    uint8_t bytes[8] = {255, 255, 255, 255, 255, 255, 255, 255};
    uint8_t read(int at) { return bytes[at]; }
    void update(int at, uint8_t value) { bytes[at] = value; }
    void get(int at, uint32_t &value) { memcpy(&value, bytes + at, 4); }
    void put(int at, uint32_t value) { memcpy(bytes + at, &value, 4); }
} EEPROM;
"""
BOARD = """
#include "wired.ino"
int main(int count, char **steps) {
    setup();
    for (int at = 1; at < count; at++) {
        if (!strcmp(steps[at], "reset")) setup();
        else if (!strcmp(steps[at], "A")) levels[ENCODER_A_PIN] ^= 1, on_edge();
        else if (!strcmp(steps[at], "B")) levels[ENCODER_B_PIN] ^= 1, on_edge();
        else if (!strcmp(steps[at], "W")) now_ms += STALL_MS + 1;
        else Serial.waiting = steps[at];
        loop();
        fputc('0' + levels[GATE_PINS[0]], stderr);
    }
}
"""


def test_the_sketch_opens_its_gate_by_the_encoder_and_keeps_its_latches_over_a_reset(tmp_path):
    (tmp_path / "avr").mkdir()
    files = {"Arduino.h": ARDUINO_H, "EEPROM.h": "", "avr/wdt.h": "", "board.cpp": BOARD}
    sketch = (SKETCH / "arduino_gate.ino").read_text()
    files["wired.ino"] = sketch.replace("DRIVE_STOPPED_PIN = NO_PIN", "DRIVE_STOPPED_PIN = 5")
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    core, board = tmp_path / "core.o", tmp_path / "board"
    compile_strictly("cc", "-std=c99", "-c", SKETCH / "pillgate_gate.c", "-o", core)
    compile_strictly("g++", "-std=c++17", "-I", tmp_path, tmp_path / "board.cpp", core, "-o", board)
    hello = text.encode_request(Request(7, 0, 1, 0))
    passing = text.encode_request(Request(7, 0x10000, 2, 1, (Verdict(0, Code.PASS, 2, 1),)))
    latching = text.encode_request(Request(7, 0x10000, 3, 2, (), Command.LATCH_DEFECT_RUN))
    steps = [hello, passing, passing, *"ABWABBB", latching, "reset", hello]
    done = subprocess.run([board, *steps], capture_output=True, check=True, timeout=60)
    assert done.stderr == b"0000101000000"
    _, taken, latched, reborn = map(text.decode_reply, done.stdout.splitlines())
    assert State.TAKEN in taken.state
    assert (latched.counter, latched.counts.opened) == (4, 1)
    assert (reborn.plc_run, reborn.state) == (0x20000, State.AT_SPEED | State.STREAMS | State.DEFECT_RUN)
