"""`pillgate qualify`: leads a technician through the safety tests and the study, and writes the report."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from pillgate.cli.accounts import Signer, describe_signature, sign_as, station_config
from pillgate.cli.commissioning import Ask
from pillgate.cli.output import (
    AsJson,
    AuditReason,
    DaemonConfig,
    Records,
    ask_daemon,
    daemon_socket,
    err,
    out,
    print_json,
    records_folder,
    table,
)
from pillgate.cli.qualify.steps import SHUT, release_gates, take_steps
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.roles import MEANINGS, Meaning, Subject

qualify = typer.Typer(epilog="Example: pillgate qualify --set known-set.csv --pdf qualification.pdf")

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as a page.")]
Pdf = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as PDF/A.")]
Name = Annotated[str | None, typer.Argument(metavar="NAME", help="Such as Q1; otherwise the latest.")]
QualificationMeaning = StrEnum(  # type: ignore[misc]
    "QualificationMeaning", {one: one for one in MEANINGS[Subject.QUALIFICATION]}
)


def _share(words: str) -> Any:
    return typer.Option(min=0, max=1, metavar="SHARE", help=words)


@qualify.callback(invoke_without_command=True)
def run(
    context: typer.Context,
    known_set: Annotated[
        Path | None,
        typer.Option(
            "--set", metavar="FILE", help="A CSV file with the columns tablet and kind, to start one."
        ),
    ] = None,
    runs: Annotated[int | None, typer.Option(min=2, max=30, help="How often the set is fed: 10.")] = None,
    min_detection: Annotated[float | None, _share("Of all defects, and of each kind: 0.99.")] = None,
    max_false_rejects: Annotated[float | None, _share("Of the good tablets: 0.05.")] = None,
    min_repeatability: Annotated[
        float | None, _share("Of tablets, with one verdict in all runs: 0.9.")
    ] = None,
    on_bounds: Annotated[
        bool, typer.Option("--on-bounds", help="Hold the 95% confidence bounds to those limits.")
    ] = False,
    reason: AuditReason = "",
    html: Html = None,
    pdf: Pdf = None,
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Gather a site's evidence: what is installed, the safety tests and a performance study.

    It says what to do. If interrupted, the same command resumes. The status is 1 unless the station passes.
    """
    if context.invoked_subcommand:
        if any(context.params.values()):
            raise BadInput(f"Put the options after `qualify {context.invoked_subcommand}`.")
        return
    _check_outputs(html, pdf)
    records, tell = records_folder(config_file, None), partial(ask, daemon_socket(config_file))
    limits = {
        "min_detection": min_detection,
        "max_false_rejects": max_false_rejects,
        "min_repeatability": min_repeatability,
        "on_bounds": on_bounds or None,
    }
    name = _begin(tell, known_set, runs, {key: one for key, one in limits.items() if one is not None}, reason)
    try:
        take_steps(tell, config_file)
    except (KeyboardInterrupt, EOFError):
        held = f" {SHUT}" if tell("qualification_step").get("holds_gates") else ""
        raise CheckFailed(f"Stopped. The same command resumes {name}.{held}") from None
    _report(records, name, html, pdf, as_json)


def _begin(tell: Ask, known_set: Path | None, runs: int | None, limits: dict[str, Any], reason: str) -> str:
    """Starts one, or resumes the open one. Gives its name."""
    from pillgate.records.qualification.plan import StudyPlan, read_plan

    step = tell("qualification_step")
    if not step["step"]:
        if not known_set:
            raise BadInput(
                "No qualification is open. Start one by naming its known tablets, with --set FILE."
            )
        plan = read_plan(known_set, runs, limits).model_dump(mode="json")
        name: str = tell("start_qualification", plan=plan, reason=reason)["qualification"]
        err.print(f"Qualification {name} has begun. Ctrl-C stops it, and the same command resumes it.")
        return name
    name, planned = step["qualification"], StudyPlan(**step["plan"])
    if (
        (known_set and read_plan(known_set, runs, limits).tablets != planned.tablets)
        or runs not in (None, planned.runs)
        or not limits.items() <= planned.acceptance.model_dump().items()
    ):
        raise BadInput(
            f"Qualification {name} is open, with another set or other limits. "
            "Leave those options out to resume it, or run `pillgate qualify abandon`."
        )
    err.print(f"Resuming qualification {name}.")
    return str(name)


