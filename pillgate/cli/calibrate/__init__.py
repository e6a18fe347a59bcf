"""The `calibrate` commands: each step, check, history, rollback and target. `guided` runs the steps."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from pillgate.calibration.guide import Step
from pillgate.cli.output import (
    DEFAULT_CONFIG,
    AsJson,
    CameraName,
    DaemonConfig,
    chosen_cameras,
    out,
    print_cameras,
    print_json,
    table,
)
from pillgate.core.errors import BadInput
from pillgate.core.scanning import Direction, Scan
from pillgate.rig.faults import Trouble

PRACTICE = Path("pillgate-practice")
ALL_STEPS = [step for step in Step if step is not Step.BELT]
TROUBLES = ", ".join(Trouble)
ABOUT = {
    Step.LIGHT: "Set exposure, gain and balance on a white card. The flat step follows.",
    Step.FOCUS: "Focus on the printed target, with a live meter.",
    Step.FLAT: "Even the light out by a white card, and learn the belt.",
    Step.BELT: "With no card: even the light out by the moving, empty belt.",
    Step.GEOMETRY: "Measure scale and direction, with the printed target.",
    Step.LANES: "Find the lanes' edges, from test tablets.",
    Step.GATE: "Measure the distance to the gate, with test tablets.",
    Step.PLACE: "Measure how far each later camera is from the first, with test tablets.",
}

app = typer.Typer(
    epilog="Example: pillgate calibrate --config station.yaml, or to practise, pillgate calibrate --rig"
)

OnRig = Annotated[bool, typer.Option("--rig", help="Practise on the simulated line.")]
Work = Annotated[Path, typer.Option(metavar="DIR", help="With --rig: keeps the calibrations.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the history and the audit trail.")]


def _config_file(config_file: Path | None, rig: bool, work: Path) -> Path:
    if rig and config_file:
        raise BadInput("--rig has a configuration of its own. Leave one of --rig and --config out.")
    if rig:
        from pillgate.rig.runs.practice import config_in

        return config_in(work)
    if not config_file and not DEFAULT_CONFIG.exists():
        raise BadInput("Name the station's file with --config, or practise with --rig.")
    return config_file or DEFAULT_CONFIG


def _command(name: str, steps: Collection[Step], *, only_checks: bool = False) -> Callable[..., None]:
    """The guided run, each step alone and `check` all take the same options."""

    def command(
        context: typer.Context,
        config_file: DaemonConfig = None,
        camera: CameraName = None,
        skip: Annotated[
            list[Step] | None,
            typer.Option(metavar="STEP", help="Leave it out; repeatable.", hidden=len(steps) == 1),
        ] = None,
        reason: Reason = None,
        yes: Annotated[
            bool, typer.Option("--yes", help="No prompts: wait until each thing is seen.")
        ] = False,
        patience: Annotated[
            float, typer.Option(min=0, max=3600, metavar="SECONDS", help="With --yes: how long to wait.")
        ] = 30,
        dry_run: Annotated[
            bool, typer.Option("--dry-run", help="Measure, and save nothing.", hidden=only_checks)
        ] = False,
        rig: OnRig = False,
        rig_file: Annotated[
            Path | None, typer.Option(metavar="FILE", help="With --rig: describes the line and its cameras.")
        ] = None,
        trouble: Annotated[
            list[Trouble] | None, typer.Option(metavar="NAME", help=f"With --rig; repeatable: {TROUBLES}.")
        ] = None,
        scan: Annotated[Scan, typer.Option(help="With --rig: how its camera looks.")] = Scan.LINE,
        belt_runs: Annotated[Direction, typer.Option(help="With --rig: which way.")] = Direction.UP,
        work: Work = PRACTICE,
        as_json: AsJson = False,
    ) -> None:
        given = {
            key
            for key in context.params
            if getattr(context.get_parameter_source(key), "name", "") != "DEFAULT"
        }
        if context.invoked_subcommand:
            if given:
                raise BadInput(f"Put the options after `{context.invoked_subcommand}`.")
            return
        stray = sorted(given & {"rig_file", "trouble", "scan", "belt_runs", "work"})
        if stray and not rig:
            raise BadInput(f"--{stray[0].replace('_', '-')} is for practice. Add --rig, or leave it out.")
        skipped = skip or []
        wanted = [step for step in steps if step not in skipped]
        if not wanted:
            raise BadInput("--skip leaves nothing to do. Leave it out.")
        if Step.LIGHT in wanted and Step.FLAT in skipped and not dry_run:
            raise BadInput("Other light needs another flat field. Skip light too, or do not skip flat.")

        from pillgate.cli.calibrate.guided import CalibrationRequest, run
        from pillgate.rig.description import load_description
        from pillgate.rig.layout import CameraView
        from pillgate.rig.runs.practice import practice_rig

        path = _config_file(config_file, rig, work)
        request = CalibrationRequest(
            config_file=path,
            steps=wanted,
            reason=reason or name,
            prompts=not yes and not as_json,
            patience_s=patience,
            as_json=as_json,
            only_checks=only_checks,
            saves=not dry_run,
            camera=camera,
        )
        view = CameraView(scan, belt_runs=belt_runs, line=load_description(rig_file))
        if rig_file:
            view.check()
        with practice_rig(path, view, frozenset(trouble or ())) if rig else nullcontext() as hands:
            run(request, hands)

    return command


app.callback(
    invoke_without_command=True, help="Set up each camera's light, focus and geometry, step by step."
)(_command("calibrate", ALL_STEPS))
for _step, _about in ABOUT.items():
    app.command(
        _step.value, help=_about, epilog=f"Example: pillgate calibrate {_step} --config station.yaml"
    )(_command(f"calibrate {_step}", [_step]))
app.command(
    "check",
    help="See whether the calibration still holds. It changes nothing.",
    epilog="Example: pillgate calibrate check --config station.yaml --skip geometry",
)(_command("calibrate check", [Step.FLAT, Step.GEOMETRY], only_checks=True))


def _calibrated_config_file(config_file: Path | None, rig: bool, work: Path) -> Path:
    path = _config_file(config_file, rig, work)
    if rig and not path.exists():
        raise BadInput(f"{work} holds no calibration yet. Run `pillgate calibrate --rig`.")
    return path


@app.command(epilog="Example: pillgate calibrate history --config station.yaml")
def history(
    config_file: DaemonConfig = None,
    camera: CameraName = None,
    rig: OnRig = False,
    work: Work = PRACTICE,
    as_json: AsJson = False,
) -> None:
    """List each camera's calibrations."""
    from pillgate.calibration.store import History
    from pillgate.config.loader import load_config

    station = load_config(_calibrated_config_file(config_file, rig, work))
    reports: dict[str, dict[str, Any]] = {}
    for config in chosen_cameras(station, camera):
        kept = History(config.calibration)
        reports[config.camera_name] = {"versions": kept.listing(), "folder": str(kept.folder)}
    print_cameras(reports, lambda name: _print_history(reports[name]), as_json)


