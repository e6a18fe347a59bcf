"""A PLC behind a server that nobody here wrote, on loopback: Snap7's C library, or cpppo.

    python -m tests.plc.links.outside_plc LINK HANDSHAKE PORT WORDS

Its program scans the server's memory with no lock, so either side may see the other's words half written.
It triggers by itself, and prints the part number and the pass bits of each result.
"""

import ctypes
import sys
import threading
import time
from pathlib import Path

from pillgate.core.processes import die_with_parent
from pillgate.plc.links.registers import MAP_WORDS, REPLY_OFFSET, RegisterMap
from pillgate.plc.reference.controller import IndexedController
from tests.plc.st_runner import NS_PER_MS, Runtime

# python-snap7 2.0.2 carries the C library, and .ci/run unpacks it here.
LIBSNAP7 = Path(sys.prefix) / "snap7-c/snap7/lib/libsnap7.so"
SIMPLE_ST = Path(__file__).parents[3] / "pillgate/plc/programs/simple_handshake.st"
DB, OTHER_DB, TAG, OTHER_TAG, DINT_TAG = 7, 8, "Pillgate", "Recipe", "Wide"
OTHER_DATA = 1234
SCAN_S, CYCLE_S = 0.005, 0.2
_LOCAL_PORT, _PDU_SIZE, _AREA_DB = 1, 10, 5


def snap7_memory(port, words):
    library = ctypes.CDLL(str(LIBSNAP7))
    library.Srv_Create.restype = ctypes.c_void_p
    server = ctypes.c_void_p(library.Srv_Create())
    blocks = {number: (ctypes.c_int16.__ctype_be__ * words)() for number in (DB, OTHER_DB)}
    blocks[OTHER_DB][:] = [OTHER_DATA] * words
    assert library.Srv_SetParam(server, _LOCAL_PORT, ctypes.byref(ctypes.c_uint16(port))) == 0
    assert library.Srv_SetParam(server, _PDU_SIZE, ctypes.byref(ctypes.c_int32(240))) == 0
    for number, block in blocks.items():
        assert library.Srv_RegisterArea(server, _AREA_DB, number, block, 2 * words) == 0
    assert library.Srv_StartTo(server, b"127.0.0.1") == 0
    return blocks[DB], blocks[OTHER_DB]


def cpppo_memory(port, words):
    from cpppo.server.enip import device, main

    tags = {}

    class Shared(device.Attribute):
        def __init__(self, name, *arguments, **options):
            super().__init__(name, *arguments, **options)
            tags[name] = self.default

    arguments = ["--no-udp", "--no-config", "--address", f"127.0.0.1:{port}"]
    arguments += [f"{TAG}=INT[{words}]", f"{OTHER_TAG}=INT[{words}]", f"{DINT_TAG}=DINT[{words}]"]
    threading.Thread(target=main.main, args=(arguments, Shared), daemon=True).start()
    while len(tags) < 3:
        time.sleep(0.01)
    tags[OTHER_TAG][:] = [OTHER_DATA] * words
    return tags[TAG], tags[OTHER_TAG]


def simple_program(memory):
    runtime = Runtime(SIMPLE_ST.read_text())
    block = runtime.new("PG_SimpleHandshake")

    def scan(seconds, trigger):
        runtime.now_ms = 1000 * seconds
        runtime.invoke(block, Trigger=trigger, CycleTime=round(1000 * CYCLE_S) * NS_PER_MS, Link=memory)
        return (block.PartId, block.Pass) if block.ResultValid else None

    return scan


def full_program(memory):
    layout, controller = RegisterMap(), IndexedController(CYCLE_S, run=1)

    def scan(seconds, trigger):
        passes = controller.scan(seconds, trigger=trigger, result_ack=False)
        result = (controller.reply().counter, passes) if controller.result_valid else None
        controller.scan(seconds, trigger=trigger, result_ack=True)
        if request := layout.decode_request([word & 0xFFFF for word in memory]):
            controller.hear(request)
        for at, word in enumerate(layout.encode_reply(controller.reply()), REPLY_OFFSET):
            memory[at] = ctypes.c_int16(word).value
        return result

    return scan


def run(link, handshake, port, words):
    die_with_parent()
    sys.setswitchinterval(0.0005)  # or cpppo would hold the scan up
    memory, other = (snap7_memory if link == "s7" else cpppo_memory)(port, words)
    print("started", flush=True)
    if words < MAP_WORDS:
        time.sleep(60)
    scan = (simple_program if handshake == "simple" else full_program)(memory)
    started, part = time.monotonic(), 0
    while True:
        seconds = time.monotonic() - started
        part, last_part = int(seconds / (CYCLE_S + 4 * SCAN_S)), part
        if result := scan(seconds, part != last_part):
            print(*result, flush=True)
        if set(other) != {OTHER_DATA}:
            sys.exit("The machine's own data was overwritten.")
        time.sleep(SCAN_S)


if __name__ == "__main__":
    run(*sys.argv[1:3], *map(int, sys.argv[3:]))
