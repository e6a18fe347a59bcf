"""The station, as its one YAML file describes it: a class for each kind of machine."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AliasPath, Discriminator, Field, IPvAnyAddress, Tag, TypeAdapter, model_validator

from pillgate.config.base import UNSTATED, Location, Section
from pillgate.config.camera import LARGEST_SIDE_PX, AnyCameraSettings, CameraKind
from pillgate.config.cameras import CamerasMisfit, by_camera, is_triggered
from pillgate.config.gate import NEAREST_GATE_MM, AnyGateConfig, GateConfig, GateKind, IndexedGateConfig
from pillgate.config.limits import Limits
from pillgate.config.plc import AnyPlcConfig
from pillgate.core.control import DEFAULT_SOCKET
from pillgate.core.errors import BadInput
from pillgate.imaging.fragments import DUST_MM
from pillgate.plc.links.base import Handshake
from pillgate.plc.protocol import LONGEST_WINDOW, MOST_LANES

TopSpeed = Annotated[float, Field(ge=10, le=10_000, description="The belt's top speed, ripple included.")]
CycleTime = Annotated[
    float, Field(ge=10, le=60_000, description="With `scan: triggered`: the PLC's `CycleMs`.")
]


class BeltConfig(Section):
    lanes: int = Field(
        default=1,
        ge=1,
        le=MOST_LANES,
        description="Equal lanes, or pockets, across the view.",
    )
    lane_order: Literal["left-to-right", "right-to-left"] = Field(
        default="left-to-right", description="How the PLC's gates 0, 1, 2... lie in the picture."
    )
    lanes_from_px: int = Field(
        default=0, ge=-LARGEST_SIDE_PX, le=LARGEST_SIDE_PX, description="The column where the lanes begin."
    )
    lanes_to_px: int | None = Field(
        default=None,
        ge=8,
        le=2 * LARGEST_SIDE_PX,
        description="Where they end; otherwise with the view.",
    )
    max_speed_mm_s: TopSpeed
    cycle_ms: CycleTime = UNSTATED
    speed_tolerance: float = Field(
        default=0.01,
        ge=0.001,
        le=0.1,
        description="With `plc.counter: clock`: its at-speed band, as a share.",
    )
    max_rate_per_s: float | None = Field(
        default=None, ge=0.1, le=10_000, description="The top feed rate, for `check` to test."
    )
    min_gap_mm: float | None = Field(
        default=None,
        ge=0,
        le=1000,
        description="The least belt between tablets in a lane, for `check` to test.",
    )
    max_defects_in_a_row: int = Field(default=20, ge=2, le=1000, description="This many latch an alarm.")
    min_contrast: float | None = Field(
        default=None, ge=8, le=60, description="Grey levels that make an object; otherwise the calibration's."
    )
    dust_mm: float = Field(
        default=DUST_MM,
        ge=0.1,
        le=2,
        description="Specks under a square this wide are ignored; by a tablet, under a disc of 0.7 times it.",
    )
    shadow_mm: float = Field(default=1, ge=0.3, le=3, description="How far a tablet's shadow may reach.")


class IndexedBeltConfig(BeltConfig):
    max_speed_mm_s: TopSpeed = UNSTATED
    cycle_ms: CycleTime


class InferenceConfig(Section):
    engine: Literal["auto", "tensorrt", "torch-cuda", "openvino", "torch-cpu"] = Field(
        default="auto", description="What runs the models; `auto` takes the first of these that works here."
    )
    verifier: bool = Field(
        default=True, description="Use the recipe's stage 2; otherwise stage 1 judges alone."
    )
    threads: int = Field(default=1, ge=1, le=64, description="Cores for each stage; leave one for the rest.")
    workers: int | None = Field(
        default=None,
        ge=1,
        le=64,
        description="Processes that crop and score tablets; otherwise one for each core, up to 8.",
    )
    max_batch: int = Field(
        default=4, ge=1, le=64, description="The most tablets handed to the detector at once."
    )


class RecordsConfig(Section):
    path: Location = Field(
        default=Path("records"),
        validate_default=True,
        description="The folder for the database and pictures.",
    )
    require_batch: bool = Field(default=False, description="Pass nothing outside a batch.")
    picture_quota_mb: float = Field(
        default=5000, ge=0, le=10_000_000, description="Beyond this, the oldest pictures go."
    )
    pass_sample: int = Field(
        default=200, ge=0, le=1_000_000, description="Keep the pictures of one pass in so many; 0 for none."
    )
    min_yield_percent: float | None = Field(
        default=None, ge=0, le=100, description="A batch's report fails under this yield."
    )
    max_critical_percent: float | None = Field(
        default=None, ge=0, le=100, description="It fails if more of the tablets have a critical defect."
    )
    max_major_percent: float | None = Field(
        default=None, ge=0, le=100, description="The same, for major ones."
    )
    max_minor_percent: float | None = Field(
        default=None, ge=0, le=100, description="The same, for minor ones."
    )


class PageConfig(Section):
    enabled: bool = Field(default=True, description="Serve the operator's page, metrics and health.")
    address: IPvAnyAddress = Field(
        default=IPv4Address("127.0.0.1"), description="Where. Anyone who can reach it sees the line's screen."
    )
    port: int = Field(
        default=8460, ge=0, le=65535, description="Each station of a PC needs its own; 0 takes any."
    )
    certificate: Location | None = Field(
        default=None, description="A PEM file, for TLS. Without it, logging in needs a loopback address."
    )
    private_key: Location | None = Field(
        default=None, description="Its key, unless that is in the same file."
    )
    host_name: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9.-]{1,253}$",
        description="The name that browsers use; other names are then refused.",
    )
    idle_minutes: float = Field(
        default=10, ge=0.05, le=720, description="So long after the last touch, the console logs off."
    )


class Config(Section):
    """What both kinds of machine have. `parse_config` builds the one that `camera.scan` calls for.

    It speaks for one camera. The first camera's holds those of the others: see `per_camera`.
    """

    recipe: Location | None = Field(
        default=None, description="The recipe's folder; `run` and `check` need it."
    )
    recipes: Location | None = Field(
        default=None, description="Where `recipe use` looks; otherwise beside `recipe`."
    )
    calibration: Location = Field(description="The active calibration, which `calibrate` writes.")
    control_socket: Location = Field(default=DEFAULT_SOCKET, description="Where `status` finds the daemon.")
    technicians: str = Field(
        default="pillgate-technicians", description="The group that may change recipes and settings."
    )
    require_approval: bool = Field(
        default=False, description="Pass tablets only under a recipe that a second person has approved."
    )
    log_level: Literal["debug", "info", "warning"] = Field(
        default="info", description="`debug` logs passes too."
    )
    # A section that is left out is checked as an empty one, so that each key it lacks is named.
    camera: AnyCameraSettings = Field(default={}, validate_default=True)
    belt: BeltConfig = Field(default={}, validate_default=True)
    gate: GateConfig = Field(default={}, validate_default=True)
    plc: AnyPlcConfig = Field(default={}, validate_default=True)
    inference: InferenceConfig = InferenceConfig()
    records: RecordsConfig = Field(default={}, validate_default=True)
    page: PageConfig = PageConfig()
    limits: Limits = Limits()
    # These come from `cameras`, and are no keys of the file.
    camera_name: str = Field(default="", exclude=True)
    camera_number: int = Field(default=0, exclude=True)
    later_cameras: tuple["Config", ...] = Field(default=(), exclude=True)

    @property
    @abstractmethod
    def is_indexed(self) -> bool: ...

    @property
    def has_jets(self) -> bool:
        return self.gate.kind is GateKind.JET and not self.is_indexed

    @property
    def dust_px(self) -> float:
        return self.belt.dust_mm / self.camera.mm_per_px

    @property
    def to_gate_mm(self) -> float:
        """From where the belt leaves this camera's view."""
        return self.gate.distance_mm - (self.camera.at_mm or 0)

    @property
    def lanes_are_reversed(self) -> bool:
        """Lane 0 is on the right of the frames, as the camera gives them."""
        return (self.belt.lane_order == "right-to-left") != self.camera.mirrored

    @property
    def per_camera(self) -> tuple["Config", ...]:
        """The station as each camera sees it."""
        return self.model_copy(update={"later_cameras": ()}), *self.later_cameras

    def of_camera(self, name: str | None) -> "Config":
        """The only camera needs no name."""
        configs = {one.camera_name: one for one in self.per_camera}
        if name is None and len(configs) == 1:
            return self
        if (config := configs.get(name.lower()) if name else None) is not None:
            return config
        if not self.camera_name:
            raise BadInput("This station has one camera, with no name. Leave out --camera.")
        cause = "This station has several cameras" if name is None else f"There is no camera {name!r}"
        raise BadInput(f"{cause}. Name one with --camera: {', '.join(configs)}.")

    def changed(self, settings: Mapping[str, object]) -> "Config":
        """With these values for its dotted keys."""
        values = self.model_dump(exclude_unset=True, exclude_none=True)
        values["records"] = self.records  # its default path is relative to the file
        for key, value in settings.items():
            section, _, name = key.partition(".")
            values.setdefault(section, {})[name] = value
        own = {key: getattr(self, key) for key in ("camera_name", "camera_number", "later_cameras")}
        return _MACHINES.validate_python(values).model_copy(update=own)


