"""camera list, info, plan, grab and record."""

from contextlib import closing, suppress
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pillgate.cli.output import AsJson, ConfigFile, err, key_values, out, print_json, table
from pillgate.core.errors import BadInput, CheckFailed

if TYPE_CHECKING:
    from pillgate.acquisition.camera import Camera
    from pillgate.acquisition.drivers.gentl.plan import CameraPlan, Write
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
def plan(config_file: ConfigFile, description: Description = None, as_json: AsJson = False) -> None:
    """List the feature writes that set this station's camera up, or refuse as the station would.

    With --description it needs no camera. Otherwise it makes the writes, and shows what was read back.
    """
    from pillgate.acquisition.drivers.gentl.configuring import configure
    from pillgate.acquisition.drivers.gentl.description import read_description
    from pillgate.acquisition.drivers.gentl.stream import GenTLCamera
    from pillgate.config.camera import CameraKind

    settings = _as_calibrated(config_file, is_measured=False).camera
    if settings.kind is not CameraKind.GENTL:
        raise BadInput(
            f"{config_file}: a {settings.kind} camera has no features to set. "
            "For a GenICam camera, remove camera.kind and camera.path."
        )
    if description:
        made = configure(read_description(description), settings)
    else:
        with closing(GenTLCamera(settings.producer, settings.serial, settings)) as camera:
            made = camera.plan
    if as_json:
        facts = {"camera": made.nodes.camera, "carried_out": made.nodes.is_real}
        print_json({**facts, "writes": list(map(asdict, made.writes)), "notes": made.notes})
    else:
        _print_plan(made)


def _print_plan(made: "CameraPlan") -> None:
    is_real = made.nodes.is_real
    out.print(f"{made.nodes.camera}: {len(made.writes)} writes, in this order\n")
    headings = "Feature", "Value", "For", "Read back" if is_real else "Doubt"
    out.print(table(headings, map(_cells, made.writes)))
    out.print()
    for note in made.notes:
        out.print(note, style="yellow")
    if not is_real:
        out.print("A description holds no register's value, so the camera may still refuse a write in doubt.")


def _cells(write: "Write") -> tuple[str, ...]:
    from pillgate.acquisition.drivers.gentl.plan import OURS

    value = "(run)" if write.value is None else _typed(write.value)
    outcome = write.doubt or ("" if write.read_back is None else _typed(write.read_back))
    return write.feature, value, "" if write.key == OURS else write.key.removeprefix("camera."), outcome


def _typed(value: object) -> str:
    """As it would be written in `camera.features`."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6g}" if isinstance(value, float) else str(value)


@app.command(epilog="Example: pillgate camera grab --config station.yaml --out first-light")
def grab(
    config_file: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="Use this station's camera and settings.")
    ] = None,
    serial: Serial = None,
    producer: Producer = None,
    seconds: Seconds = 3,
    folder: Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Save pictures here.")] = None,
    pictures: Annotated[int, typer.Option(min=1, max=100, help="How many to save.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Take frames, and measure their rate, losses and delay. The status is 1 if any was lost."""
    from pillgate.acquisition.camera import frames_of
    from pillgate.acquisition.drivers.gentl.stream import GenTLCamera
    from pillgate.acquisition.self_test import CameraSelfTest, save_pictures

    if config_file and (serial or producer):
        raise BadInput("--config already names the camera. Leave out --serial and --producer.")
    config = _as_calibrated(config_file, is_measured=False) if config_file else None
    with closing(_open(config, serial, producer)) as camera, err.status("Grabbing"):
        self_test = CameraSelfTest(camera, pictures if folder else 0)
        with suppress(KeyboardInterrupt):
            for frame in frames_of(camera, seconds):
                self_test.note(frame)
    report = {"camera": str(camera.identity), **self_test.report()}
    report["pictures"] = (
        list(map(str, save_pictures(self_test.kept, camera.identity, folder))) if folder else []
    )
    gentl = camera if isinstance(camera, GenTLCamera) else None  # no other kind can time its frames
    limits = _delay_limits(report, gentl) if gentl else None
    report["delay_limits"] = asdict(limits) if limits else None
    report["notes"] = _notes(report, gentl, config) if gentl and config else []
    if as_json:
        print_json(report)
    elif report["frames"]:
        out.print(key_values(_rows(report)))
        if gentl:
            _print_delay_limits(limits, is_for_station=config is not None)
        for note in report["notes"]:
            out.print(note, style="yellow")
    troubles = gentl.host_troubles() if gentl else []
    if not report["frames"] and not report["lost"]:
        raise CheckFailed(" ".join([NO_FRAME, *troubles]))
    if report["lost"]:
        raise CheckFailed(" ".join([LOST, *troubles]))


def _delay_limits(report: dict[str, Any], camera: "GenTLCamera") -> "DelayLimits | None":
    from pillgate.acquisition.self_test import DelayLimits

    if not (delay := report.get("delay_ms")):
        return None
    block_ms = 1000 / report["frames_per_s"] if camera.is_line_sensor else 0
    return DelayLimits.of(delay["least"], delay["median"], camera.exposure_us / 1000, block_ms)


def _print_delay_limits(limits: "DelayLimits | None", *, is_for_station: bool) -> None:
    from pillgate.config.camera import LONGEST_DELAY_MS

    if not limits:
        out.print(f"\n{NO_DELAY}")
        return
    if limits.max_delay_ms > LONGEST_DELAY_MS:
        out.print(f"\nFrames take over {LONGEST_DELAY_MS} ms. Lower camera.height, or run the belt faster.")
        return
    out.print("\nPaste these below `camera:`, in place of any that are there:\n")
    out.print(f"  min_delay_ms: {limits.min_delay_ms:g}\n  max_delay_ms: {limits.max_delay_ms:g}\n")
    if limits.max_if_first_row_ms:
        out.print(
            "They allow for a timestamp on either end of a block. If the camera's manual says that it is "
            f"on the first row, the maximum may be {limits.max_if_first_row_ms:g}."
        )
    if not is_for_station:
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
    seconds: Seconds = 5,
    no_plc: Annotated[bool, typer.Option("--no-plc", help="Record no belt positions.")] = False,
    as_json: AsJson = False,
) -> None:
    """Save raw frames with their belt positions, for `camera.kind: files` to play."""
    from pillgate.acquisition.camera import frames_of
    from pillgate.acquisition.drivers.playback import record
    from pillgate.daemon.devices import following_belt, open_camera

    config = _as_calibrated(config_file)
    numbers = []
    with (
        closing(open_camera(config)) as camera,
        following_belt(config, asks_plc=not no_plc) as odometer,
        err.status("Recording"),
        suppress(KeyboardInterrupt),
    ):
        for entry in record(
            frames_of(camera, seconds), camera.identity, config.camera.controls, odometer, folder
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


def _as_calibrated(config_file: Path, *, is_measured: bool = True) -> "Config":
    from pillgate.calibration.store import History
    from pillgate.config.loader import load_config
    from pillgate.daemon.station import with_settings

    config = load_config(config_file, is_measured=is_measured)
    calibration = History(config.calibration).active()
    return with_settings(config, calibration) if calibration else config


def _rows(report: dict[str, Any]) -> list[tuple[str, object]]:
    causes = ", ".join(f"{count} {cause}" for cause, count in report["losses"].items())
    delay = report["delay_ms"]
    return [
        ("Camera", report["camera"]),
        ("Frames", f"{report['frames']}, at {report['frames_per_s']} a second"),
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
