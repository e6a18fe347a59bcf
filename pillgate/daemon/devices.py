"""Opens the drivers that a configuration names."""

from pillgate.acquisition.camera import Camera
from pillgate.acquisition.shared_camera import SharedCamera
from pillgate.acquisition.strip import Strip
from pillgate.calibration.flat import Calibration
from pillgate.daemon.config import Config
from pillgate.plc.link import Link, LinkKind
from pillgate.plc.modbus_link import ModbusLink
from pillgate.plc.ports import Port, SerialPort, TcpPort
from pillgate.plc.registers import RegisterMap
from pillgate.plc.text_link import TextLink


def open_camera(config: Config) -> Camera:
    return SharedCamera(config.camera.path, config.camera.controls)


def open_strip(config: Config, calibration: Calibration) -> Strip:
    return Strip(calibration.flat_field(), config.belt.min_contrast, config.dust_px)


def open_link(config: Config) -> Link:
    plc = config.plc
    port: Port
    if plc.link is LinkKind.MODBUS_TCP:
        port = TcpPort(str(plc.address), plc.tcp_port)
    else:
        assert plc.port
        port = SerialPort(plc.port, plc.baud, plc.parity, rs485=plc.rs485_rts)
    if plc.link is LinkKind.SERIAL:
        return TextLink(port, plc.pace)
    return ModbusLink(
        port, plc.pace, RegisterMap(plc.register_base, plc.word_order == "high-first"), plc.device_id
    )