class BeltMachine(Config):
    """Tablets ride a moving belt, and the PLC counts its travel."""

    gate: AnyGateConfig = Field(default={}, validate_default=True)
    # On a belt this key is required, whichever the link.
    mm_per_count: float = Field(validation_alias=AliasPath("plc", "mm_per_count"), exclude=True)

    @property
    def is_indexed(self) -> bool:
        return False

    @model_validator(mode="after")
    def _plc_places_windows(self) -> Self:
        if self.plc.handshake is Handshake.SIMPLE:
            raise ValueError(
                "With `plc.handshake: simple` the PLC triggers each picture. Set `camera.scan: triggered`"
            )
        return self

    @model_validator(mode="after")
    def _gate_is_within_the_counters_range(self) -> Self:
        if self.gate.distance_mm / self.mm_per_count > LONGEST_WINDOW:
            raise ValueError(
                f"The gate is over {LONGEST_WINDOW} counts away. "
                "Divide the counter in the PLC, and raise plc.mm_per_count"
            )
        return self


class IndexedMachine(Config):
    """Each cycle shows the camera one row of pockets, and the PLC counts cycles."""

    belt: IndexedBeltConfig = Field(default={}, validate_default=True)
    gate: IndexedGateConfig = IndexedGateConfig()

    @property
    def is_indexed(self) -> bool:
        return True

    @model_validator(mode="after")
    def _plc_counts_parts(self) -> Self:
        if "mm_per_count" in self.plc.model_fields_set:
            raise ValueError("With `scan: triggered` the PLC counts parts. Remove plc.mm_per_count")
        if self.plc.batch < self.belt.lanes:
            raise ValueError("A part's verdicts go in one request. Raise plc.batch to belt.lanes")
        return self


