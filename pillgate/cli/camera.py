"""camera list, info, grab and record."""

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
    from pillgate.config.model import Config

app = typer.Typer(help="Find and try cameras.", epilog="Example: pillgate camera list", no_args_is_help=True)

NO_FRAME = "The camera answers but sends no frame. Check its trigger, or start the belt."
REPEATED = "The line passes nothing on old pixels. Switch any test pattern off, and check the driver."

Producer = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The maker's .cti file; otherwise it is searched for.")
]
Serial = Annotated[str | None, typer.Option(help="Which camera, if there are several.")]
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
def info(serial: Serial = None, producer: Producer = None, as_json: AsJson = False) -> None:
    """Show every feature of a camera, with its value and what it accepts. It changes nothing."""
    from pillgate.acquisition.drivers.gentl.discovery import Bus
    from pillgate.acquisition.drivers.gentl.nodes import Nodes

    with closing(Bus(producer)) as bus:
        device, acquirer = bus.open(serial)
        features = list(Nodes(acquirer.remote_device.node_map, str(device)).features())
    if as_json:
        print_json({**asdict(device), "features": list(map(asdict, features))})
        return
    out.print(f"{device.vendor} {device}, through {device.producer}")
    for category, group in groupby(features, lambda feature: feature.category):
        out.print(f"\n{category}", style="bold")
        for one in group:
            accepts = f"({one.accepts})" if one.accepts else ""
            out.print(f"  {one.name:32} {one.access}  {one.value or '':14} {accepts}".rstrip())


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
    from pillgate.acquisition.self_test import CameraSelfTest, save_pictures

    with closing(_open(config_file, serial, producer)) as camera, err.status("Grabbing"):
        self_test = CameraSelfTest(camera, pictures if folder else 0)
        with suppress(KeyboardInterrupt):
            for frame in frames_of(camera, seconds):
                self_test.note(frame)
    report = {"camera": str(camera.identity), **self_test.report()}
    report["pictures"] = (
        list(map(str, save_pictures(self_test.kept, camera.identity, folder))) if folder else []
    )
    if as_json:
        print_json(report)
    elif report["frames"]:
        out.print(key_values(_rows(report)))
    if not report["frames"] and not report["lost"]:
        raise CheckFailed(NO_FRAME)
    if report["lost"]:
        raise CheckFailed(
            "Frames were lost. Check the cable, the USB port and usbfs_memory_mb, or lower the rate."
        )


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


def _open(config_file: Path | None, serial: str | None, producer: Path | None) -> "Camera":
    from pillgate.acquisition.drivers.gentl.stream import GenTLCamera
    from pillgate.daemon.devices import open_camera

    if config_file is None:
        return GenTLCamera(producer, serial)
    if serial or producer:
        raise BadInput("--config already names the camera. Leave out --serial and --producer.")
    return open_camera(_as_calibrated(config_file, is_measured=False))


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