@qualify.command(epilog="Example: pillgate qualify pause")
def pause(reason: AuditReason = "", config_file: DaemonConfig = None) -> None:
    """Count the known defects off the line, so that production can go on. The qualification stays open."""
    release_gates(partial(ask, daemon_socket(config_file)), reason)
    out.print("No qualification holds the gates shut.")


@qualify.command(epilog='Example: pillgate qualify abandon --reason "the set was dropped"')
def abandon(reason: AuditReason, config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """End the open qualification before its time. Later reports still list it."""
    release_gates(partial(ask, daemon_socket(config_file)), "")  # a lost tablet needs a reason of its own
    answer = ask_daemon(config_file, "end_qualification", reason=reason)
    if as_json:
        print_json(answer)
    else:
        out.print("Qualification {qualification} has ended, as {outcome}.".format(**answer))


@qualify.command("list", epilog="Example: pillgate qualify list")
def list_qualifications(
    config_file: DaemonConfig = None, records: Records = None, as_json: AsJson = False
) -> None:
    """Show the station's qualifications."""
    from pillgate.records.database import reading
    from pillgate.records.qualification.evidence import qualifications
    from pillgate.records.qualification.verdict import glance
    from pillgate.records.times import to_the_second

    with reading(records_folder(config_file, records)) as database:
        listed = list(map(glance, qualifications(database)))
    if as_json:
        print_json({"qualifications": listed})
        return
    rows = (
        (one["qualification"], to_the_second(one["started"]), one["product"], one["recipe"], one["outcome"])
        for one in listed
    )
    out.print(table(("Name", "Started, UTC", "Product", "Recipe", "Outcome"), rows))


@qualify.command(epilog="Example: pillgate qualify report Q1 --pdf Q1.pdf")
def report(
    name: Name = None,
    html: Html = None,
    pdf: Pdf = None,
    config_file: DaemonConfig = None,
    records: Records = None,
    as_json: AsJson = False,
) -> None:
    """Make the report again, from the audit trail. The status is 1 unless the station passed."""
    _check_outputs(html, pdf)
    _report(records_folder(config_file, records), name, html, pdf, as_json)


def _check_outputs(*outputs: Path | None) -> None:
    from pillgate.core.files import can_create
    from pillgate.records.archive import check_outside_records

    for output in filter(None, outputs):
        check_outside_records(output)
        if output.is_dir() or not can_create(output):
            raise BadInput(f"Cannot write {output}. Name another file.")


def _report(records: Path, name: str | None, html: Path | None, pdf: Path | None, as_json: bool) -> None:
    from pillgate.core.files import write_whole
    from pillgate.records.database import reading
    from pillgate.records.documents.html import as_html
    from pillgate.records.qualification.printout import RESULTS, qualification_printout
    from pillgate.records.qualification.verdict import qualification_report

    with reading(records) as database:
        summary = qualification_report(database, name)
    if html:
        write_whole(html, as_html(qualification_printout(summary)))
    if pdf:
        from pillgate.records.documents.pdf import as_pdf

        write_whole(pdf, as_pdf(qualification_printout(summary)))
    outcome = "Qualification {qualification}: {outcome}.".format(**summary)
    if as_json:
        print_json(summary)
    else:
        rows = (
            (one["name"], one["limit"], one["found"], RESULTS[one["is_met"]].text)
            for one in summary["criteria"]
        )
        out.print("", table(("Test", "Limit", "Found", "Result"), rows), "", sep="\n")
        for signature in summary["signatures"]:
            out.print(describe_signature(signature))
    if summary["trail_faults"]:
        raise CheckFailed(f"{summary['trail_faults'][0]} Do not rely on this report, and tell QA.")
    if summary["outcome"] != "passed":
        raise CheckFailed(outcome)
    if not as_json:
        out.print(f"{outcome} Its seal is {summary['seal']}", style="green")


@qualify.command(epilog="Example: pillgate qualify sign Q1 --meaning approved --user qa1")
def sign(
    name: Annotated[str, typer.Argument(help="As `qualify list` shows it.")],
    meaning: Annotated[
        QualificationMeaning, typer.Option(case_sensitive=False, help="All but performed are QA's.")
    ],
    user: Signer,
    reason: AuditReason = "",
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Sign a qualification that has ended. Only one that passed can be approved."""
    record = {"name": name, "meaning": Meaning(meaning), "comment": reason}
    sign_as(station_config(config_file), user, as_json, subject=Subject.QUALIFICATION, **record)