def _machine_of(values: dict[str, Any]) -> str:
    return "indexed" if is_triggered(values) else "belt"


_MACHINES: TypeAdapter[Config] = TypeAdapter(
    Annotated[
        Annotated[BeltMachine, Tag("belt")] | Annotated[IndexedMachine, Tag("indexed")],
        Discriminator(_machine_of),
    ]
)


def parse_config(values: dict[str, Any], folder: Path | None = None) -> Config:
    """Takes the file's sections as dictionaries. Relative paths are taken to be in `folder`."""
    return joined([parse_camera(name, own, folder) for name, own in by_camera(values).items()])


def parse_camera(name: str, values: dict[str, Any], folder: Path | None) -> Config:
    return _MACHINES.validate_python(values, context=folder).model_copy(update={"camera_name": name})


def joined(configs: Sequence[Config]) -> Config:
    """One station of these cameras. The gates are as the first has them."""
    first, *later = (
        config.model_copy(update={"camera_number": number, "gate": configs[0].gate, "later_cameras": ()})
        for number, config in enumerate(configs)
    )
    for config in (first, *later):
        _check_place(config, first)
    for config in later:
        for earlier in configs[: config.camera_number]:
            _check_apart(config, earlier)
    return first.model_copy(update={"later_cameras": tuple(later)})


def _misfit(config: Config, key: str, trouble: str) -> CamerasMisfit:
    where = ("cameras", config.camera_name, key) if config.camera_name else ("camera", key)
    return CamerasMisfit(where, f"{'.'.join(where)} {trouble}")


def _check_place(config: Config, first: Config) -> None:
    at_mm = config.camera.at_mm
    if at_mm and config is first:
        raise _misfit(config, "at_mm", "is not for the first camera, from which places count. Remove it")
    if at_mm and config.is_indexed:
        raise _misfit(config, "at_mm", "is for a belt. An indexed machine's cameras see one row of pockets")
    if config.is_indexed or config is first:
        return
    if at_mm is None:
        raise _misfit(config, "at_mm", "is missing. Measure it along the belt, from the first camera")
    if config.to_gate_mm < NEAREST_GATE_MM:
        raise _misfit(
            config,
            "at_mm",
            "is at the gate or past it. Both it and gate.distance_mm count from the first camera",
        )


def _check_apart(config: Config, other: Config) -> None:
    """One camera that is read twice would vouch for a face that nothing has seen."""
    camera, same = config.camera, f"is that of {other.camera_name} too. Each camera needs its own"
    if config.calibration.resolve() == other.calibration.resolve():
        raise _misfit(config, "calibration", same)
    if camera.path and other.camera.path and camera.path.resolve() == other.camera.path.resolve():
        raise _misfit(config, "path", same)
    if camera.kind is other.camera.kind is CameraKind.GENTL:
        for one in (other, config):
            if not one.camera.serial:
                raise _misfit(one, "serial", "is missing. `pillgate camera list` shows each camera's")
        if camera.serial == other.camera.serial:
            raise _misfit(config, "serial", same)
