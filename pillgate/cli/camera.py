"""camera list, info, plan, grab and record."""

from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pillgate.cli.output import (
    AsJson,
    CameraName,
    ConfigFile,
    chosen_cameras,
    err,
    key_values,
    out,
    print_cameras,
    print_json,
    table,
)
from pillgate.core.errors import BadInput, CheckFailed, naming_camera

if TYPE_CHECKING:
    from pillgate.acquisition.camera import Camera
    from pillgate.acquisition.drivers.gentl.plan import CameraPlan
    from pillgate.acquisition.drivers.gentl.stream import GenTLCamera
    from pillgate.acquisition.self_test import DelayLimits
    from pillgate.config.model import Config

app = typer.Typer(help="Find and try cameras.", epilog="Example: pillgate camera list", no_args_is_help=True)

NO_FRAME = "The camera answers but sends no frame. Check its trigger, or start the belt."
LOST = "Frames were lost. Check the cable and the port, or lower the rate."
REPEATED = "The line passes nothing on old pixels. Switch any test pattern off, and check the driver."
NO_DELAY = (
    "This camera cannot time its frames. For camera.max_delay_ms, add its sensor's readout time, the time of "
    "a frame's bytes on the cable, and 2 ms. Leave camera.min_delay_ms out."
)
RATE_TOLERANCE = 0.05

Producer = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The maker's .cti file; otherwise it is searched for.")
]
Serial = Annotated[str | None, typer.Option(help="Which camera, if there are several.")]
Description = Annotated[
    Path | None, typer.Option(metavar="XML", help="A GenICam description or its zip, in place of a camera.")
]
Seconds = Annotated[float, typer.Option(min=0.1, max=86_400, help="Stop after this long, or at Ctrl-C.")]


@app.command("list", epilog="Example: pillgate camera list --producer /opt/MVS/lib/64/MvProducerU3V.cti")
def list_cameras(producer: Producer = None, as_json: AsJson = False) -> None:
    """Show the GenICam cameras. With none, the status is 1 and it says why."""
    from pillgate.acquisition.drivers.gentl.discovery import IN_USE, Bus

    with closing(Bus(producer)) as bus:
        devices = bus.devices
        troubles = bus.troubles()
        producers = list(map(str, bus.producers))
    if not troubles:
        troubles = [f"The camera {device} is in use. {IN_USE}" for device in devices if device.in_use]
    if as_json:
        print_json({"cameras": list(map(asdict, devices)), "producers": producers, "troubles": troubles})
    elif devices:
        rows = (
            (one.serial, one.vendor, one.model, one.transport, Path(one.producer).name) for one in devices
        )
        out.print(table(("Serial", "Maker", "Model", "Link", "Producer"), rows))
        for trouble in troubles:
            out.print(trouble, style="yellow")
    if not devices:
        raise CheckFailed(" ".join(troubles))


@app.command(epilog="Example: pillgate camera info --serial DA1234567")
def info(
    serial: Serial = None, producer: Producer = None, description: Description = None, as_json: AsJson = False
) -> None:
    """Show every feature of a camera, with its value and what it accepts. It changes nothing."""
    from pillgate.acquisition.drivers.gentl.description import read_description
    from pillgate.acquisition.drivers.gentl.discovery import Bus
    from pillgate.acquisition.drivers.gentl.nodes import Nodes

    if description and (serial or producer):
        raise BadInput("--description stands in for the camera. Leave out --serial and --producer.")
    if description:
        nodes = read_description(description)
        features, facts = list(nodes.features()), {"camera": nodes.camera}
        title = f"{nodes.camera}, from its description. Only the camera knows what is marked ? or left blank."
    else:
        with closing(Bus(producer)) as bus:
            device, acquirer = bus.open(serial)
            features = list(Nodes(acquirer.remote_device.node_map, str(device)).features())
        facts, title = asdict(device), f"{device.vendor} {device}, through {device.producer}"
    if as_json:
        print_json({**facts, "features": list(map(asdict, features))})
        return
    out.print(title)
    for category, group in groupby(features, lambda feature: feature.category):
        out.print(f"\n{category}", style="bold")
        for one in group:
            accepts = f"({one.accepts})" if one.accepts else ""
            out.print(f"  {one.name:32} {one.access:2}  {one.value or '':14} {accepts}".rstrip())


