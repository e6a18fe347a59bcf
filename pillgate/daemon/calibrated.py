"""A configuration with its calibration's measured settings in place of its own."""

from typing import get_args

from pydantic import ValidationError

from pillgate.calibration.stored import CURE, Calibration, Key, Value, read_calibration
from pillgate.core.errors import BadInput
from pillgate.daemon.config import Config


def configured(config: Config) -> dict[str, Value | None]:
    """Its own value of each key that a calibration may measure."""
    values = config.model_dump(mode="json")
    return {key: values[key.partition(".")[0]][key.partition(".")[2]] for key in get_args(Key)}


def with_settings(config: Config, calibration: Calibration) -> Config:
    values = config.model_dump(exclude_unset=True, exclude_none=True)
    values["records"] = config.records  # its default path is relative to the file
    for key, measured in calibration.standing(configured(config)).items():
        section, _, name = key.partition(".")
        values.setdefault(section, {})[name] = measured.value
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise BadInput(f"{config.calibration} does not fit the configuration: {cause}. {CURE}") from None


def fitted(config: Config, calibration: Calibration) -> Config:
    config = with_settings(config, calibration)
    if calibration.controls != config.camera.controls:
        raise BadInput(
            f"{config.calibration} was taken at {calibration.controls}, "
            f"but the camera is set to {config.camera.controls}. {CURE}"
        )
    if not calibration.fits(config.camera):
        raise BadInput(f"{config.calibration} was taken for another kind of sensor. {CURE}")
    return config


def load_calibrated(config: Config) -> tuple[Config, Calibration]:
    calibration = read_calibration(config.calibration)
    return fitted(config, calibration), calibration
