"""simulate, demo, rig and steer."""

import socket
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.live import Live

from pillgate.cli.checking import lateness_rows
from pillgate.cli.output import AsJson, NoVerifier, Seed, err, key_values, out, print_json, track, train_extra
from pillgate.cli.rig_console import counts_table, operate, own_plc_table, print_logins, until_interrupted
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.scanning import Direction, Scan
from pillgate.plc.links.base import Handshake, LinkKind
from pillgate.rig.faults import Fault
from pillgate.rig.runs.steering import Action, action_named, steer_rig
from pillgate.training.options import COMPACT_STEPS

if TYPE_CHECKING:
    from pillgate.rig.cutouts import Cutout, CutoutSet
    from pillgate.rig.layout import CameraView
    from pillgate.rig.plc import Wiring
    from pillgate.rig.runs.simulation import Trial
    from pillgate.rig.runs.work_folder import WorkFolder

app = typer.Typer()

Steps = Annotated[int, typer.Option(min=20, max=1_000_000, help="Teaching steps, of four tablets each.")]

Work = Annotated[Path, typer.Option(metavar="DIR", help="Keeps the calibration, recipe and log for reuse.")]
RigFile = Annotated[
    Path | None,
    typer.Option("--rig", metavar="FILE", help="Describes your own line: cameras, lanes, gaps, gate, belt."),
]
Rate = Annotated[
    float,
    typer.Option(
        min=0.1,
        max=1200,
        metavar="PER_S",
        help="Tablets a second, unless the gaps set it. Over 150, the belt runs faster.",
    ),
]
Seconds = Annotated[float, typer.Option(min=1, max=7200, help="How long to feed.")]
Dataset = Annotated[Path, typer.Argument(help="A folder in MVTec layout.")]
DefectShare = Annotated[float, typer.Option(min=0, max=1, help="The share that is defective.")]
ScanOption = Annotated[Scan, typer.Option(help="How the camera looks at the belt.")]
ThinWindow = Annotated[bool, typer.Option("--thin-window", help="Scan lines with an area sensor.")]
BeltRuns = Annotated[Direction, typer.Option(help="Which way, in the picture.")]
LinkOption = Annotated[LinkKind, typer.Option(help="The wire to the PLC.")]
HandshakeOption = Annotated[Handshake, typer.Option(help="`simple` is for a PLC that tracks its own parts.")]
GateSensors = Annotated[bool, typer.Option("--gate-sensors", help="Fit sensors to gates and chutes.")]
TRIED_S = 10  # of an endless feed, to see that it fits the belt
DEMO_COUNTS = (160, 60, 10)


