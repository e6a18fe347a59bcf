"""The start-up checks: a configuration, a recipe and a calibration that fit each other and the devices."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from pillgate.acquisition.blobs import Lanes
from pillgate.acquisition.camera import CameraUnavailable
from pillgate.acquisition.frame_processor import open_scanner
from pillgate.calibration.store import CURE, Calibration, Key, Value, read_calibration
from pillgate.config.camera import CameraKind
from pillgate.config.cameras import OWN_KEYS, CamerasMisfit
from pillgate.config.loader import load_config
from pillgate.config.model import Config, joined
from pillgate.core.band import Band
from pillgate.core.errors import BadInput, PillgateError, naming_camera
from pillgate.core.scanning import Scan
from pillgate.daemon.budget import NO_EFFORT, Budget, Effort, check_cameras, cycle_budget
from pillgate.daemon.control.server import check_socket
from pillgate.daemon.devices import lanes_of, open_camera, open_link, scene_of
from pillgate.imaging.origin import SCALE_TOLERANCE
from pillgate.inference.recipe import Recipe, load_recipe
from pillgate.plc.links.base import Handshake
from pillgate.plc.links.ports import PortUnavailable
from pillgate.records.database import DATABASE, reading, recall

PLACING_KEYS = (
    "belt.lanes", "belt.lane_order", "belt.lanes_from_px", "belt.lanes_to_px", "belt.max_speed_mm_s",
    "gate.distance_mm", "gate.open_ms", "gate.close_ms", "plc.counter", "plc.mm_per_count", "plc.scan_ms",
    "camera.scan", "camera.thin_window", "camera.belt_runs", "camera.mm_per_px", "camera.features",
    "camera.min_delay_ms", "camera.max_delay_ms", "camera.offset_x", "camera.offset_y",
    "camera.line_rate_hz", "camera.encoder_divider", "camera.trigger_source", "camera.trigger_edge",
)  # fmt: skip
# Packets and formats change the camera's delay. Another PLC, or another program in it, has other gates.
PLACING_KEYS_IF_SET = (
    "camera.first_features", "camera.packet_size", "camera.packet_delay", "camera.pixel_format",
    "camera.encoder_a", "camera.encoder_b", "camera.at_mm",
    "plc.address", "plc.device_id", "plc.register_base", "plc.rack", "plc.slot", "plc.db", "plc.db_offset",
    "plc.tag",
)  # fmt: skip
JET_KEYS = "gate.kind", "gate.valve_ms"
TEACH_CURE = "Teach it from tablets saved by `pillgate capture`."


def _by_dotted_key(config: Config) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in config.model_dump(mode="json").items():
        if isinstance(value, dict):
            values |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            values[name] = value
    return values


def configured(config: Config) -> dict[str, Value | None]:
    """The file's own value of each key that a calibration may measure."""
    values = _by_dotted_key(config)
    return {key: values[key] for key in get_args(Key)}


def with_settings(config: Config, calibration: Calibration) -> Config:
    """The configuration, with what the calibration has measured in place of the file's values."""
    standing = calibration.standing(configured(config))
    try:
        return config.changed({key: measured.value for key, measured in standing.items()})
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise BadInput(f"{config.calibration} does not fit the configuration: {cause}. {CURE}") from None


def fitted(config: Config, calibration: Calibration) -> Config:
    """As `with_settings`, but refuses a calibration that was taken with other camera settings."""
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


