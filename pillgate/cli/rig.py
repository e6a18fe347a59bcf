"""simulate and demo."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.live import Live
from rich.table import Table

from pillgate.cli.output import AsJson, NoVerifier, Seed, err, key_values, out, print_json, track, train_extra
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.scanning import Direction, Scan
from pillgate.plc.links.base import Handshake, LinkKind
from pillgate.rig.faults import Fault
from pillgate.training.options import COMPACT_STEPS

if TYPE_CHECKING:
    from pillgate.rig.runs.simulation import Trial
    from pillgate.rig.runs.work_folder import WorkFolder

app = typer.Typer()

Steps = Annotated[int, typer.Option(min=20, max=1_000_000, help="Teaching steps, of four tablets each.")]

Work = Annotated[Path, typer.Option(metavar="DIR", help="Keeps the calibration, recipe and log for reuse.")]
RigFile = Annotated[
    Path | None,
    typer.Option("--rig", metavar="FILE", help="Describes your own line: lanes, speed, gaps, gate and belt."),
]
Rate = Annotated[
    float, typer.Option(min=0.1, max=150, metavar="PER_S", help="Tablets a second, unless the gaps set it.")
]
Seconds = Annotated[float, typer.Option(min=1, max=7200, help="How long to feed.")]
DEMO_COUNTS = (160, 60, 10)


@app.command(epilog="Example: pillgate simulate mvtec/capsule --work trial --rate 30 --seconds 60")
def simulate(
    dataset: Annotated[Path, typer.Argument(help="A folder in MVTec layout.")],
    work: Work,
    rig_file: RigFile = None,
    rate: Rate = 30,
    seconds: Seconds = 30,
    defect_share: Annotated[float, typer.Option(min=0, max=1, help="The share that is defective.")] = 0.1,
    scan: Annotated[Scan, typer.Option(help="How the camera looks at the belt.")] = Scan.LINE,
    thin_window: Annotated[
        bool, typer.Option("--thin-window", help="Scan lines with an area sensor.")
    ] = False,
    belt_runs: Annotated[Direction, typer.Option(help="Which way, in the picture.")] = Direction.UP,
    link: Annotated[LinkKind, typer.Option(help="The wire to the PLC.")] = LinkKind.SERIAL,
    handshake: Annotated[
        Handshake, typer.Option(help="`simple` is for a PLC that tracks its own parts.")
    ] = Handshake.FULL,
    fault: Annotated[
        list[Fault] | None, typer.Option(help="Strikes a third of the way in; repeatable.")
    ] = None,
    gate_sensors: Annotated[
        bool, typer.Option("--gate-sensors", help="Fit sensors to gates and chutes.")
    ] = False,
    steps: Steps = COMPACT_STEPS,
    no_verifier: NoVerifier = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Teach from train/good on a simulated line, then feed test/ to the real daemon."""
    from pillgate.rig.description import load_description
    from pillgate.rig.layout import CameraView
    from pillgate.rig.plc import Wiring
    from pillgate.rig.runs.simulation import Trial
    from pillgate.rig.runs.work_folder import open_work_folder

    if thin_window and scan is not Scan.LINE:
        raise BadInput("--thin-window is for --scan line. Leave one of them out.")
    if gate_sensors and scan is Scan.TRIGGERED:
        raise BadInput("An indexed machine has no gate sensors. Leave --gate-sensors out.")
    if handshake is Handshake.SIMPLE and (scan is not Scan.TRIGGERED or link is LinkKind.SERIAL):
        raise BadInput("--handshake simple needs --scan triggered, and a --link other than serial.")
    view = CameraView(scan, thin_window, belt_runs, line=load_description(rig_file)).paced(rate)
    view.check()
    with open_work_folder(work) as work_folder:
        trial = Trial(
            rate,
            seconds,
            defect_share,
            frozenset(fault or ()),
            seed,
            Wiring(link, gate_sensors, handshake=handshake),
            view,
            not no_verifier,
        )
        _show(_run(dataset, work_folder, trial, steps, as_json), as_json)