def _print_history(report: dict[str, Any]) -> None:
    if not report["versions"]:
        out.print("There is no calibration yet. Run `pillgate calibrate`.")
        return
    out.print(table(("Version", "Id", "Taken, UTC", "By", "Why"), map(_history_row, report["versions"])))
    out.print(f"The reports are in {report['folder']}")


def _history_row(version: dict[str, Any]) -> list[str]:
    name = f"{version['version']} active" if version["active"] else str(version["version"])
    if not version["id"]:
        return [name, "damaged"]
    return [name, version["id"], version["taken"][:16].replace("T", " "), version["who"], version["why"]]


@app.command(
    epilog='Example: pillgate calibrate rollback 3 --config station.yaml --reason "old lamp is back"'
)
def rollback(
    version: Annotated[int | None, typer.Argument(help="Otherwise the one before the active one.")] = None,
    config_file: DaemonConfig = None,
    camera: CameraName = None,
    reason: Reason = None,
    rig: OnRig = False,
    work: Work = PRACTICE,
    as_json: AsJson = False,
) -> None:
    """Go back to an earlier calibration and its camera settings."""
    from pillgate.calibration.store import History
    from pillgate.cli.calibrate.guided import tell_of_daemon
    from pillgate.config.loader import load_config
    from pillgate.daemon.clients import borrowed
    from pillgate.daemon.station import fitted

    config = load_config(_calibrated_config_file(config_file, rig, work)).of_camera(camera)
    kept = History(config.calibration)
    with kept.locked():
        active = kept.active()
        chosen = kept.before(active) if version is None else kept.read(version)
        if active and chosen.camera != active.camera and version is None:
            raise BadInput(
                f"Version {chosen.version} is for the camera {chosen.camera}. Name it, if that is back."
            )
        fitted(config, chosen)
        which = f" --camera {config.camera_name}" if camera else ""
        with borrowed(config, reason or f"calibrate rollback {chosen.version}{which}") as lease:
            lease.confirm()
            kept.activate(chosen, active)
    if as_json:
        print_json({"calibration": chosen.id, "version": chosen.version, "daemon": lease.outcome})
    else:
        out.print(
            f"Version {chosen.version} ({chosen.id}) is active. "
            f"Prove it with `pillgate calibrate check{which}`."
        )
    tell_of_daemon(lease, as_json)


@app.command(epilog="Example: pillgate calibrate target --out target.html")
def target(
    page: Annotated[Path, typer.Option("--out", metavar="FILE", help="The page to write.")] = Path(
        "target.html"
    ),
    config_file: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="Use its limits.target_pitch_mm.")
    ] = None,
) -> None:
    """Write the target, to print from a browser."""
    from pillgate.calibration.report import target_page
    from pillgate.calibration.target import RULER_MM
    from pillgate.config.limits import Limits
    from pillgate.config.loader import load_config
    from pillgate.core.files import write_whole

    if page.suffix != ".html":
        raise BadInput(f"The target is a web page. End {page} with .html.")
    path = config_file or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
    limits = load_config(path, is_measured=False).limits if path else Limits()
    write_whole(page, target_page(limits.target_pitch_mm))
    out.print(f"Open {page} in a browser, and print it on A4 at 100%. Its line must measure {RULER_MM} mm.")
