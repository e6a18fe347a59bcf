"""The `plc` section of the configuration: a class for each link, with its keys and its timing."""

import re
from abc import abstractmethod
from typing import Annotated, Any, Literal, Self

from pydantic import Field, IPvAnyAddress, Tag, field_validator, model_validator

from pillgate.config.base import Location, Section, by_kind
from pillgate.plc.links.base import Handshake, LinkKind, LinkTiming, ModbusTiming, SerialLine, TextTiming
from pillgate.plc.links.block import BlockTiming
from pillgate.plc.links.registers import MAP_WORDS, REPLY_OFFSET, REPLY_WORDS
from pillgate.plc.links.s7 import S7Timing
from pillgate.plc.protocol import MOST_VERDICTS

LONGEST_TAG = 130  # with it, the longest request still fits one message
_TAG = re.compile(r"(Program:)?[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
Turnaround = Annotated[float, Field(ge=0, le=100, description="The PLC's longest time to reply.")]


class PlcConfig(Section):
    """What every link has."""

    link: LinkKind = Field(default=LinkKind.SERIAL, description="The protocol.")
    handshake: Handshake = Field(
        default=Handshake.FULL, description="`simple` is for a PLC that tracks its own parts."
    )
    counter: Literal["encoder", "clock"] = Field(default="encoder", description="What the PLC counts.")
    mm_per_count: float = Field(
        default=1, ge=0.002, le=2, description="Belt travel for one count of the PLC's counter."
    )
    scan_ms: float = Field(ge=0.1, le=50, description="The PLC's longest scan.")
    batch: int = Field(default=8, ge=1, le=MOST_VERDICTS, description="The most verdicts in one request.")
    turnaround_ms: Turnaround = 2

    @property
    @abstractmethod
    def timing(self) -> LinkTiming: ...

    @model_validator(mode="before")
    @classmethod
    def _has_no_other_links_key(cls, given: Any) -> Any:
        others = sorted(given.keys() - cls.model_fields.keys()) if isinstance(given, dict) else []
        if others:
            keys = " and ".join(f"plc.{key}" for key in others)
            link = cls.model_fields["link"].default
            raise ValueError(f"`link: {link}` has no use for {keys}. Remove that, or correct plc.link")
        return given


class SerialOrModbusConfig(PlcConfig):
    """These three links accept each other's keys, and each one's class says which it cannot do without."""

    port: Location | None = Field(default=None, description="The serial port, unless on a network.")
    baud: int = Field(default=115_200, ge=9600, le=4_000_000, description="Its speed; 8 data bits.")
    parity: Literal["none", "even", "odd"] = Field(default="none", description="Its parity.")
    stop_bits: int = Field(default=1, ge=1, le=2, description="Its stop bits.")
    rs485_rts: bool = Field(default=False, description="Have the kernel switch an RS-485 driver by RTS.")
    boot_s: float = Field(
        default=0, ge=0, le=30, description="Keep silent this long after opening it, while a board starts."
    )
    usb_uart: bool = Field(
        default=False, description="A `ttyACM` port leads to a real UART, which keeps the baud rate."
    )
    address: IPvAnyAddress | None = Field(default=None, description="The PLC's IP address, on a network.")
    tcp_port: int = Field(default=502, ge=1, le=65535, description="Its TCP port.")
    rtu_over_tcp: bool = Field(
        default=False, description="On `modbus-tcp`: send RTU frames, for a transparent gateway."
    )

    device_id: int = Field(default=1, ge=0, le=255, description="Modbus: the PLC's unit number.")
    register_base: int = Field(
        default=0, ge=0, le=65536 - MAP_WORDS, description="Modbus: the map's first address, from 0."
    )
    reply_registers: Literal["holding", "input"] = Field(
        default="holding", description="Modbus: where the reply is read; `input` uses function 4."
    )
    reply_base: int | None = Field(
        default=None,
        ge=0,
        le=65536 - REPLY_WORDS,
        description="Modbus: the reply's first address; otherwise `register_base` + 110.",
    )
    word_order: Literal["high-first", "low-first"] = Field(
        default="high-first", description="Modbus: of 32-bit values."
    )
    function_23: bool = Field(default=True, description="Modbus: false uses functions 16 and 3.")

    @property
    def line(self) -> SerialLine | None:
        return SerialLine(self.baud, self.parity != "none", self.stop_bits)

    @model_validator(mode="after")
    def _gateway_is_on_a_network(self) -> Self:
        if self.rtu_over_tcp and self.link is not LinkKind.MODBUS_TCP:
            raise ValueError("plc.rtu_over_tcp needs `link: modbus-tcp`. Change the link, or remove that key")
        return self


class SerialConfig(SerialOrModbusConfig):
    link: Literal[LinkKind.SERIAL] = LinkKind.SERIAL
    port: Location
    turnaround_ms: Turnaround = 0  # the program itself replies, in its scan

    @property
    def timing(self) -> TextTiming:
        return TextTiming(self.scan_ms / 1000, self.batch, self.turnaround_ms / 1000, self.line)

    @model_validator(mode="after")
    def _has_registers(self) -> Self:
        if self.handshake is Handshake.SIMPLE:
            raise ValueError("The simple handshake needs a Modbus, S7 or EtherNet/IP link. Change plc.link")
        return self


class ModbusConfig(SerialOrModbusConfig):
    @property
    def timing(self) -> ModbusTiming:
        return ModbusTiming(
            self.scan_ms / 1000,
            self.batch,
            self.turnaround_ms / 1000,
            self.line,
            rtu_frames=self.link is LinkKind.MODBUS_RTU or self.rtu_over_tcp,
            function_23=self.function_23 and self.reply_registers == "holding",
        )

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if self.device_id == 0 and self.timing.rtu_frames:
            raise ValueError(
                "On RTU, unit 0 writes to every device and none replies. "
                "Set plc.device_id to the PLC's unit number"
            )
        is_shared = self.reply_base is not None and self.reply_registers == "holding"
        if is_shared and -REPLY_WORDS < (self.reply_base or 0) - self.register_base < REPLY_OFFSET:
            raise ValueError(
                f"The reply would lie among the request's {REPLY_OFFSET} registers. "
                "Move plc.reply_base, or set `reply_registers: input`"
            )
        return self


class ModbusRtuConfig(ModbusConfig):
    link: Literal[LinkKind.MODBUS_RTU] = LinkKind.MODBUS_RTU
    port: Location


class ModbusTcpConfig(ModbusConfig):
    link: Literal[LinkKind.MODBUS_TCP] = LinkKind.MODBUS_TCP
    address: IPvAnyAddress

    @property
    def line(self) -> None:
        return None


class BlockConfig(PlcConfig):
    """A link to a block of the PLC's memory, through a maker's protocol."""

    turnaround_ms: Turnaround = 10  # these PLCs serve messages in the time that their program leaves
    address: IPvAnyAddress = Field(description="The PLC's IP address.")

    @field_validator("address")
    @classmethod
    def _is_version_4(cls, address: Any) -> Any:
        if address.version != 4:
            raise ValueError("This link needs the PLC's IPv4 address")
        return address


class S7Config(BlockConfig):
    link: Literal[LinkKind.S7] = LinkKind.S7
    tcp_port: int = Field(default=102, ge=1, le=65535, description="Its TCP port.")
    rack: int = Field(default=0, ge=0, le=7, description="`s7`: the CPU's rack.")
    slot: int = Field(default=1, ge=0, le=31, description="The CPU's slot.")
    db: int = Field(ge=1, le=65535, description="`s7`: the number of the data block.")
    db_offset: int = Field(
        default=0, ge=0, le=65536 - 2 * MAP_WORDS, multiple_of=2, description="`s7`: the map's first byte."
    )

    @property
    def timing(self) -> S7Timing:
        return S7Timing(self.scan_ms / 1000, self.batch, self.turnaround_ms / 1000)


class EthernetIpConfig(BlockConfig):
    link: Literal[LinkKind.ETHERNET_IP] = LinkKind.ETHERNET_IP
    tcp_port: int = Field(default=44818, ge=1, le=65535, description="Its TCP port.")
    slot: int = Field(default=0, ge=0, le=31, description="The CPU's slot.")
    tag: str = Field(default="Pillgate", description="`ethernet-ip`: the array that holds the map.")

    @property
    def timing(self) -> BlockTiming:
        return BlockTiming(self.scan_ms / 1000, self.batch, self.turnaround_ms / 1000)

    @field_validator("tag")
    @classmethod
    def _names_an_array(cls, tag: str) -> str:
        if len(tag) > LONGEST_TAG or not _TAG.fullmatch(tag):
            raise ValueError(
                "Write the array's name with no index, such as Pillgate or Program:Line1.Pillgate"
            )
        return tag


# A new link gets a `LinkKind`, a class above, a line here, and a case in `daemon.devices.open_link`.
AnyPlcConfig = Annotated[
    Annotated[SerialConfig, Tag("serial")]
    | Annotated[ModbusRtuConfig, Tag("modbus-rtu")]
    | Annotated[ModbusTcpConfig, Tag("modbus-tcp")]
    | Annotated[S7Config, Tag("s7")]
    | Annotated[EthernetIpConfig, Tag("ethernet-ip")],
    by_kind("link", LinkKind.SERIAL),
]
