"""The `ethernet-ip` link: an array tag of a Rockwell Logix PLC, by explicit messages, through pylogix."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from pillgate.plc.links.client_process import PlcTrouble
from pillgate.plc.links.diagnosis import NOT_CONNECTED, connection_trouble
from pillgate.plc.links.registers import MAP_WORDS

INT = 0xC3  # CIP's code for the type
CONNECTION_BYTES = 504  # every Logix grants this, and the longest request fits
PATIENCE_S = 60  # the process's own limit comes first


@dataclass
class LogixClient:
    """pylogix raises nothing: a failure is a text in `Status`."""

    library: ClassVar[str] = "pylogix"
    place_keys: ClassVar[str] = "plc.tag"

    address: str
    port: int
    slot: int
    tag: str
    _plc: Any = None
    _has_session: bool = False

    @property
    def place(self) -> str:
        return f"the tag {self.tag}"

    def connect(self) -> None:
        from pylogix import PLC

        self._plc, self._has_session = PLC(self.address, self.slot, PATIENCE_S, port=self.port), False
        self._plc.ConnectionSize = CONNECTION_BYTES
        is_open, cause = self._plc.conn.connect()
        if not is_open:
            raise PlcTrouble(self._refusal(cause))
        self._has_session = True
        self._check_tag()

    def write(self, words: list[int]) -> None:
        signed = [word - 0x10000 if word & 0x8000 else word for word in words]
        self._value(self._plc.Write(f"{self.tag}[0]", signed), "set its External Access to Read/Write")

    def read(self, first: int, count: int) -> list[int]:
        cure = f"make it an INT[{MAP_WORDS}]: it may be too short"
        return [value & 0xFFFF for value in self._value(self._plc.Read(f"{self.tag}[{first}]", count), cure)]

    def drop(self) -> None:
        with suppress(AttributeError):
            self._plc.conn.Socket.close()
        self._plc = None

    def silence(self) -> str:
        if self._has_session:
            return "the PLC stopped answering; check the cable and the PLC's power"
        with suppress(AttributeError, OSError):
            self._plc.conn.Socket.getpeername()
            return "the connection opened, but no EtherNet/IP reply came; check plc.tcp_port and plc.slot"
        return NOT_CONNECTED

    def _refusal(self, cause: OSError | str) -> str:
        if isinstance(cause, OSError):
            return connection_trouble(cause)
        if cause == "Register session failed":
            return "the connection closed without an EtherNet/IP session; check plc.address and plc.tcp_port"
        return (
            f"the PLC refused a connection to slot {self.slot}; "
            "set plc.slot to the controller's (0 on a CompactLogix), and check that it has a connection free"
        )

    def _check_tag(self) -> None:
        self._value(
            self._plc.Read(f"{self.tag}[0]"),
            f"create it as a controller tag of type INT[{MAP_WORDS}], with External Access Read/Write, "
            "or correct plc.tag",
        )
        kind = self._plc.KnownTags[self.tag][0]
        if kind != INT:
            name = self._plc.CIPTypes[kind][1]
            raise PlcTrouble(
                f"{self.place} is of type {name}; make it an INT[{MAP_WORDS}], or correct plc.tag"
            )

    def _value(self, response: Any, cure: str) -> Any:
        if response.Status == "Success":
            return response.Value
        if not self._plc.conn.SocketConnected:
            raise PlcTrouble("the PLC closed the connection; if it always does, check plc.tag and plc.slot")
        raise PlcTrouble(f'the PLC answers "{response.Status}" for {self.place}; {cure}')