@app.command(epilog="Example: pillgate camera plan --config station.yaml --description camera.xml")
def plan(
    config_file: ConfigFile,
    camera: CameraName = None,
    description: Description = None,
    as_json: AsJson = False,
) -> None:
    """List the feature writes that set each of this station's cameras up, or refuse as the station would.

    With --description it needs no camera. Otherwise it makes the writes, and shows what was read back.
    """
    from pillgate.config.loader import load_config

    station = load_config(config_file, is_measured=False)
    reports = {}
    # A description is of one model of camera.
    for config in [station.of_camera(camera)] if description else chosen_cameras(station, camera):
        with naming_camera(config.camera_name):
            made = _plan_of(config_file, _as_calibrated(config), description)
        facts = {"camera": made.nodes.camera, "carried_out": made.nodes.is_real}
        reports[config.camera_name] = {**facts, "writes": list(map(asdict, made.writes)), "notes": made.notes}
    print_cameras(reports, lambda name: _print_plan(reports[name]), as_json)


def _plan_of(config_file: Path, config: "Config", description: Path | None) -> "CameraPlan":
    from pillgate.acquisition.drivers.gentl.configuring import configure
    from pillgate.acquisition.drivers.gentl.description import read_description
    from pillgate.acquisition.drivers.gentl.stream import GenTLCamera
    from pillgate.config.camera import CameraKind

    settings = config.camera
    if settings.kind is not CameraKind.GENTL:
        raise BadInput(
            f"{config_file}: a {settings.kind} camera has no features to set. "
            "For a GenICam camera, remove camera.kind and camera.path."
        )
    if description:
        return configure(read_description(description), settings)
    with closing(GenTLCamera(settings.producer, settings.serial, settings)) as camera:
        return camera.plan


def _print_plan(report: dict[str, Any]) -> None:
    is_real = report["carried_out"]
    out.print(f"{report['camera']}: {len(report['writes'])} writes, in this order\n")
    headings = "Feature", "Value", "For", "Read back" if is_real else "Doubt"
    out.print(table(headings, map(_cells, report["writes"])))
    out.print()
    for note in report["notes"]:
        out.print(note, style="yellow")
    if not is_real:
        out.print("A description holds no register's value, so the camera may still refuse a write in doubt.")


def _cells(write: dict[str, Any]) -> tuple[str, ...]:
    from pillgate.acquisition.drivers.gentl.plan import OURS

    value = "(run)" if write["value"] is None else _typed(write["value"])
    outcome = write["doubt"] or ("" if write["read_back"] is None else _typed(write["read_back"]))
    key = "" if write["key"] == OURS else write["key"].removeprefix("camera.")
    return write["feature"], value, key, outcome


def _typed(value: object) -> str:
    """As it would be written in `camera.features`."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6g}" if isinstance(value, float) else str(value)


@app.command(epilog="Example: pillgate camera grab --config station.yaml --out first-light")
def grab(
    config_file: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="Use this station's cameras in turn.")
    ] = None,
    camera: CameraName = None,
    serial: Serial = None,
    producer: Producer = None,
    seconds: Seconds = 3,
    folder: Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Save pictures here.")] = None,
    pictures: Annotated[int, typer.Option(min=1, max=100, help="How many to save.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Take frames, and measure their rate, losses and delay. The status is 1 if any was lost."""
    from pillgate.config.loader import load_config

    if config_file and (serial or producer):
        raise BadInput("--config already names the camera. Leave out --serial and --producer.")
    if camera and not config_file:
        raise BadInput("--camera names one of a station's. Add --config, or use --serial.")
    configs: dict[str, Config | None] = {"": None}
    if config_file:
        station = load_config(config_file, is_measured=False)
        configs = {one.camera_name: _as_calibrated(one) for one in chosen_cameras(station, camera)}
    grabs = {}
    for name, config in configs.items():
        own_folder = folder / name if folder and len(configs) > 1 else folder
        with naming_camera(name):
            grabs[name] = _grab(_open(config, serial, producer), config, seconds, own_folder, pictures)
    print_cameras({name: one.report for name, one in grabs.items()}, lambda name: grabs[name].show(), as_json)
    for name, one in grabs.items():
        with naming_camera(name):
            one.check()


