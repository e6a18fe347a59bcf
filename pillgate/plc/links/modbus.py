"""The Modbus links, RTU and TCP: writes each request, reads the reply, and proves that it is fresh."""

from collections.abc import Callable, Sequence

from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU
from pymodbus.pdu.register_message import (
    ReadHoldingRegistersRequest,
    ReadInputRegistersRequest,
    ReadWriteMultipleRegistersRequest,
    WriteMultipleRegistersRequest,
)

from pillgate.core.clock import now
from pillgate.core.time import HostTime, Moment
from pillgate.plc.links.base import Codec, LinkKind, ModbusTiming
from pillgate.plc.links.framing import ModbusMaster, Response
from pillgate.plc.links.ports import Port
from pillgate.plc.links.registers import RegisterMap
from pillgate.plc.protocol import SEQUENCE_BITS, Reply, Request, ahead

STALE_S = 0.1  # stale replies are explained before their alarm comes on
STALE_REPLIES = 3  # fewer follow any lost request


def framer_for(kind: LinkKind, *, is_server: bool) -> FramerRTU | FramerSocket:
    decoder = DecodePDU(is_server)
    return FramerRTU(decoder) if kind is LinkKind.MODBUS_RTU else FramerSocket(decoder)


class ModbusLink:
    """With function 23 the read comes before the PLC's next scan, so it echoes the request before.

    A reply that is one transaction late looks just the same, and on RTU it names no request. So after any
    doubt a plain read goes first. Replies keep their order: once that read shows the last request that
    was written, no earlier reply is left on the way.
    """

    def __init__(
        self,
        port: Port,
        timing: ModbusTiming,
        layout: RegisterMap,
        device_id: int,
        clock: Callable[[], HostTime] = now,
        codec: Codec | None = None,
    ) -> None:
        """`layout` places the registers, and fills them too unless there is a `codec`."""
        self.port, self._timing, self._layout = port, timing, layout
        self._codec = codec or layout
        self._master = ModbusMaster(port, timing, device_id, clock)
        self._request = Request(0, 0, 0, 0)
        self._written: int | None = None  # the sequence of the last exchange that was completed
        self._echoed: tuple[int, int] | None = None  # the run and sequence of the last fresh reply
        self._in_step_at: int | None = None  # the count of errors when it was last in step
        self._stale: list[tuple[HostTime, Reply]] = []  # the first few since the last fresh reply

    @property
    def errors(self) -> int:
        return self._master.troubles.count

    @property
    def last_error(self) -> str | None:
        return self._master.troubles.last

    @property
    def due(self) -> HostTime:
        return self._master.due

    @property
    def is_free(self) -> bool:
        return self._master.is_free

    def send(self, request: Request) -> None:
        layout = self._layout
        words = self._codec.encode_request(request)
        kind = ReadInputRegistersRequest if layout.reply_in_inputs else ReadHoldingRegistersRequest
        read = kind(address=layout.reply_address, count=self._codec.reply_words)
        self._request = request
        if not self._timing.function_23:
            self._master.ask(WriteMultipleRegistersRequest(address=layout.base, registers=words), read)
            return
        both = ReadWriteMultipleRegistersRequest(read.address, read.count, layout.base, words)
        if self._in_step_at == self.errors:
            self._master.ask(both)
        else:
            self._master.ask(read, both)

    def receive(self) -> list[tuple[Reply, Moment]]:
        if not (responses := self._master.poll()):
            return []
        last = responses[-1]
        served = last.served
        reply = self._codec.decode_reply(last.registers)
        is_fresh = reply is not None and self._is_fresh(reply, responses)
        self._written = self._request.sequence
        if reply is None:
            self._master.troubles.note(self._unreadable(last.registers), served.latest)
        elif not is_fresh:
            self._note_stale(reply, served.latest)
        self._in_step_at = self.errors if is_fresh or last.is_named else None
        if reply is None or not is_fresh:
            return []
        self._echoed = reply.pc_run, reply.sequence
        self._stale.clear()
        self._master.troubles.end()
        return [(reply, served.moved(-self._timing.scan_s, 0))]

    def _is_fresh(self, reply: Reply, responses: list[Response]) -> bool:
        """Only a fresh echo shows that the program runs, and that its counter is one scan old at most."""
        if reply.pc_run != self._request.pc_run or (reply.pc_run, reply.sequence) == self._echoed:
            return False
        lag = ahead(self._request.sequence, reply.sequence, SEQUENCE_BITS)
        if lag == 0:
            return True
        if lag != 1 or not self._timing.function_23 or reply.sequence != self._written:
            return False
        if len(responses) == 1 or responses[-1].is_named:
            return True
        before = self._codec.decode_reply(responses[0].registers)
        return before is not None and (before.pc_run, before.sequence) == (reply.pc_run, reply.sequence)

    def _note_stale(self, reply: Reply, time: HostTime) -> None:
        if len(self._stale) < STALE_REPLIES:
            self._stale.append((time, reply))
            return
        since, first = self._stale[0]
        if time - since < STALE_S:
            return
        if reply.pc_run == self._request.pc_run and reply.sequence != first.sequence:
            cause = (
                "the PLC's program echoes each request later than one scan of "
                f"{1000 * self._timing.scan_s:g} ms; raise plc.scan_ms"
            )
        else:
            cause = (
                "the PLC's server replies, but its program takes no request; "
                "check that the PLC is in RUN, that it calls the program, and plc.register_base"
            )
        self._master.troubles.explain(cause, time)

    def _unreadable(self, words: Sequence[int]) -> str:
        came = f"the {len(words)} reply registers at {self._layout.reply_address}"
        keys = "plc.register_base (which counts from 0), plc.reply_base and plc.reply_registers"
        if not any(words):
            return f"{came} are all zero; check that the PLC runs its program, and {keys}"
        if self._codec.decode_reply([word >> 8 | (word & 0xFF) << 8 for word in words]):
            return f"{came} have their bytes swapped; switch off the byte swap in the PLC's server"
        listed = " ".join(f"{word:04X}" for word in words)
        cure = f"check plc.handshake, {keys}, and that none is served in mid-scan"
        return f"{came} fail their check ({listed}); {cure}"
