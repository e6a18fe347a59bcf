"""plc test, fire and watch."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.live import Live

from pillgate.cli.output import AsJson, ConfigFile, aside, facts, out, print_json
from pillgate.core.clock import now
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.time import LONG_AGO

if TYPE_CHECKING:
    from pillgate.config.model import Config
    from pillgate.plc.links.base import Link

app = typer.Typer(
    help="Commission the link and the gates. The daemon must be stopped.",
    epilog="Example: pillgate plc test --config station.yaml",
    no_args_is_help=True,
)
SHOW_S = 0.2


@contextmanager
def _linked(config_file: Path) -> Iterator[tuple["Config", "Link"]]:
    from pillgate.config.loader import load_config
    from pillgate.daemon.control.server import check_no_daemon
    from pillgate.daemon.devices import open_link

    config = load_config(config_file)
    check_no_daemon(config.control_socket)
    link = open_link(config)
    with closing(link.port):
        yield config, link


@app.command(epilog="Example: pillgate plc test --config station.yaml --seconds 30")
def test(
    config_file: ConfigFile,
    seconds: Annotated[float, typer.Option(min=0.5, max=3600, help="How long to measure.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Measure the link with full batches of rejects. The status is 1 if it had errors."""
    from pillgate.plc.commissioning import measure_link

    with _linked(config_file) as (config, link), aside.status("Measuring"):
        report = measure_link(link, config.plc.mm_per_count, config.plc.batch, seconds)
    rows = [
        ("Requests", f"{report.requests} of {config.plc.batch} verdicts; {report.answered} acknowledged"),
        ("Round trip", "{p50} ms median, {p99} ms p99, {max} ms at most".format(**report.round_trip_ms)),
        ("Rate", f"{report.verdicts_per_s} verdicts a second"),
        ("Errors", report.errors),
    ]
    if as_json:
        print_json(asdict(report))
    else:
        out.print(facts(rows))
    if report.errors:
        raise CheckFailed(f"The last error was {report.last_error}. Check the cable and the plc settings.")


@app.command(epilog="Example: pillgate plc fire --config station.yaml --lane 0")
def fire(
    config_file: ConfigFile,
    lane: Annotated[int, typer.Option(min=0, help="Counted from 0.")],
    seconds: Annotated[float, typer.Option(min=0.2, max=30, help="How long to hold it open.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Open one lane's gate. The belt must be standing."""
    from pillgate.plc import commissioning

    with _linked(config_file) as (config, link):
        if config.is_indexed:
            raise BadInput("An indexed machine moves its own gates. Try them from its PLC.")
        if lane >= config.belt.lanes:
            raise BadInput(f"There is no lane {lane}. Choose from 0 to {config.belt.lanes - 1}.")
        commissioning.fire(link, config.plc.mm_per_count, lane, seconds)
    if as_json:
        return print_json({"lane": lane, "seconds": seconds})
    return out.print(f"The PLC took a pass for lane {lane}, and held it for {seconds:g} s.")


@app.command(epilog="Example: pillgate plc watch --config station.yaml")
def watch(
    config_file: ConfigFile,
    seconds: Annotated[float, typer.Option(min=0.5, help="Stop after this long, or at Ctrl-C.")] = 3600,
    as_json: AsJson = False,
) -> None:
    """Show the PLC's counter, state and counts as they change. Every gate stays shut."""
    from pillgate.plc.commissioning import Conversation

    view: dict[str, Any] = {}
    with (
        _linked(config_file) as (config, link),
        Live(console=aside, auto_refresh=False, transient=True) as live,
        suppress(KeyboardInterrupt),
    ):
        talk, shown, shown_mm = Conversation(link, config.plc.mm_per_count), LONG_AGO, 0.0
        talk.first_answer()
        for answer in talk.answers(seconds):
            if now() - shown > SHOW_S:
                view = {
                    "position_mm": round(answer.position_mm, 1),
                    "speed_mm_s": None
                    if answer.restarted
                    else round((answer.position_mm - shown_mm) / (now() - shown)),
                    "state": [str(flag.name).lower() for flag in answer.state],
                    **asdict(answer.counts),
                    "link_errors": link.errors,
                }
                shown, shown_mm = now(), answer.position_mm
                live.update(facts(_rows(view)), refresh=True)
    return print_json(view) if as_json else out.print(facts(_rows(view)))


def _rows(view: dict[str, Any]) -> list[tuple[str, object]]:
    return [(name, ", ".join(value) if isinstance(value, list) else value) for name, value in view.items()]
