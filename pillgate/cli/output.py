"""What commands share: their common options, and how results, progress and JSON are printed."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast, get_args

import rich.progress
import typer
from rich.console import Console
from rich.table import Table

from pillgate.core.control import DEFAULT_SOCKET, ask
from pillgate.core.errors import BadInput, extra_cure
from pillgate.core.progress import COUNTS_ALOUD, counted_aloud
from pillgate.inference.choice import EngineName

if TYPE_CHECKING:
    from pillgate.config.model import Config
    from pillgate.records.database import RecordsSnapshot

T = TypeVar("T")
DEFAULT_CONFIG = Path("/etc/pillgate/station.yaml")

# File names are text, never markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ConfigFile = Annotated[Path, typer.Option("--config", metavar="FILE", help="The station's YAML file.")]
DaemonConfig = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Needed unless it is the installed service's.")
]
CameraName = Annotated[
    str | None, typer.Option("--camera", metavar="NAME", help="One of the station's `cameras`.")
]
Records = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A records folder or an archive, in place of --config.")
]
RecipeFolder = Annotated[Path, typer.Argument(metavar="RECIPE", help="A folder made by `teach`.")]
BatchName = Annotated[str, typer.Argument(metavar="BATCH", help="The batch's name.")]
AuditReason = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for the audit trail.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Fixes every random choice.")]
NoVerifier = Annotated[bool, typer.Option("--no-verifier", help="Use stage 1 alone.")]
Engine = StrEnum("Engine", {name: name for name in get_args(EngineName)})  # type: ignore[misc]
EngineOption = Annotated[Engine, typer.Option(help="As a station's inference.engine.")]


def engine_name(engine: Engine) -> EngineName:
    return cast(EngineName, engine.value)


def track(items: Sequence[T], description: str, /) -> Iterable[T]:
    if os.environ.get(COUNTS_ALOUD):
        return counted_aloud(items, description)
    if not err.is_terminal:
        err.print(f"{description}...")
        return items
    return rich.progress.track(items, description, console=err, transient=True)


def print_json(report: dict[str, Any]) -> None:
    json.dump(report, sys.stdout, indent=2, allow_nan=False)
    print()


def chosen_cameras(station: "Config", name: str | None) -> Sequence["Config"]:
    return station.per_camera if name is None else [station.of_camera(name)]


def print_cameras(reports: Mapping[str, dict[str, Any]], show: Callable[[str], None], as_json: bool) -> None:
    """One report for each camera, by its name. A single one stands alone."""
    if as_json:
        named = [{"name": name, **report} for name, report in reports.items()]
        print_json({"cameras": named} if len(reports) > 1 else next(iter(reports.values())))
        return
    for number, name in enumerate(reports):
        if len(reports) > 1:
            out.print("\n" * bool(number) + f"Camera {name}", style="bold underline")
        show(name)


def key_values(rows: Iterable[tuple[str, object]]) -> Table:
    table = Table.grid(padding=(0, 3))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in rows:
        table.add_row(name, str(value))
    return table


def table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> Table:
    listing = Table(box=None, pad_edge=False)
    for heading in headings:
        listing.add_column(heading, overflow="fold")
    for row in rows:
        listing.add_row(*("" if cell is None else str(cell) for cell in row))
    return listing


def daemon_socket(config_file: Path | None) -> Path:
    if config_file is None:
        return DEFAULT_SOCKET
    from pillgate.config.loader import load_config

    return load_config(config_file, is_measured=False).control_socket


def ask_daemon(config_file: Path | None, command: str, **arguments: object) -> dict[str, Any]:
    return ask(daemon_socket(config_file), command, **arguments)


def records_folder(config_file: Path | None, records: Path | None) -> Path:
    if config_file and records:
        raise BadInput("--config already names the records. Leave one of --config and --records out.")
    if records:
        return records
    from pillgate.config.loader import load_config

    if not config_file and not DEFAULT_CONFIG.exists():
        raise BadInput("Say where the records are, with --config or --records.")
    return load_config(config_file or DEFAULT_CONFIG, is_measured=False).records.path


def print_alarms(alarms: list[dict[str, Any]]) -> None:
    for alarm in alarms:
        then = " Then run `pillgate alarms ack`." if alarm["latched"] else ""
        out.print(f"{alarm['alarm']}: {alarm['advice']}{then}", style="red")


def describe_challenge(result: dict[str, Any]) -> str:
    counts = "{caught} caught, {missed} missed, {unjudged} not judged".format(**result)
    fed = f", of {result['fed']} fed" if result["fed"] else ""
    endings = {"all_caught": "all caught", "overridden": "overridden by {ended_by}: {why}".format(**result)}
    return f"{counts}{fed}; {endings.get(result['outcome'], result['outcome'])}"


def warn_if_partial(database: "RecordsSnapshot") -> None:
    from pillgate.records.audit import NO_LOG

    if database.lacks_log:
        err.print(NO_LOG, style="yellow")


@contextmanager
def train_extra() -> Iterator[None]:
    """Wraps the imports that a PC which only runs the line may lack."""
    try:
        yield
    except ModuleNotFoundError as error:
        cure = extra_cure("train")
        raise BadInput(f"This command needs {error.name}, from the extra `train`. {cure}") from None
