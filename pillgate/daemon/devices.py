"""Opens the drivers that a configuration names."""

from pillgate.acquisition.camera import Camera
from pillgate.acquisition.shared_camera import SharedCamera
from pillgate.acquisition.strip import Strip
from pillgate.calibration.flat import Calibration
from pillgate.daemon.config import Config
from pillgate.plc.link import Link
from pillgate.plc.serial_link import SerialLink


def open_camera(config: Config) -> Camera:
    return SharedCamera(config.camera.path, config.camera.controls)


def open_strip(config: Config, calibration: Calibration) -> Strip:
    return Strip(calibration.flat_field(), config.belt.min_contrast, config.dust_px)


def open_link(config: Config) -> Link:
    return SerialLink(config.plc.port, config.plc.baud)
