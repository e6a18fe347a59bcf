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
    from pillgate.daemon.budget import Effort, cycle_budget

    config = load_config(config_file)
    if not config.camera.height and not config.is_indexed:
        raise BadInput(f"{config_file}: camera.height is missing. A plan needs the rows of a frame.")
    if width_mm > tablet_mm:
        raise BadInput(
            f"--width-mm is over the length of {tablet_mm:g} mm. Give the longer side as --tablet-mm."
        )
    scale, rows = config.camera.mm_per_px, config.camera.height or 0
    effort = Effort(PLANNED_STEP_S, PLANNED_STEP_S)
    budget = cycle_budget(config, tablet_mm / scale, rows, effort, width_mm / scale)
    if as_json:
        print_json({"tablet_mm": tablet_mm, "width_mm": width_mm, **_budget_report(budget)})
    else:
        step_ms = 1000 * PLANNED_STEP_S
        assumed = f"a tablet of {tablet_mm:g} x {width_mm:g} mm, {step_ms:g} ms to crop and as long to score"
        _print_budget(config, budget, [("Assumed", assumed)])
    budget.check()
    if not as_json:
        out.print("The plan holds. No device, recipe or calibration was checked.", style="green")


def _check_station(config_file: Path, as_json: bool) -> None:
    from pillgate.daemon.bench.link import as_measured
    from pillgate.daemon.bench.report import check_plc_answers, measure_budget
    from pillgate.daemon.cores import keep_to_fast_cores
    from pillgate.daemon.station import check_devices, is_sorting_proved, load_station
    from pillgate.inference.detector import open_detector

    keep_to_fast_cores()
    station = load_station(config_file)
    for trouble in check_devices(station):
        raise trouble
    knows_streams = check_plc_answers(station.config)
    settings = station.config.inference
    detector = open_detector(station.recipe, settings.threads, settings.engine, max_batch=settings.max_batch)
    measured_station, measurement, link_words = as_measured(station)
    budget, verifier_ms = measure_budget(measured_station, detector)
    report = {
        "recipe": station.recipe.id,
        "calibration": station.calibration_id,
        "camera": str(station.calibrations[0].camera),
        "plc": station.config.plc.link,
        "plc_knows_streams": knows_streams,
        "link_measurement": measurement.model_dump(mode="json") if measurement else None,
        "engine": detector.engine.name,
        "passed_over": detector.choice.passed_over,
        "parity_error": detector.parity_error,
        "verifier_ms": verifier_ms,
        **_budget_report(budget),
        "caution": station.caution,
        "sorting_proved": is_sorting_proved(station),
    }
    if as_json:
        print_json(report)
        budget.check()
        return
    rows: Rows = [
        ("Recipe", f"{report['recipe']}, unchanged and at the camera's scale"),
        ("Camera", f"{report['camera']}, as in calibration {report['calibration']}"),
        ("PLC", f"answers on {report['plc']}"),
    ]
    if budget.spacing and not knows_streams:
        rows.append(
            ("", "Its program is older. With jets, or with gate sensors and close tablets, update it.")
        )
    rows += [
        ("Link", link_words),
        ("Engine", f"{report['engine']}, within {detector.parity_error:.1%} of the reference"),
        *(("", f"not {name}: {why}") for name, why in detector.choice.passed_over.items()),
    ]
    if verifier_ms:
        verdict = (
            "fits" if verifier_ms < budget.spare_ms else "does not fit, so doubtful tablets may be rejected"
        )
        rows.append(("Stage 2", f"{verifier_ms} ms for a doubtful tablet, which {verdict}"))
    _print_budget(station.config, budget, rows)
    budget.check()
    if station.caution:
        out.print(station.caution, style="yellow")
    if not report["sorting_proved"]:
        out.print(
            "The station can start, but passes nothing until `pillgate sorting-test` has proved its gates.",
            style="yellow",
        )
        return
    out.print("The station is ready to run.", style="green")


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


def _budget_report(budget: "Budget") -> dict[str, Any]:
    return {"budget": asdict(budget), "spare_ms": round(budget.spare_ms, 1)}


def _print_budget(config: "Config", budget: "Budget", rows: Rows) -> None:
    rows = [
        *rows,
        ("Rate", in_rising_order(budget.capacity_per_s)),
    ]
    if budget.position_error_mm:
        rows.append(
            ("Position", f"within {budget.position_error_mm:.1f} mm; {budget.allowed_error_mm:g} mm allowed")
        )
    if budget.needed_frames_per_s:
        rows.append(("Frames", f"{budget.frames_per_s:g} a second; {budget.needed_frames_per_s:.0f} needed"))
    rows += _spacing_rows(budget, is_stated=config.belt.min_gap_mm is not None)
    if config.has_jets:
        rows.append(
            ("Jets", "With no air or power they eject nothing. Test the air switch and the feeder's stop.")
        )
    times = [
        *budget.steps_ms.items(),
        ("to spare", budget.spare_ms),
        ("the cycle time" if config.is_indexed else "from camera to gate", budget.available_ms),
    ]
    out.print(key_values(rows), "", key_values((f"{ms:7.1f} ms", step) for step, ms in times), sep="\n")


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