@dataclass(frozen=True)
class _Grab:
    config: "Config | None"
    report: dict[str, Any]
    is_gentl: bool  # no other kind can time its frames
    limits: "DelayLimits | None"
    host_troubles: list[str]

    def show(self) -> None:
        if not self.report["frames"]:
            return
        out.print(key_values(_rows(self.report)))
        if self.is_gentl:
            _print_delay_limits(self.limits, self.config)
        for note in self.report["notes"]:
            out.print(note, style="yellow")

    def check(self) -> None:
        if self.report["lost"] or not self.report["frames"]:
            raise CheckFailed(" ".join([LOST if self.report["lost"] else NO_FRAME, *self.host_troubles]))


def _grab(
    camera: "Camera", config: "Config | None", seconds: float, folder: Path | None, pictures: int
) -> _Grab:
    from pillgate.acquisition.camera import frames_of
    from pillgate.acquisition.drivers.gentl.stream import GenTLCamera
    from pillgate.acquisition.self_test import CameraSelfTest, save_pictures

    with closing(camera), err.status("Grabbing"):
        self_test = CameraSelfTest(camera, pictures if folder else 0)
        with suppress(KeyboardInterrupt):
            for frame in frames_of(camera, seconds):
                self_test.note(frame)
    report = {"camera": str(camera.identity), **self_test.report()}
    report["pictures"] = (
        list(map(str, save_pictures(self_test.kept, camera.identity, folder))) if folder else []
    )
    gentl = camera if isinstance(camera, GenTLCamera) else None
    limits = _delay_limits(report, gentl) if gentl else None
    report["delay_limits"] = asdict(limits) if limits else None
    report["notes"] = _notes(report, gentl, config) if gentl and config else []
    return _Grab(config, report, gentl is not None, limits, gentl.host_troubles() if gentl else [])


def _delay_limits(report: dict[str, Any], camera: "GenTLCamera") -> "DelayLimits | None":
    from pillgate.acquisition.self_test import DelayLimits

    if not (delay := report.get("delay_ms")):
        return None
    block_ms = 1000 / report["frames_per_s"] if camera.is_line_sensor else 0
    return DelayLimits.of(delay["least"], delay["median"], camera.exposure_us / 1000, block_ms)


def _print_delay_limits(limits: "DelayLimits | None", config: "Config | None") -> None:
    from pillgate.config.camera import LONGEST_DELAY_MS

    if not limits:
        out.print(f"\n{NO_DELAY}")
        return
    if limits.max_delay_ms > LONGEST_DELAY_MS:
        out.print(f"\nFrames take over {LONGEST_DELAY_MS} ms. Lower camera.height, or run the belt faster.")
        return
    section, indent = (config.camera_name, "    ") if config and config.camera_name else ("camera", "  ")
    out.print(f"\nPaste these below `{section}:`, in place of any that are there:\n")
    out.print(
        f"{indent}min_delay_ms: {limits.min_delay_ms:g}\n{indent}max_delay_ms: {limits.max_delay_ms:g}\n"
    )
    if limits.max_if_first_row_ms:
        out.print(
            "They allow for a timestamp on either end of a block. If the camera's manual says that it is "
            f"on the first row, the maximum may be {limits.max_if_first_row_ms:g}."
        )
    if not config:
        out.print("They hold only for this window and format. With --config, grab uses the station's.")


