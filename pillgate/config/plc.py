"""The `plc` section of the configuration: a class for each link."""

from typing import Annotated, Literal

from pydantic import Field, IPvAnyAddress, Tag

from pillgate.config.base import Location, Section, by_kind
from pillgate.plc.links.base import LinkKind, LinkTiming
from pillgate.plc.links.registers import MAP_WORDS
from pillgate.plc.protocol import MOST_VERDICTS


class PlcConfig(Section):
    """Every link accepts every key, and its own class below says which it cannot do without."""

    link: LinkKind = Field(default=LinkKind.SERIAL, description="The protocol.")
    counter: Literal["encoder", "clock"] = Field(default="encoder", description="What the PLC counts.")
    mm_per_count: float = Field(
        default=1, ge=0.002, le=2, description="Belt travel for one count of the PLC's counter."
    )
    scan_ms: float = Field(ge=0.1, le=50, description="The PLC's longest scan.")
    batch: int = Field(default=8, ge=1, le=MOST_VERDICTS, description="The most verdicts in one request.")

    port: Location | None = Field(default=None, description="The serial port, unless on `modbus-tcp`.")
    baud: int = Field(
        default=115_200, ge=9600, le=4_000_000, description="Its speed; 8 data bits, 1 stop bit."
    )
    parity: Literal["none", "even", "odd"] = Field(default="none", description="Its parity.")
    rs485_rts: bool = Field(default=False, description="Have the kernel switch an RS-485 driver by RTS.")
    address: IPvAnyAddress | None = Field(default=None, description="The PLC's IP address, on `modbus-tcp`.")
    tcp_port: int = Field(default=502, ge=1, le=65535, description="Its TCP port.")

    device_id: int = Field(default=1, ge=1, le=255, description="Modbus: the PLC's unit number.")
    register_base: int = Field(
        default=0, ge=0, le=65536 - MAP_WORDS, description="Modbus: the map's first address, from 0."
    )
    word_order: Literal["high-first", "low-first"] = Field(
        default="high-first", description="Modbus: of 32-bit values."
    )
    function_23: bool = Field(default=True, description="Modbus: false uses functions 16 and 3.")
    turnaround_ms: float = Field(
        default=2, ge=0, le=50, description="Modbus: the PLC's longest time to reply."
    )

    @property
    def timing(self) -> LinkTiming:
        return LinkTiming(
            kind=self.link,
            baud=self.baud,
            scan_s=self.scan_ms / 1000,
            batch=self.batch,
            turnaround_s=0 if self.link is LinkKind.SERIAL else self.turnaround_ms / 1000,
            function_23=self.function_23,
            has_parity=self.parity != "none",
        )


class SerialConfig(PlcConfig):
    link: Literal[LinkKind.SERIAL] = LinkKind.SERIAL
    port: Location


class ModbusRtuConfig(PlcConfig):
    link: Literal[LinkKind.MODBUS_RTU] = LinkKind.MODBUS_RTU
    port: Location


class ModbusTcpConfig(PlcConfig):
    link: Literal[LinkKind.MODBUS_TCP] = LinkKind.MODBUS_TCP
    address: IPvAnyAddress


# A new link gets a `LinkKind`, a class above, a line here, and a case in `daemon.devices.open_link`.
AnyPlcConfig = Annotated[
    Annotated[SerialConfig, Tag("serial")]
    | Annotated[ModbusRtuConfig, Tag("modbus-rtu")]
    | Annotated[ModbusTcpConfig, Tag("modbus-tcp")],
    by_kind("link", LinkKind.SERIAL),
]
