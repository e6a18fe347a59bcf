"""`check`: whether a station can run, or from its configuration alone, whether it could."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pillgate.cli.output import AsJson, ConfigFile, key_values, out, print_json
from pillgate.core.errors import BadInput

if TYPE_CHECKING:
    from pillgate.config.model import Config
    from pillgate.daemon.budget import Budget

app = typer.Typer()
Rows = list[tuple[str, object]]
Budgets = dict[str, "Budget"]  # by camera

# A plan has no recipe to measure.
PLANNED_TABLET_MM = 20.0
PLANNED_STEP_S = 0.004  # for cropping, and again for inference


@app.command(epilog="Example: pillgate check --config station.yaml")
def check(
    config_file: ConfigFile,
    plan: Annotated[
        bool,
        typer.Option(
            "--plan",
            help="Give the budget from the configuration alone, with no device, recipe or calibration.",
        ),
    ] = False,
    tablet_mm: Annotated[
        float | None,
        typer.Option(
            min=1, max=100, help=f"With --plan: a tablet's length; otherwise {PLANNED_TABLET_MM:g}."
        ),
    ] = None,
    width_mm: Annotated[
        float | None, typer.Option(min=1, max=100, help="With --plan: its width, unless it is round.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make the daemon's start-up checks, without running it."""
    if plan:
        length_mm = tablet_mm or PLANNED_TABLET_MM
        _check_plan(config_file, length_mm, width_mm or length_mm, as_json)
    elif tablet_mm or width_mm:
        raise BadInput("The recipe gives the tablet's size. Add --plan, or leave the size out.")
    else:
        _check_station(config_file, as_json)


def _check_plan(config_file: Path, tablet_mm: float, width_mm: float, as_json: bool) -> None:
    from pillgate.config.loader import load_config
    from pillgate.daemon.budget import Effort, check_cameras, cycle_budget

    config = load_config(config_file)
    if width_mm > tablet_mm:
        raise BadInput(
            f"--width-mm is over the length of {tablet_mm:g} mm. Give the longer side as --tablet-mm."
        )
    effort = Effort.of_views([Effort(PLANNED_STEP_S, PLANNED_STEP_S) for _ in config.per_camera])
    budgets = {}
    for one in config.per_camera:
        scale, rows = one.camera.mm_per_px, one.camera.height or 0
        if not rows and not config.is_indexed:
            section = f"cameras.{one.camera_name}" if one.camera_name else "camera"
            raise BadInput(f"{config_file}: {section}.height is missing. A plan needs the rows of a frame.")
        budgets[one.camera_name] = cycle_budget(one, tablet_mm / scale, rows, effort, width_mm / scale)
    if as_json:
        print_json({"tablet_mm": tablet_mm, "width_mm": width_mm, **_budgets_report(budgets)})
    else:
        step_ms, each = 1000 * PLANNED_STEP_S, " each view" if len(budgets) > 1 else ""
        work = f"{step_ms:g} ms to crop{each} and as long to score"
        _print_budgets(config, budgets, [("Assumed", f"a tablet of {tablet_mm:g} x {width_mm:g} mm, {work}")])
    check_cameras(budgets)
    if not as_json:
        out.print("The plan holds. No device, recipe or calibration was checked.", style="green")


def _check_station(config_file: Path, as_json: bool) -> None:
    from pillgate.daemon.bench.link import as_measured
    from pillgate.daemon.bench.report import check_plc_answers, measure_station, open_both_stages
    from pillgate.daemon.budget import check_cameras
    from pillgate.daemon.cores import keep_to_fast_cores
    from pillgate.daemon.station import check_devices, is_sorting_proved, load_station

    keep_to_fast_cores()
    station = load_station(config_file)
    for trouble in check_devices(station):
        raise trouble
    knows_streams = check_plc_answers(station.config)
    stages = open_both_stages([camera.model for camera in station.cameras], station.config.inference)
    detectors = [detector for detector, *_ in stages]
    measured_station, measurement, link_words = as_measured(station)
    effort, verifiers_ms = measure_station(station, stages)
    budgets = {camera.name: camera.budget(effort) for camera in measured_station.cameras}
    cameras = {
        camera.name: {
            "camera": str(camera.calibration.camera),
            "calibration": camera.calibration.id,
            "verifier_ms": verifier_ms,
        }
        for camera, verifier_ms in zip(station.cameras, verifiers_ms, strict=True)
    }
    report = {
        "recipe": station.recipe.id,
        "calibration": station.calibration_id,
        "camera": str(station.cameras[0].calibration.camera),
        "plc": station.config.plc.link,
        "plc_knows_streams": knows_streams,
        "link_measurement": measurement.model_dump(mode="json") if measurement else None,
        "engine": detectors[0].engine.name,
        "passed_over": detectors[0].choice.passed_over,
        "parity_error": max(detector.parity_error for detector in detectors),
        "verifier_ms": max(filter(None, verifiers_ms), default=None),
        **_budgets_report(budgets, cameras),
        "caution": station.caution,
        "sorting_proved": is_sorting_proved(station),
    }
    if as_json:
        print_json(report)
        check_cameras(budgets)
        return
    _print_budgets(station.config, budgets, _station_rows(report, cameras, budgets, link_words))
    check_cameras(budgets)
    if station.caution:
        out.print(station.caution, style="yellow")
    if not report["sorting_proved"]:
        out.print(
            "The station can start, but passes nothing until `pillgate sorting-test` has proved its gates.",
            style="yellow",
        )
        return
    out.print("The station is ready to run.", style="green")