def _notes(report: dict[str, Any], camera: "GenTLCamera", config: "Config") -> list[str]:
    notes = list(camera.plan.notes)
    wanted, reached = config.camera.frame_rate_hz, report.get("frames_per_s")
    is_steady = not config.camera.trigger_source and not report["lost"]
    if wanted and reached and is_steady and abs(reached / wanted - 1) > RATE_TOLERANCE:
        notes.append(f"The camera does not keep to camera.frame_rate_hz. Set that to {reached:g}.")
    return notes


@app.command(epilog="Example: pillgate camera record --config station.yaml --out recordings/jam --seconds 5")
def record(
    config_file: ConfigFile,
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new folder.")],
    camera: CameraName = None,
    seconds: Seconds = 5,
    no_plc: Annotated[bool, typer.Option("--no-plc", help="Record no belt positions.")] = False,
    as_json: AsJson = False,
) -> None:
    """Save one camera's raw frames with their belt positions, for `camera.kind: files` to play."""
    from pillgate.acquisition.camera import frames_of
    from pillgate.acquisition.drivers.playback import record
    from pillgate.config.loader import load_config
    from pillgate.daemon.devices import following_counter, open_camera

    config = _as_calibrated(load_config(config_file).of_camera(camera))
    numbers = []
    with (
        closing(open_camera(config)) as device,
        following_counter(config, asks_plc=not no_plc) as counter,
        err.status("Recording"),
        suppress(KeyboardInterrupt),
    ):
        for entry in record(
            frames_of(device, seconds), device.identity, config.camera.controls, counter.odometer, folder
        ):
            numbers.append(entry.number)
    if not numbers:
        raise CheckFailed(NO_FRAME)
    lost = numbers[-1] - numbers[0] + 1 - len(numbers)
    if as_json:
        print_json({"frames": len(numbers), "lost": lost, "folder": str(folder)})
        return
    out.print(f"Saved {len(numbers)} frames in {folder}; {lost} were lost.")


def _open(config: "Config | None", serial: str | None, producer: Path | None) -> "Camera":
    from pillgate.acquisition.drivers.gentl.stream import GenTLCamera
    from pillgate.config.camera import LONGEST_DELAY_MS
    from pillgate.daemon.devices import open_camera

    if config is None:
        return GenTLCamera(producer, serial)
    # A delay that is too short is refused, and this is the command that measures the right one.
    unmeasured = config.camera.model_copy(update={"max_delay_ms": LONGEST_DELAY_MS})
    return open_camera(config.model_copy(update={"camera": unmeasured}))


def _as_calibrated(config: "Config") -> "Config":
    from pillgate.calibration.store import History
    from pillgate.daemon.station import with_settings

    calibration = History(config.calibration).active()
    return with_settings(config, calibration) if calibration else config


def _rows(report: dict[str, Any]) -> list[tuple[str, object]]:
    causes = ", ".join(f"{count} {cause}" for cause, count in report["losses"].items())
    delay, rate = report["delay_ms"], report["frames_per_s"]
    return [
        ("Camera", report["camera"]),
        ("Frames", f"{report['frames']}, at {rate} a second" if rate else report["frames"]),
        ("Lost", f"{report['lost']} ({causes})" if causes else report["lost"]),
        ("Repeated", f"{report['repeated']}. {REPEATED}" if report["repeated"] else 0),
        ("Timestamps", "yes" if report["timestamps"] else "none"),
        (
            "Delay",
            "{least} ms at best, {median} ms median".format(**delay) if delay else "the camera cannot tell",
        ),
        ("Level", f"{report['level']} of 255; {report['clipped']:.1%} clipped"),
        *(("Saved", path) for path in report["pictures"]),
    ]
