"""The `s7` link: a data block of a Siemens PLC, by PUT and GET, through python-snap7."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from pillgate.plc.links.block import BlockTiming
from pillgate.plc.links.client_process import PlcTrouble
from pillgate.plc.links.diagnosis import NOT_CONNECTED, connection_trouble
from pillgate.plc.links.registers import MAP_WORDS, request_words

LONGEST_WRITE = 205  # bytes, at the PDU of 240 that an S7-300 or S7-1200 grants
PUT_GET_REFUSED = 0x8104
RETURN_CODE_AT = 14  # in the reply to a read or a write
FORBIDDEN, OUT_OF_RANGE, NO_SUCH_OBJECT = b"\x03", b"\x05", b"\x0a"
PUT_GET = "tick 'Permit access with PUT/GET' in the CPU's Protection & Security, and download the hardware"


@dataclass(frozen=True)
class S7Timing(BlockTiming):
    @property
    def request_s(self) -> float:
        writes = math.ceil(2 * request_words(self.batch) / LONGEST_WRITE)
        return super().request_s + (writes - 1) * self.turnaround_s


@dataclass
class S7Client:
    library: ClassVar[str] = "snap7"
    place_keys: ClassVar[str] = "plc.db and plc.db_offset"

    address: str
    port: int
    rack: int
    slot: int
    db: int
    offset: int  # bytes
    _client: Any = None
    _has_session: bool = False
    _last_reply: bytes = b""

    @property
    def place(self) -> str:
        return f"DB{self.db}"

    def connect(self) -> None:
        import snap7

        self._client, self._has_session = snap7.Client(), False
        with self._explained():
            self._client.connect(self.address, self.rack, self.slot, self.port)
        self._has_session = True
        # Where a refusal states a length, the library only calls it truncated. So its code is kept here.
        receive = self._client.connection.receive_data

        def receive_and_keep() -> bytes:
            self._last_reply = bytes(receive())
            return self._last_reply

        self._client.connection.receive_data = receive_and_keep

    def write(self, words: list[int]) -> None:
        with self._explained():
            self._client.db_write(self.db, self.offset, bytearray(struct.pack(f">{len(words)}H", *words)))

    def read(self, first: int, count: int) -> list[int]:
        with self._explained():
            data = self._client.db_read(self.db, self.offset + 2 * first, 2 * count)
        return list(struct.unpack(f">{count}H", data))

    def drop(self) -> None:
        with suppress(AttributeError):  # it has closed the socket itself, or never had one
            self._client.connection.socket.close()
        self._client = None

    def silence(self) -> str:
        if self._has_session:
            return "the PLC stopped answering; check the cable and the PLC's power"
        with suppress(AttributeError, OSError):
            self._client.connection.socket.getpeername()
            return "the connection opened, but no S7 reply came; check plc.tcp_port, plc.rack and plc.slot"
        return NOT_CONNECTED

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from snap7.error import S7Error

        self._last_reply = b""
        try:
            yield
        except S7Error as error:
            raise PlcTrouble(self._trouble(error)) from None

    def _trouble(self, error: Exception) -> str:
        said = str(error)
        if getattr(error, "error_code", None) == PUT_GET_REFUSED:
            return f"the PLC refuses PUT and GET (error 8104); {PUT_GET}"
        if "TCP connection failed" in said:
            return connection_trouble(_first_cause(error))
        if not self._has_session:
            return (
                f"the PLC refused an S7 connection to rack {self.rack}, slot {self.slot}; check plc.rack "
                "and plc.slot (1 on an S7-1200 or 1500, 2 on an S7-300), and that it has a connection free"
            )
        code = self._last_reply[RETURN_CODE_AT : RETURN_CODE_AT + 1]
        plain = "switch off the block's 'Optimized block access' and download it"
        if code == NO_SUCH_OBJECT:
            return f"the PLC says that {self.place} does not exist; check plc.db, and {plain}"
        if code == OUT_OF_RANGE:
            return (
                f"the PLC says that the address lies outside {self.place}; {plain}, give it "
                f"{self.offset + 2 * MAP_WORDS} bytes, and check {self.place_keys}"
            )
        if code == FORBIDDEN:
            return f"the PLC forbids access to {self.place}; lift the block's write protection, and {PUT_GET}"
        if type(error).__name__ == "S7ConnectionError":
            return f"the PLC closed the connection; if it always does, {PUT_GET}"
        return f'the PLC said "{said:.80}"; check {self.place_keys}'


def _first_cause(error: BaseException) -> OSError:
    """The library wraps the socket's error in its own."""
    while not isinstance(error, OSError) and error.__context__:
        error = error.__context__
    return error if isinstance(error, OSError) else OSError()
