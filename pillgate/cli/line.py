"""The daemon itself: run, status, capture and service install."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from pillgate.cli.checking import lateness_rows
from pillgate.cli.output import (
    AsJson,
    ConfigFile,
    DaemonConfig,
    ask_daemon,
    err,
    key_values,
    out,
    print_alarms,
    print_json,
)
from pillgate.core.control import is_passing
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.scanning import Scan

app = typer.Typer()
service = typer.Typer(
    help="Run pillgate under systemd.", epilog="Example: pillgate service install", no_args_is_help=True
)


@app.command(epilog="Example: pillgate run --config station.yaml")
def run(config_file: ConfigFile) -> None:
    """Run the daemon until SIGTERM or Ctrl-C."""
    signals: list[int] = []  # caught before the slow imports, so that a stop is clean at any moment
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.append(number))
    from pillgate.daemon.main import run

    run(config_file, signals)


@app.command(epilog="Example: pillgate status --config station.yaml")
def status(config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Show the running daemon's counts and alarms. The status is 1 unless it is passing tablets."""
    report = ask_daemon(config_file, "status")
    if as_json:
        print_json(report)
    else:
        out.print(key_values(_status_rows(report)))
        print_alarms(report["alarms"])
        for one in report["warnings"]:
            out.print(f"Warning, {one['warning']}: {one['advice']}", style="yellow")
    raise typer.Exit(0 if is_passing(report) else CheckFailed.exit_status)


def _camera_rows(camera: dict[str, Any]) -> list[tuple[str, object]]:
    drifts = [
        f"{kind} {one['drift']:+.0%}" for kind, one in camera["drift"].items() if one["drift"] is not None
    ]
    rows: list[tuple[str, object]] = [
        ("Drift", ", ".join(drifts) or "not known yet"),
        ("Lost frames", ", ".join(f"{count} {cause}" for cause, count in camera["lost_frames"].items()) or 0),
    ]
    if not camera["name"]:
        return rows
    state = f"{'LOST; ' if camera['is_lost'] else ''}sees the {camera['sees']}"
    return [(f"Camera {camera['name']}", state), *((f"  {label.lower()}", value) for label, value in rows)]


def _status_rows(report: dict[str, Any]) -> list[tuple[str, object]]:
    tablets, plc = report["tablets"], report["plc"]
    state = [report["state"], report["held"], f"up {report['uptime_s']:.0f} s"]
    if report["scan"] == Scan.TRIGGERED:
        machine = (
            "Parts",
            "{unseen_parts} went by unseen; {empty_pockets} pockets were empty".format(**tablets),
        )
    else:
        machine = "Belt", f"{report['belt_speed_mm_s']} mm/s; {tablets['unseen_mm']} mm went by unseen"
    return [
        ("State", ", ".join(filter(None, state))),
        ("Batch", report["batch"] or "none"),
        ("Page", report["page"] or "none"),
        (
            "Recipe",
            f"{report['recipe_name']} ({report['recipe']}) on {report['engine'] or 'no engine yet'}, "
            f"{' and '.join(map(str, report['ms_per_crop']))} ms each",
        ),
        machine,
        *(row for camera in report["cameras"] for row in _camera_rows(camera)),
        ("Lost pictures", report["pictures_lost"]),
        ("Seen", tablets["seen"]),
        ("Passed", tablets["passed"]),
        ("Rejected", sum(tablets["rejected"].values())),
        *((f"  {reason}", count) for reason, count in tablets["rejected"].items()),
        *lateness_rows(report["timing"]),
        ("To stage 2", tablets["doubtful"]),
        ("Unconfirmed", tablets["unconfirmed"]),
        ("On their way", tablets["in_flight"]),
        ("By the PLC", "{opened} passes used, {dropped} dropped; {sensed} objects sensed".format(**plc)),
        ("Link errors", f"{plc['errors']}. The last: {plc['last_error']}" if plc["errors"] else 0),
    ]


@app.command(epilog="Example: pillgate capture --config station.yaml --out captured/aspirin --count 300")
def capture(
    config_file: ConfigFile,
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new folder, or one to add to.")],
    count: Annotated[int, typer.Option(min=1, max=100_000, help="So many tablets from each camera.")] = 300,
    seconds: Annotated[float, typer.Option(min=0.1, help="Stop after this long, or at Ctrl-C.")] = 600,
    as_json: AsJson = False,
) -> None:
    """Save tablets from the line, to teach from. All are ejected meanwhile, even if the daemon runs.

    Each of several cameras gets a subfolder.
    """
    from pillgate.config.loader import load_config
    from pillgate.daemon.clients import capture_tablets

    saved = {"": 0}
    with err.status("Capturing") as progress, suppress(KeyboardInterrupt):
        for saved in capture_tablets(load_config(config_file), folder, count, seconds):
            progress.update(f"Captured {_by_camera(saved)} of {count}")
    if blind := [name for name, tablets in saved.items() if not tablets]:
        which = f" {' or '.join(blind)}" if any(saved.values()) else ""
        raise CheckFailed(
            f"No tablet went by{which}. Feed good tablets while this runs, or lower belt.min_contrast."
        )
    if as_json:
        cameras = [
            {"name": name, "captured": tablets, "folder": str(folder / name)}
            for name, tablets in saved.items()
        ]
        report = {"captured": min(saved.values()), "folder": str(folder)}
        print_json(report | ({"cameras": cameras} if len(cameras) > 1 else {}))
        return
    out.print(f"Saved {_by_camera(saved)} tablets. Next: pillgate teach {folder} --out RECIPE")


def _by_camera(counts: dict[str, int]) -> str:
    return " and ".join(f"{count} ({name})" if name else str(count) for name, count in counts.items())


@service.command(epilog="Example: pillgate service install --root /tmp/trial")
def install(
    root: Annotated[Path, typer.Option(metavar="DIR", help="Install under this folder, to try it.")] = Path(
        "/"
    ),
    station: Annotated[
        str, typer.Option(metavar="NAME", help="For each of several stations on one PC.")
    ] = "station",
    as_json: AsJson = False,
) -> None:
    """Put the units, udev rules, users and a first configuration in place. It keeps a configuration."""
    from pillgate.daemon.installing import hidden_part, install, unit_of

    if root == Path("/") and (hidden := hidden_part()):
        raise BadInput(
            f"The service could not see {hidden}. Install pillgate in /opt, with the system's Python."
        )
    written = install(root, station)
    steps = [
        "systemd-sysusers && systemd-tmpfiles --create pillgate.conf",
        "udevadm control --reload && udevadm trigger",
        f"systemctl daemon-reload && systemctl enable {unit_of(station)}",
    ]
    if as_json:
        print_json({"written": [str(path) for path in written if written[path]], "next": steps})
        return
    out.print(key_values(("Wrote" if is_new else "Kept", path) for path, is_new in written.items()))
    out.print(
        "\nNext, as root:",
        *(f"  {step}" for step in steps),
        "Then set the line up, and start the service.",
        sep="\n",
    )
