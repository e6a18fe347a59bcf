"""Opens the drivers that a configuration names."""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

from pillgate.acquisition.camera import Camera
from pillgate.acquisition.drivers.gentl.stream import GenTLCamera
from pillgate.acquisition.drivers.playback import Playback
from pillgate.acquisition.drivers.shared_memory import SharedCamera
from pillgate.acquisition.frame_processor import FrameProcessor, Scene
from pillgate.calibration.store import Calibration
from pillgate.config.camera import CameraKind
from pillgate.config.model import Config
from pillgate.core.position import Odometer
from pillgate.plc.commissioning import Conversation, CounterLog
from pillgate.plc.links.base import Link, LinkKind
from pillgate.plc.links.modbus import ModbusLink
from pillgate.plc.links.ports import Port, SerialPort, TcpPort
from pillgate.plc.links.registers import RegisterMap
from pillgate.plc.links.serial import TextLink


def open_camera(config: Config) -> Camera:
    camera = config.camera
    if camera.kind is CameraKind.GENTL:
        return GenTLCamera(camera.producer, camera.serial, camera)
    if camera.kind is CameraKind.FILES:
        return Playback(camera, config.belt.max_speed_mm_s)
    assert camera.path
    return SharedCamera(camera.path, camera.controls)


def open_processor(config: Config, calibration: Calibration, odometer: Odometer) -> FrameProcessor:
    return FrameProcessor(config.camera, scene_of(config, calibration), config.belt.max_speed_mm_s, odometer)


def scene_of(config: Config, calibration: Calibration) -> Scene:
    min_contrast = config.belt.min_contrast or calibration.field.min_contrast
    return Scene(calibration.camera, calibration.flat_field(), min_contrast, config.dust_px)


@contextmanager
def following_belt(config: Config, *, asks_plc: bool) -> Iterator[Odometer]:
    with following_counter(config) if asks_plc else nullcontext(CounterLog()) as log:
        yield log.odometer


@contextmanager
def following_counter(config: Config) -> Iterator[CounterLog]:
    """Reads the counter in the daemon's place. There is no heartbeat, so every gate stays shut."""
    log, stop = CounterLog(), threading.Event()
    if config.is_indexed or config.camera.kind is CameraKind.FILES:
        yield log
        return
    link = open_link(config)
    with closing(link.port), ThreadPoolExecutor(max_workers=1) as reader:
        talk = Conversation(link, config.plc.mm_per_count, log)
        talk.first_answer()
        reading = reader.submit(lambda: any(stop.is_set() for _ in talk.answers(math.inf)))
        try:
            yield log
        finally:
            stop.set()
        reading.result()


def open_link(config: Config, *, waits: bool = False) -> Link:
    plc = config.plc
    port: Port
    if plc.link is LinkKind.MODBUS_TCP:
        port = TcpPort(str(plc.address), plc.tcp_port)
    else:
        assert plc.port
        port = SerialPort(plc.port, plc.baud, plc.parity, rs485=plc.rs485_rts, waits=waits)
    if plc.link is LinkKind.SERIAL:
        return TextLink(port, plc.pace)
    return ModbusLink(
        port, plc.pace, RegisterMap(plc.register_base, plc.word_order == "high-first"), plc.device_id
    )
