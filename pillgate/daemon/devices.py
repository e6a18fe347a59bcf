"""The one place that opens a camera driver or a PLC link, by the class of its configuration.

A driver is an `acquisition.camera.Camera`, and a link is a `plc.links.base.Link`. Add a class to its
union in `config/`, and mypy asks for its case here.
"""

import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import assert_never

from pillgate.acquisition.blobs import Lanes
from pillgate.acquisition.camera import Camera
from pillgate.acquisition.drivers.gentl.stream import GenTLCamera
from pillgate.acquisition.drivers.playback import Playback
from pillgate.acquisition.drivers.shared_memory import SharedCamera
from pillgate.acquisition.frame_processor import FrameProcessor
from pillgate.acquisition.scene import Scene
from pillgate.calibration.store import Calibration
from pillgate.config.camera import GenTLSettings, PlaybackSettings, SharedMemorySettings
from pillgate.config.model import Config, IndexedMachine
from pillgate.config.plc import (
    AnyPlcConfig,
    EthernetIpConfig,
    ModbusRtuConfig,
    ModbusTcpConfig,
    S7Config,
    SerialConfig,
)
from pillgate.core.clock import now
from pillgate.core.position import Odometer
from pillgate.core.time import HostTime
from pillgate.plc.commissioning import Conversation, CounterLog
from pillgate.plc.links.base import Handshake, Link
from pillgate.plc.links.block import BlockLink
from pillgate.plc.links.client_process import BlockClient, ClientPort, require_extra
from pillgate.plc.links.ethernet_ip import LogixClient
from pillgate.plc.links.modbus import ModbusLink
from pillgate.plc.links.ports import Port, SerialPort, TcpPort
from pillgate.plc.links.registers import RegisterMap
from pillgate.plc.links.s7 import S7Client
from pillgate.plc.links.serial import TextLink
from pillgate.plc.links.simple import SimpleCodec


def open_camera(config: Config) -> Camera:
    match settings := config.camera:
        case GenTLSettings():
            return GenTLCamera(settings.producer, settings.serial, settings)
        case SharedMemorySettings():
            return SharedCamera(settings.path, settings.controls)
        case PlaybackSettings():
            return Playback(settings, config.belt.max_speed_mm_s)
        case _:
            assert_never(settings)


def open_link(config: Config, *, waits: bool = False) -> Link:
    """With `waits`, a serial port that is not there yet is no error: the link keeps trying it."""
    match plc := config.plc:
        case SerialConfig() | ModbusRtuConfig():
            return link_over(_serial_port(plc, waits), plc)
        case ModbusTcpConfig():
            return link_over(TcpPort(str(plc.address), plc.tcp_port), plc)
        case S7Config() | EthernetIpConfig():
            client = _client(plc)
            require_extra(client.library, plc.link)
            return link_over(ClientPort(client, plc.timing.limit_s), plc)
        case _:
            assert_never(plc)


def link_over(port: Port, plc: AnyPlcConfig, clock: Callable[[], HostTime] = now) -> Link:
    simple = SimpleCodec() if plc.handshake is Handshake.SIMPLE else None
    match plc:
        case SerialConfig():
            return TextLink(port, plc.timing, clock)
        case ModbusRtuConfig() | ModbusTcpConfig():
            return ModbusLink(port, plc.timing, _register_map(plc), plc.device_id, clock, simple)
        case S7Config() | EthernetIpConfig():
            return BlockLink(port, _client(plc), plc.timing, simple or RegisterMap(), clock)
        case _:
            assert_never(plc)


def _serial_port(plc: SerialConfig | ModbusRtuConfig, waits: bool) -> SerialPort:
    return SerialPort(
        plc.port,
        plc.baud,
        plc.parity,
        stop_bits=plc.stop_bits,
        rs485=plc.rs485_rts,
        boot_s=plc.boot_s,
        usb_uart=plc.usb_uart,
        waits=waits,
    )


def _register_map(plc: ModbusRtuConfig | ModbusTcpConfig) -> RegisterMap:
    return RegisterMap(
        plc.register_base, plc.word_order == "high-first", plc.reply_base, plc.reply_registers == "input"
    )


def _client(plc: S7Config | EthernetIpConfig) -> BlockClient:
    if isinstance(plc, S7Config):
        return S7Client(str(plc.address), plc.tcp_port, plc.rack, plc.slot, plc.db, plc.db_offset)
    return LogixClient(str(plc.address), plc.tcp_port, plc.slot, plc.tag)


def open_processor(config: Config, calibration: Calibration, odometer: Odometer) -> FrameProcessor:
    return FrameProcessor(config.camera, scene_of(config, calibration), config.belt.max_speed_mm_s, odometer)


def lanes_of(config: Config, calibration: Calibration) -> Lanes:
    belt = config.belt
    right = belt.lanes_to_px or calibration.camera.width
    return Lanes(belt.lanes, belt.lanes_from_px, right, config.lanes_are_reversed)


def scene_of(config: Config, calibration: Calibration) -> Scene:
    belt = config.belt
    return Scene(
        calibration.camera,
        calibration.flat_field(),
        belt.min_contrast or calibration.field.min_contrast,
        config.dust_px,
        config.camera.mm_per_px,
        belt.shadow_mm,
        (belt.lanes_from_px, belt.lanes_to_px),
    )


@contextmanager
def following_counter(config: Config, *, asks_plc: bool = True) -> Iterator[CounterLog]:
    """Reads the counter in the daemon's place. There is no heartbeat, so every gate stays shut."""
    log = CounterLog()
    stop = threading.Event()
    if not asks_plc or isinstance(config, IndexedMachine) or isinstance(config.camera, PlaybackSettings):
        yield log
        return
    link = open_link(config)
    with closing(link.port), ThreadPoolExecutor(max_workers=1) as reader:
        talk = Conversation(link, config.plc.mm_per_count, log)
        talk.first_answer()
        reading = reader.submit(_poll_until, stop, talk)
        try:
            yield log
        finally:
            stop.set()
        reading.result()


def _poll_until(stop: threading.Event, talk: Conversation) -> None:
    for _ in talk.answers(math.inf):
        if stop.is_set():
            return