@app.command(epilog="Example: pillgate demo")
def demo(
    work: Work = Path("pillgate-demo"),
    rate: Rate = 30,
    seconds: Seconds = 20,
    steps: Steps = 1000,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """No hardware and no data: teach on drawn tablets, run the simulated line, show the result."""
    from pillgate.rig.drawn import Design, draw_dataset
    from pillgate.rig.plc import Wiring
    from pillgate.rig.runs.simulation import Trial
    from pillgate.rig.runs.work_folder import open_work_folder

    with open_work_folder(work) as work_folder:
        draw_dataset(work / "drawn", Design(), DEMO_COUNTS, seed, track)
        trial = Trial(rate, seconds, 0.1, frozenset(), seed, Wiring())
        _show(_run(work / "drawn", work_folder, trial, steps, as_json, picture=work / "rejects.png"), as_json)


def _run(
    dataset: Path,
    work_folder: "WorkFolder",
    trial: "Trial",
    steps: int,
    as_json: bool,
    picture: Path | None = None,
) -> dict[str, Any]:
    from pillgate.rig.cutouts import CutoutSet
    from pillgate.rig.runs import simulation

    cutout_set = CutoutSet(dataset, trial.view.line.tablet_mm)
    cutouts = cutout_set.for_testing(track)
    trial.placements(cutouts)  # a feed that does not fit is refused before minutes of teaching
    with train_extra():
        work_folder.equip(cutout_set, trial.view, trial.seed, steps, trial.verifier, track)
    rate_per_s = round(trial.count(cutouts) / trial.seconds, 1)
    err.print(f"Running the line for {trial.seconds:g} s at {rate_per_s:g} tablets a second...")
    with (
        Live(console=err, auto_refresh=False, transient=True, redirect_stdout=False) as live,
        simulation.simulated_line([trial], cutouts, cutout_set.belt, work_folder) as line,
    ):
        # A terminal has the address among the live counts.
        shows_live_counts = out.is_terminal and err.is_terminal
        page = None if shows_live_counts else line.daemon.page(patience_s=10)
        if page:
            console = err if as_json else out
            console.print(f"Watch it at {page}")
        report, fates = line.play(trial, lambda so_far: live.update(_counts(so_far), refresh=True))
    if picture and simulation.draw_rejects(fates, cutouts, cutout_set.belt, work_folder, picture):
        report["picture"] = str(picture)
    return report


def _counts(report: dict[str, Any]) -> Table:
    latency = report["latency_ms"]
    rows = [
        ("Fed", f"{report['fed']}: {report['passed']} to the good bin, {report['ejected']} ejected"),
        ("Escapes", f"{report['escapes']} of {report['fed_defective']} defective"),
        ("False rejects", f"{report['false_rejects']} of {report['fed_good']} good"),
        *_losses(report),
        ("Unproven passes", report["unproven_passes"]),
        ("Late", report["late"]),
    ]
    if report["jet_duty"] is not None:
        rows.append(("Jets", f"blew {report['jet_duty']:.1%} of the time"))
    if latency["p50"] is not None:
        rows.append(
            ("Latency", "{p50:.0f} ms median, {p99:.0f} ms p99, {max:.0f} ms at most".format(**latency))
        )
    if "rate_per_s" in report:
        rows.append(("Rate", f"{report['rate_per_s']:.1f} tablets a second"))
        for fault, seconds in report["recovered_s"].items():
            rows.append(
                (f"After {fault}", "no pass followed" if seconds is None else f"passing in {seconds} s")
            )
        if "overload" in report:
            rows.append(
                (
                    "Overloaded",
                    "judged {judged_in_time} in time, of {could_score} possible".format(**report["overload"]),
                )
            )
    if report.get("page"):
        rows.append(("Watch it at", report["page"]))
    if "batch" in report:
        rows.append(("Batch", report["batch"]))
    if "picture" in report:
        rows.append(("Rejects", f"drawn with their heat maps in {report['picture']}"))
    return key_values(rows)


def _losses(report: dict[str, Any]) -> list[tuple[str, str]]:
    causes = "{judged_defective} judged defective, {neighbour} as neighbours, {late} late, {other} otherwise"
    rows = [("", causes.format(**report["good_lost"]))] if report["false_rejects"] else []
    if beyond := report["neighbours_beyond_reach"]:
        rows.append(("", f"{beyond} of those neighbours had no reject within the gate's reach"))
    return rows


def _show(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        out.print("At the gate, by the rig's own count:", _counts(report), sep="\n")
    if report["unproven_passes"]:
        raise CheckFailed(
            f"{report['unproven_passes']} objects passed without proof. Report this as a fault."
        )