@dataclass(frozen=True)
class Viewpoint:
    """One camera of a station, with its own settings, calibration and model."""

    config: Config
    calibration: Calibration
    recipe: Recipe  # the whole

    @property
    def name(self) -> str:
        return self.config.camera_name

    @property
    def number(self) -> int:
        return self.config.camera_number

    @property
    def model(self) -> Recipe:
        return self.recipe.for_camera(self.name)

    @property
    def lanes(self) -> Lanes:
        return lanes_of(self.config, self.calibration)

    @property
    def band(self) -> Band | None:
        return self.model.settings.band if self.config.inference.verifier else None

    def budget(self, effort: Effort = NO_EFFORT) -> Budget:
        geometry, frame_rows = self.model.settings.geometry, self.calibration.camera.height
        return cycle_budget(self.config, geometry.length.high, frame_rows, effort, geometry.width.typical)

    def about(self, text: str) -> str:
        """With the camera's name, if it has one."""
        return f"Camera {self.name}: {text}" if self.name else text

    def named_in_errors(self) -> AbstractContextManager[None]:
        return naming_camera(self.name)

    @property
    def facts(self) -> dict[str, Any]:
        return {"calibration.id": self.calibration.id} | _by_dotted_key(self.config)

    @property
    def placement(self) -> dict[str, Any]:
        facts, keys = self.facts, PLACING_KEYS + (JET_KEYS if self.config.has_jets else ())
        keys += tuple(key for key in PLACING_KEYS_IF_SET if facts.get(key) not in (None, []))
        keys += ("belt.speed_tolerance",) if self.config.plc.counter == "clock" else ()
        keys += ("plc.handshake",) if self.config.plc.handshake is Handshake.SIMPLE else ()
        keys += ("camera.mirrored",) if self.config.camera.mirrored else ()
        return {"camera": str(self.calibration.camera)} | {key: facts[key] for key in keys}

    def own(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        """Those that are not the whole station's, under its name."""
        short = {".".join(key): name for name, key in OWN_KEYS.items()}
        short |= {"camera": "camera", "calibration.id": "calibration_id"}
        return {f"cameras.{self.name}.{short[key]}": value for key, value in facts.items() if key in short}

    @property
    def cautions(self) -> Iterator[str]:
        taught_under = self.model.settings.calibrations
        if taught_under and self.calibration.id not in taught_under:
            cure = "Run a challenge" if self.calibration.field.evened_by == "card" else "Teach it again"
            yield f"The recipe was taught under another calibration. {cure} if the light has changed."
        camera = self.config.camera
        if keys := camera.unapplied_keys:
            yield f"A {camera.kind} camera does not take {', '.join(keys)}. Set that at its source."


@dataclass(frozen=True)
class Station:
    config: Config  # the first camera's, which holds the others
    recipe_path: Path
    recipe: Recipe
    calibrations: tuple[Calibration, ...]  # one for each camera
    config_file: Path | None = None  # for the commands that the console runs

    @cached_property
    def cameras(self) -> tuple[Viewpoint, ...]:
        pairs = zip(self.config.per_camera, self.calibrations, strict=True)
        return tuple(Viewpoint(config, calibration, self.recipe) for config, calibration in pairs)

    @property
    def calibration_id(self) -> str:
        return "+".join(calibration.id for calibration in self.calibrations)

    @cached_property
    def misfit(self) -> str | None:
        """Why the recipe does not fit the cameras, if so.

        Only a new calibration leaves a running daemon in that state, so that tablets can be captured again.
        """
        try:
            check_recipe_fits(self)
        except BadInput as error:
            return str(error)
        return None

    def budget(self, effort: Effort = NO_EFFORT) -> Budget:
        """That of the camera which has the least time to spare."""
        return min((camera.budget(effort) for camera in self.cameras), key=lambda budget: budget.spare_ms)

    def check_budgets(self, effort: Effort = NO_EFFORT) -> None:
        check_cameras({camera.name: camera.budget(effort) for camera in self.cameras})

    @cached_property
    def facts(self) -> dict[str, Any]:
        """All that the audit trail follows, by key."""
        first, *later = self.cameras
        facts = {"recipe.path": str(self.recipe_path), "recipe.id": self.recipe.id} | first.facts
        if first.name:
            facts["cameras"] = [camera.name for camera in self.cameras]
        for camera in later:
            facts |= camera.own(camera.facts)
        return facts | {"calibration.id": self.calibration_id, "version": version("pillgate")}

    @cached_property
    def placement(self) -> dict[str, Any]:
        """All that decides which gate opens, and where. A sorting test holds while it stays the same."""
        first, *later = self.cameras
        placement = first.placement
        for camera in later:
            placement |= camera.own(camera.placement)
        return placement

    @property
    def caution(self) -> str | None:
        return " ".join(camera.about(text) for camera in self.cameras for text in camera.cautions) or None


def load_station(config_file: Path, *, any_recipe: bool = False) -> Station:
    config = load_config(config_file)
    if config.recipe is None:
        raise BadInput(f"{config_file}: recipe is missing. Add it, naming a folder made by `pillgate teach`.")
    if any(one.camera.kind is CameraKind.FILES for one in config.per_camera):
        raise BadInput(
            f"{config_file}: camera.kind is files, and old pictures prove nothing of what is on the belt. "
            "Name a live camera, or judge the files with `pillgate capture` and `pillgate inspect`."
        )
    path = chosen_recipe(config) or config.recipe
    recipe = load_recipe(path)
    configs, calibrations = zip(*map(load_calibrated, config.per_camera), strict=True)
    try:
        station = Station(joined(configs), path, recipe, calibrations, config_file.absolute())
    except CamerasMisfit as error:
        raise BadInput(f"{config_file}, with what the calibrations have measured: {error}.") from None
    _check_has_models(station)
    for camera in station.cameras:
        with camera.named_in_errors():
            if camera.lanes.px_per_lane < 1:
                raise BadInput(
                    f"{config_file}: the lanes have no width. Correct belt.lanes_from_px or belt.lanes_to_px."
                )
            if not any_recipe:
                _check_model_fits(camera, path)
            open_scanner(camera.config.camera, scene_of(camera.config, camera.calibration))
    return station


def differences(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return {key: old.get(key) for key in keys}, {key: new.get(key) for key in keys}


def is_sorting_proved(station: Station) -> bool:
    return bool(_recalled(station.config, "sorting") == station.placement)


def _recalled(config: Config, key: str) -> Any:
    if not (config.records.path / DATABASE).exists():
        return None
    with reading(config.records.path) as database:
        return recall(database, key)


def chosen_recipe(config: Config) -> Path | None:
    """`recipe use` holds until the configuration itself names another."""
    last = _recalled(config, "station")
    if not last or last["recipe"] != str(config.recipe) or last["recipe.path"] == last["recipe"]:
        return None
    if not (chosen := Path(last["recipe.path"])).is_dir():
        raise BadInput(
            f"{chosen}, chosen by `recipe use`, is gone. Put it back, or name another in `recipe`."
        )
    return chosen


def check_devices(station: Station) -> Iterator[PillgateError]:
    """Yields the error of a device that is absent or busy, and so may yet come. Raises any other."""
    config = station.config
    check_socket(config.control_socket)
    try:
        open_link(config).port.close()
    except PortUnavailable as error:
        yield error
    for camera in station.cameras:
        try:
            with camera.named_in_errors(), closing(open_camera(camera.config)) as device:
                camera.calibration.check_camera(device.identity)
        except CameraUnavailable as error:
            yield error


def check_recipe_fits(station: Station) -> None:
    _check_has_models(station)
    for camera in station.cameras:
        with camera.named_in_errors():
            _check_model_fits(camera, station.recipe_path)


def _check_has_models(station: Station) -> None:
    """A recipe that needs more cameras than there are would pass tablets with a face unseen."""
    taught = station.recipe.camera_names
    names = [camera.name for camera in station.cameras] if len(station.cameras) > 1 else []
    if sorted(taught) != sorted(names):
        ours, theirs = (f"the cameras {', '.join(one)}" if one else "one camera" for one in (names, taught))
        raise BadInput(f"{station.recipe_path} is for {theirs}, but the station has {ours}. {TEACH_CURE}")


def _check_model_fits(camera: Viewpoint, path: Path) -> None:
    config, identity, settings = camera.config, camera.calibration.camera, camera.model.settings
    if settings.mm_per_px is None:
        raise BadInput(f"{path} was taught from photographs of unknown scale. {TEACH_CURE}")
    if abs(settings.mm_per_px / config.camera.mm_per_px - 1) > SCALE_TOLERANCE:
        raise BadInput(
            f"{path} was taught at {settings.mm_per_px} mm a pixel, "
            f"but the camera has {config.camera.mm_per_px}. {TEACH_CURE}"
        )
    if settings.sees not in (None, config.camera.sees):
        raise BadInput(
            f"{path} was taught with `sees: {settings.sees}`, but the camera has "
            f"`sees: {config.camera.sees}`. {TEACH_CURE}"
        )
    if (tuning := camera.model.tuning) and tuning.settings.needs_verifier and not config.inference.verifier:
        raise BadInput(
            f"{path} catches some tablets that were marked as defective only with its "
            "verifier. Set inference.verifier, or tune it again with --no-verifier."
        )
    if settings.geometry.colour != identity.pixel_format.is_colour:
        kind = "colour" if settings.geometry.colour else "grey"
        raise BadInput(f"{path} is for {kind} pictures, but the camera is {identity}. {TEACH_CURE}")
    if config.camera.scan is not Scan.LINE and settings.geometry.length.high >= identity.height:
        raise BadInput(f"The tablets of {path} are longer than a frame is high. Raise camera.height.")
    if settings.geometry.width.typical >= camera.lanes.px_per_lane:
        raise BadInput(f"The tablets of {path} are wider than a lane. Correct belt.lanes.")