@app.command(epilog="Example: pillgate simulate mvtec/capsule --work trial --rate 30 --seconds 60")
def simulate(
    dataset: Dataset,
    work: Work,
    rig_file: RigFile = None,
    rate: Rate = 30,
    seconds: Seconds = 30,
    defect_share: DefectShare = 0.1,
    scan: ScanOption = Scan.LINE,
    thin_window: ThinWindow = False,
    belt_runs: BeltRuns = Direction.UP,
    link: LinkOption = LinkKind.SERIAL,
    handshake: HandshakeOption = Handshake.FULL,
    fault: Annotated[
        list[Fault] | None, typer.Option(help="Strikes a third of the way in; repeatable.")
    ] = None,
    gate_sensors: GateSensors = False,
    steps: Steps = COMPACT_STEPS,
    no_verifier: NoVerifier = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Teach from train/good on a simulated line, then feed test/ to the real daemon."""
    from pillgate.rig.plc import Wiring
    from pillgate.rig.runs.simulation import Trial
    from pillgate.rig.runs.work_folder import open_work_folder

    wiring = Wiring(link, gate_sensors, handshake=handshake)
    view = _view(rig_file, rate, scan, thin_window, belt_runs, wiring)
    with open_work_folder(work) as work_folder:
        trial = Trial(
            rate, seconds, defect_share, frozenset(fault or ()), seed, wiring, view, not no_verifier
        )
        _show(_run(dataset, work_folder, trial, steps, as_json), as_json)


@app.command(epilog="Example: pillgate rig mvtec/capsule --work trial --rig my-line.yaml")
def rig(
    dataset: Dataset,
    work: Work,
    rig_file: RigFile = None,
    rate: Rate = 30,
    defect_share: DefectShare = 0.1,
    scan: ScanOption = Scan.LINE,
    thin_window: ThinWindow = False,
    belt_runs: BeltRuns = Direction.UP,
    link: LinkOption = LinkKind.SERIAL,
    handshake: HandshakeOption = Handshake.FULL,
    gate_sensors: GateSensors = False,
    own_plc: Annotated[bool, typer.Option("--own-plc", help="Leave the PLC to your own program.")] = False,
    plc_port: Annotated[int, typer.Option(min=1, max=65535, help="Where it listens, on a TCP link.")] = 5020,
    io_port: Annotated[int, typer.Option(min=1, max=65535, help="Where it finds the belt's I/O.")] = 5021,
    steps: Steps = COMPACT_STEPS,
    no_verifier: NoVerifier = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Keep the simulated line and its daemon up until Ctrl-C, to operate and to develop against."""
    from pillgate.rig.plc import OwnPlc, Wiring
    from pillgate.rig.runs.live import live_line
    from pillgate.rig.runs.simulation import Trial, commission, wait_for_plc
    from pillgate.rig.runs.work_folder import open_work_folder

    wiring = Wiring(link, gate_sensors, handshake=handshake)
    view = _view(rig_file, rate, scan, thin_window, belt_runs, wiring)
    if own_plc:
        _check_own_plc(view, plc_port, io_port)
    console, status = err if as_json else out, None
    with open_work_folder(work.absolute()) as work_folder:
        if own_plc:
            wiring = replace(wiring, own_plc=OwnPlc(work_folder.own_plc_port, plc_port, io_port))
        trial = Trial(rate, TRIED_S, defect_share, frozenset(), seed, wiring, view, not no_verifier)
        cutout_set, cutouts = _equip(dataset, work_folder, trial, steps)
        with live_line(trial, cutouts, cutout_set.belt, work_folder) as line, until_interrupted():
            if own_plc:
                console.print(own_plc_table(wiring, view.line))
                console.print(f"Waiting for your PLC. The daemon's log is {work_folder.log}.")
                wait_for_plc(line.rig, line.daemon)
            err.print("Starting the daemon, and proving its gates...")
            commission(line.rig, line.daemon, cutouts, anew=own_plc)
            try:
                operate(line, work, console)
            finally:
                status = line.status() | {"page": None}
    if status:
        _show(status, as_json)


@app.command(epilog="Example: pillgate steer defects --work trial")
def steer(
    action: Annotated[
        str, typer.Argument(help=f"One of {', '.join(Action)}; or a fault, as for `simulate`.")
    ],
    work: Annotated[Path, typer.Option(metavar="DIR", help="The folder of the `pillgate rig` that is up.")],
    as_json: AsJson = False,
) -> None:
    """Change what a running `pillgate rig` feeds or suffers, and show its counts."""
    status = steer_rig(work, action_named(action))
    if as_json:
        print_json(status)
    else:
        out.print(counts_table(status))


@app.command(epilog="Example: pillgate demo")
def demo(
    work: Work = Path("pillgate-demo"),
    rig_file: RigFile = None,
    rate: Rate = 30,
    seconds: Seconds = 20,
    steps: Steps = 1000,
    seed: Seed = 0,
    stay: Annotated[bool, typer.Option("--stay", help="Keep the line up, to try its console.")] = False,
    as_json: AsJson = False,
) -> None:
    """No hardware and no data: teach on drawn tablets, run the simulated line, show the result."""
    from pillgate.rig.drawn import Design, draw_dataset
    from pillgate.rig.plc import Wiring
    from pillgate.rig.runs.simulation import Trial
    from pillgate.rig.runs.work_folder import open_work_folder

    view = _view(rig_file, rate, Scan.LINE, False, Direction.UP, Wiring())
    with open_work_folder(work) as work_folder:
        draw_dataset(work / "drawn", Design(), DEMO_COUNTS, seed, track)
        if not stay:
            trial = Trial(rate, seconds, 0.1, frozenset(), seed, Wiring(), view)
            _show(_run(work / "drawn", work_folder, trial, steps, as_json, is_demo=True), as_json)
    if stay:
        rig(work / "drawn", work, rig_file, rate=rate, steps=steps, seed=seed, as_json=as_json)
    else:
        err.print("To try the console with the line staying up, add --stay to this command.")


def _view(
    rig_file: Path | None,
    rate: float,
    scan: Scan,
    thin_window: bool,
    belt_runs: Direction,
    wiring: "Wiring",
) -> "CameraView":
    from pillgate.rig.description import line_for, load_description
    from pillgate.rig.layout import CameraView

    if thin_window and scan is not Scan.LINE:
        raise BadInput("--thin-window is for --scan line. Leave one of them out.")
    if wiring.gate_sensors and scan is Scan.TRIGGERED:
        raise BadInput("An indexed machine has no gate sensors. Leave --gate-sensors out.")
    if wiring.handshake is Handshake.SIMPLE and (
        scan is not Scan.TRIGGERED or wiring.link is LinkKind.SERIAL
    ):
        raise BadInput("--handshake simple needs --scan triggered, and a --link other than serial.")
    can_go_faster = (
        not rig_file and scan is Scan.LINE and not thin_window
    )  # an area sensor's frames are too few
    line = line_for(rate) if can_go_faster else load_description(rig_file)
    view = CameraView(scan, thin_window, belt_runs, line=line).paced(rate)
    view.check()
    return view


def _check_own_plc(view: "CameraView", plc_port: int, io_port: int) -> None:
    from pillgate.rig.links import LOOPBACK

    if view.is_indexed:
        raise BadInput("--own-plc is for a moving belt. Choose another --scan.")
    if plc_port == io_port:
        raise BadInput("--plc-port and --io-port are the same. Change one of them.")
    try:
        socket.create_server((LOOPBACK, io_port)).close()
    except OSError as error:
        raise BadInput(
            f"Port {io_port} cannot be used ({error.strerror}). Choose another --io-port."
        ) from None


def _equip(
    dataset: Path, work_folder: "WorkFolder", trial: "Trial", steps: int
) -> tuple["CutoutSet", list["Cutout"]]:
    """Gives the data set, and its tablets to feed."""
    from pillgate.rig.cutouts import CutoutSet

    cutout_set = CutoutSet(dataset, trial.view.line.tablet_mm)
    cutouts = cutout_set.for_testing(track)
    trial.placements(cutouts)  # a feed that does not fit is refused before minutes of teaching
    with train_extra():
        work_folder.equip(cutout_set, trial.view, trial.seed, steps, trial.verifier, track)
    return cutout_set, cutouts


def _run(
    dataset: Path,
    work_folder: "WorkFolder",
    trial: "Trial",
    steps: int,
    as_json: bool,
    *,
    is_demo: bool = False,
) -> dict[str, Any]:
    from pillgate.rig.runs.rejects import draw_rejects
    from pillgate.rig.runs.simulation import simulated_line

    cutout_set, cutouts = _equip(dataset, work_folder, trial, steps)
    rate_per_s = round(trial.count(cutouts) / trial.seconds, 1)
    err.print(f"Running the line for {trial.seconds:g} s at {rate_per_s:g} tablets a second...")
    with (
        Live(console=err, auto_refresh=False, transient=True, redirect_stdout=False) as live,
        simulated_line([trial], cutouts, cutout_set.belt, work_folder) as line,
    ):
        # A terminal has the address among the live counts.
        shows_live_counts = out.is_terminal and err.is_terminal
        page = None if shows_live_counts else line.daemon.page(patience_s=10)
        console = err if as_json else out
        if page:
            console.print(f"Watch it at {page}")
        if is_demo:
            print_logins(console, line.rig.control_socket, line.daemon.page(patience_s=10))
        report, fates = line.play(trial, lambda so_far: live.update(counts_table(so_far), refresh=True))
    if is_demo and (picture := draw_rejects(fates, cutouts, cutout_set.belt, trial.view, work_folder)):
        report["picture"] = str(picture)
    return report


def _show(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        out.print("At the gate, by the rig's own count:", counts_table(report), sep="\n")
        if (daemon := report.get("daemon")) and (rows := lateness_rows(daemon["timing"])):
            out.print("By the daemon's own trace:", key_values(rows), sep="\n")
    if report["unproven_passes"]:
        raise CheckFailed(
            f"{report['unproven_passes']} objects passed without proof. Report this as a fault."
        )