def _station_rows(
    report: dict[str, Any], cameras: dict[str, dict[str, Any]], budgets: Budgets, link_words: str
) -> Rows:
    rows: Rows = [("Recipe", f"{report['recipe']}, unchanged and at the camera's scale")]
    for name, one in cameras.items():
        rows.append((_of("Camera", name), f"{one['camera']}, as in calibration {one['calibration']}"))
    rows.append(("PLC", f"answers on {report['plc']}"))
    if _tightest(budgets).spacing and not report["plc_knows_streams"]:
        rows.append(
            ("", "Its program is older. With jets, or with gate sensors and close tablets, update it.")
        )
    rows += [
        ("Link", link_words),
        ("Engine", f"{report['engine']}, within {report['parity_error']:.1%} of the reference"),
        *(("", f"not {name}: {why}") for name, why in report["passed_over"].items()),
    ]
    for name, one in cameras.items():
        if ms := one["verifier_ms"]:
            fits = ms < budgets[name].spare_ms
            verdict = "fits" if fits else "does not fit, so doubtful tablets may be rejected"
            rows.append((_of("Stage 2", name), f"{ms} ms for a doubtful tablet, which {verdict}"))
    return rows


def in_rising_order(ceilings_per_s: dict[str, float]) -> str:
    """So the part that limits the line comes first."""
    return ", ".join(
        f"{part} {ceilings_per_s[part]:.0f}/s"
        for part in sorted(ceilings_per_s, key=ceilings_per_s.__getitem__)
    )


def lateness_rows(timing: dict[str, Any]) -> Rows:
    """From the status of a daemon. There are none unless a tablet was late."""

    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in Counter(counts).most_common())

    if not timing["late_by_cause"]:
        return []
    cores = ", ".join(f"{part} {used:.2f}" for part, used in timing["cores_used"].items() if used >= 0.01)
    return [
        ("Late at", listed(timing["late_by_step"])),
        ("Late because", f"{listed(timing['late_by_cause'])}. {timing['advice']}"),
        ("Cores in use", cores),
    ]


def _of(heading: str, camera: str) -> str:
    return f"{heading}, {camera}" if camera else heading


def _tightest(budgets: Budgets) -> "Budget":
    return min(budgets.values(), key=lambda budget: budget.spare_ms)


def _budgets_report(budgets: Budgets, facts: dict[str, dict[str, Any]] | None = None) -> dict[str, Any]:
    """The tightest, and with several cameras each one's, with any other `facts` of it."""

    def report(budget: "Budget") -> dict[str, Any]:
        return {"budget": asdict(budget), "spare_ms": round(budget.spare_ms, 1)}

    cameras = [{"name": name, **(facts or {}).get(name, {}), **report(one)} for name, one in budgets.items()]
    return report(_tightest(budgets)) | ({"cameras": cameras} if len(cameras) > 1 else {})


def _print_budgets(config: "Config", budgets: Budgets, rows: Rows) -> None:
    tightest = _tightest(budgets)
    rows = [*rows, ("Rate", in_rising_order(tightest.capacity_per_s))]
    for name, one in budgets.items():
        if one.position_error_mm:
            within = f"within {one.position_error_mm:.1f} mm; {one.allowed_error_mm:g} mm allowed"
            rows.append((_of("Position", name), within))
        if one.needed_frames_per_s:
            rate = f"{one.frames_per_s:g} a second; {one.needed_frames_per_s:.0f} needed"
            rows.append((_of("Frames", name), rate))
    rows += _spacing_rows(tightest, is_stated=config.belt.min_gap_mm is not None)
    if config.has_jets:
        rows.append(
            ("Jets", "With no air or power they eject nothing. Test the air switch and the feeder's stop.")
        )
    whole = "the cycle time" if config.is_indexed else "from camera to gate"
    out.print(key_values(rows), "", key_values(_time_rows(budgets, whole)), sep="\n")


def _time_rows(budgets: Budgets, whole: str) -> Rows:
    """A column for each camera."""
    each = budgets.values()
    steps = dict.fromkeys(step for budget in each for step in budget.steps_ms)
    times = {step: [budget.steps_ms.get(step, 0) for budget in each] for step in steps}
    times |= {"to spare": [one.spare_ms for one in each], whole: [one.available_ms for one in each]}
    rows = [([f"{ms:7.1f} ms" for ms in columns], step) for step, columns in times.items()]
    if len(budgets) > 1:
        rows.insert(0, (list(budgets), ""))
    width = max(len(cell) for cells, _ in rows for cell in cells)
    return [(" ".join(cell.rjust(width) for cell in cells), step) for cells, step in rows]


def _spacing_rows(budget: "Budget", *, is_stated: bool) -> Rows:
    if not (spacing := budget.spacing):
        return []
    apart = f"{spacing.gap_mm:g} mm apart" if spacing.gap_mm else "that touch"
    lost = f"{spacing.lost_per_reject} good tablet{'' if spacing.lost_per_reject == 1 else 's'}"
    rows: Rows = [
        ("Least gap", f"{spacing.least_gap_mm:.1f} mm, for a reject to cost no good tablet"),
        ("One reject", f"costs up to {lost}, in a stream of tablets {apart}"),
    ]
    if not is_stated:
        fits = "which fits" if spacing.stream_ms <= budget.spare_ms else "which does NOT fit"
        need = f"{spacing.stream_ms:.1f} ms more, {fits}. Set belt.min_gap_mm to test yours"
        rows.append(("Streams", f"closer tablets need {need}"))
    return rows
