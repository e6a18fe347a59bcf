"""recipe show and recipe tune. They read the recipe and the records, and need no daemon."""

import math
import re
import shlex
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pillgate.cli.output import (
    DEFAULT_CONFIG,
    AsJson,
    DaemonConfig,
    Engine,
    EngineOption,
    NoVerifier,
    Records,
    engine_name,
    key_values,
    out,
    print_json,
    records_folder,
    table,
    track,
)
from pillgate.cli.recipes.rejects import marks_table
from pillgate.core.errors import BadInput
from pillgate.core.files import DATABASE, DRAFTS, can_create, legible
from pillgate.core.marks import Label
from pillgate.core.severity import Severity, kind_named

if TYPE_CHECKING:
    from pillgate.config.model import Config
    from pillgate.inference.recipe import Recipe
    from pillgate.inference.tuning import LenientArea

MOST_ROWS = 20  # of each list, in a terminal

app = typer.Typer()

AnyRecipe = Annotated[
    str | None,
    typer.Argument(metavar="[RECIPE]", help="A folder, or a name from `recipe list`; else the one in use."),
]
Limit = Annotated[str | None, typer.Option(metavar="LOW,HIGH", help="In the unit that `recipe show` gives.")]


class _Place:
    """A recipe, with its station and its records if there are any."""

    def __init__(self, name: str | None, config_file: Path | None, records: Path | None) -> None:
        from pillgate.config.loader import load_config
        from pillgate.daemon.accounts.subjects import locate_recipe

        if not (config_file or records) and DEFAULT_CONFIG.exists():
            config_file = DEFAULT_CONFIG
        self.config: Config | None = load_config(config_file, is_measured=False) if config_file else None
        self.records = records_folder(config_file, records) if config_file or records else None
        if self.config and self.records and not (self.records / DATABASE).exists():  # it has never run
            self.records = None
        if name and self.config:
            self.folder = locate_recipe(self.config, name)
        elif folder := Path(name) if name else self.in_use:
            self.folder = folder
        else:
            raise BadInput("Name a recipe's folder, or a station that has a recipe with --config.")

    @property
    def in_use(self) -> Path | None:
        from pillgate.daemon.station import chosen_recipe

        return (chosen_recipe(self.config) or self.config.recipe) if self.config else None

    @property
    def shelves(self) -> list[Path]:
        """The folders that hold the station's recipes and drafts."""
        from pillgate.daemon.accounts.subjects import known_recipes

        known = known_recipes(self.config).values() if self.config else []
        return [*([self.records / DRAFTS] if self.records else []), *{path.parent for path in known}]

    def new_draft(self) -> Path:
        """Beside the recipe, or among the drafts in the records if that cannot be written."""
        from pillgate.inference.recipe import identify_recipe

        folder, (_, provenance) = self.folder.resolve(), identify_recipe(self.folder)
        shelves = [folder.parent, *self.shelves]
        stem, version = re.sub(r"-v\d+$", "", folder.name), provenance.version if provenance else 1
        names = (f"{stem}-v{number}" for number in count(version + 1))
        name = next(name for name in names if not any((shelf / name).exists() for shelf in shelves))
        return next((shelf / name for shelf in shelves if can_create(shelf / name)), folder.with_name(name))


@app.command(epilog="Example: pillgate recipe show aspirin-500 --picture areas.png")
def show(
    name: AnyRecipe = None,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw a tablet with the lenient areas, and rulers.")
    ] = None,
    camera: Annotated[str, typer.Option(metavar="NAME", help="Only this one of its cameras.")] = "",
    config_file: DaemonConfig = None,
    records: Records = None,
    as_json: AsJson = False,
) -> None:
    """Show what a recipe is for, who made it from what, how it is tuned, and whether it is approved."""
    from pillgate.imaging.files import write_picture
    from pillgate.inference.description import describe, draw_each_camera, setting_rows
    from pillgate.inference.recipe import load_recipe
    from pillgate.records.database import reading
    from pillgate.records.signatures import approval_of, read_signatures

    place = _Place(name, config_file, records)
    recipe, approval = load_recipe(place.folder).for_camera(camera), None
    if place.records:
        with reading(place.records) as database:
            approval = approval_of(read_signatures(database, "recipe"), place.folder.name, recipe.digest)
    if picture:
        write_picture(picture, draw_each_camera(recipe))
    report = {"path": str(place.folder), **describe(recipe), "approval": approval and asdict(approval)}
    if as_json:
        print_json(report)
        return
    approved = "no" if place.records else "unknown without --config or --records"
    if approval:
        approved = f"by {approval.full_name} ({approval.account}), {approval.time}"
    cameras = [describe(model) for model in recipe.per_camera]
    marks = [mark for model in recipe.per_camera if model.tuning for mark in model.tuning.settings.marks]
    labels = [mark.label for mark in marks]
    rows = [
        ("Recipe", f"{legible(place.folder)} ({recipe.id})"),
        *((key.title(), report[key] or "not recorded") for key in ("product", "version", "author", "date")),
        ("Parent", report["parent"] or "none"),
        ("Approved", approved),
        *map(_scale_row, recipe.per_camera),
        *setting_rows(recipe),
        ("Known defects", sum(one["known_defects"] for one in cameras)),
        ("Marks", f"{labels.count(Label.GOOD)} good, {labels.count(Label.DEFECTIVE)} defective"),
    ]
    out.print(key_values(rows))
    if marks:
        out.print("", marks_table(marks), sep="")


def _scale_row(model: "Recipe") -> tuple[str, str]:
    settings = model.settings
    scale = f"{settings.mm_per_px} mm a pixel" if settings.mm_per_px else ""
    if not model.camera:
        return "Scale", scale or "unknown"
    sees = f"sees the {settings.sees}" if settings.sees else ""
    faces = f"tells two faces by their {settings.faces.told_by}" if settings.faces else ""
    return f"Camera {model.camera}", "; ".join(filter(None, (sees, scale or "scale unknown", faces)))


@app.command(epilog="Example: pillgate recipe tune aspirin-500 --config station.yaml")
def tune(
    name: AnyRecipe = None,
    draft: Annotated[
        Path | None,
        typer.Option("--out", metavar="DRAFT", help="The folder to write; else the next version's."),
    ] = None,
    changes: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the page and its pictures; else DRAFT.changes.")
    ] = None,
    camera: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="Of several, the one whose sensitivity, areas and limits are meant."
        ),
    ] = "",
    sensitivity: Annotated[
        float | None, typer.Option(help="From 0.8 to 1.5. 1 is as taught, and higher rejects more.")
    ] = None,
    area: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LEFT,TOP,RIGHT,BOTTOM[,LENIENCY]",
            help="Add a lenient area, in shares of the crop from 0 to 1; repeatable.",
        ),
    ] = None,
    clear_areas: Annotated[
        bool, typer.Option("--clear-areas", help="First drop the recipe's areas.")
    ] = False,
    length: Limit = None,
    width: Limit = None,
    colour_delta_e: Annotated[float | None, typer.Option(help="The most that the colour may differ.")] = None,
    shade_percent: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="How much darker and lighter, such as -8,8.")
    ] = None,
    severity: Annotated[
        list[str] | None, typer.Option(metavar="KIND=LEVEL", help="critical, major or minor; repeatable.")
    ] = None,
    batch: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also take this batch's marks, and compare on it; repeatable."),
    ] = None,
    good: Annotated[Path | None, typer.Option(metavar="DIR", help="Pictures to take as marked good.")] = None,
    defects: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Pictures to take as marked defective.")
    ] = None,
    forget_marks: Annotated[
        bool, typer.Option("--forget-marks", help="Drop those that only the recipe holds.")
    ] = False,
    pictures: Annotated[
        int, typer.Option(min=1, max=100_000, help="How many of the newest stored pictures to compare.")
    ] = 400,
    no_verifier: NoVerifier = False,
    engine: EngineOption = Engine["auto"],
    config_file: DaemonConfig = None,
    records: Records = None,
    as_json: AsJson = False,
) -> None:
    """Make a draft from the marks and these settings, and show what it changes. Nothing is trained."""
    from pillgate.training.tuning.draft import tune as tune_recipe
    from pillgate.training.tuning.options import TuneOptions

    place = _Place(name, config_file, records)
    config, draft = place.config, draft or place.new_draft()
    if place.in_use and draft.resolve() == place.in_use.resolve():
        raise BadInput(f"{draft} is the station's recipe in use. Name a new folder with --out.")
    options = TuneOptions(
        records=place.records,
        batches=batch or (),
        shelves=place.shelves,
        good=good,
        defects=defects,
        forget_marks=forget_marks,
        camera=camera,
        sensitivity=sensitivity,
        areas=list(map(_area, area or ())),
        clear_areas=clear_areas,
        length=_bounds(length, "--length"),
        width=_bounds(width, "--width"),
        colour_delta_e=colour_delta_e,
        shade_percent=_bounds(shade_percent, "--shade-percent"),
        severities=dict(map(_severity, severity or ())),
        pictures=pictures,
        use_verifier=not no_verifier and (config is None or config.inference.verifier),
        engine=config.inference.engine if config and engine_name(engine) == "auto" else engine_name(engine),
        dust_px=_dust_px(config) if config else {},
    )
    changes = changes or draft.resolve().with_name(f"{draft.resolve().name}.changes")
    report = tune_recipe(place.folder, draft, changes, options, track)
    if as_json:
        print_json(report)
    else:
        _print_changes(report)
        out.print(legible(_next_step(draft, place)))


def _dust_px(config: "Config") -> dict[str, float]:
    """By camera. A recipe for one camera has no name for it."""
    return {"": config.dust_px} | {one.camera_name: one.dust_px for one in config.per_camera}


def _print_changes(report: dict[str, Any]) -> None:
    from pillgate.training.tuning.changes import LISTS, PAGE, summary_rows, verdict_text

    out.print(key_values((name, legible(value)) for name, value in summary_rows(report)))
    if report["settings"]:
        out.print("", table(("Changed", "From", "To"), (one.values() for one in report["settings"])), sep="")
    for key, title in LISTS.items():
        entries = sorted(report[key], key=lambda one: one["mark"] is not None)
        rows = [
            (
                one["name"],
                one["mark"],
                verdict_text(one["was"], one["old_score"]),
                verdict_text(one["would_be"], one["new_score"]),
                one["why"],
            )
            for one in entries[:MOST_ROWS]
        ]
        if rows:
            out.print("", table((title, "Mark", "Was", "Now", ""), rows), sep="")
        if len(entries) > len(rows):
            out.print(f"and {len(entries) - len(rows)} more")
    out.print()
    for note in report["notes"]:
        out.print(note, style="yellow")
    out.print(legible(f"Look at the pictures in {Path(report['changes']) / PAGE}"))


def _next_step(draft: Path, place: _Place) -> str:
    steps = []
    if not (place.config and draft.resolve().parent in {shelf.resolve() for shelf in place.shelves}):
        steps.append("copy the draft to the station's recipes")
    if place.config and place.config.require_approval:
        steps.append("have QA approve it")
    steps.append(f"run this between batches: pillgate recipe use {shlex.quote(draft.name)} --reason TEXT")
    return f"To use it, {', then '.join(steps)}"


def _numbers(text: str) -> list[float]:
    """None at all, unless each is a finite number."""
    try:
        numbers = [float(part) for part in re.split(r"[,\s]+", text.strip())]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def _bounds(text: str | None, option: str) -> tuple[float, float] | None:
    if text is None:
        return None
    if len(numbers := _numbers(text)) != 2:
        raise BadInput(f"{option} takes two numbers with a comma between them, such as 11.5,12.5.")
    return numbers[0], numbers[1]


def _area(text: str) -> "LenientArea":
    from pydantic import ValidationError

    from pillgate.inference.tuning import MOST_AREA_LENIENCY, LenientArea

    refusal = BadInput(
        f"{text!r} is no area. Give its left, top, right and bottom from 0 to 1, and then any leniency "
        f"from 1 to {MOST_AREA_LENIENCY:g}, such as 0.4,0,0.6,1,1.25. See `recipe show --picture`."
    )
    if len(numbers := _numbers(text)) not in (4, 5):
        raise refusal
    try:
        return LenientArea(**dict(zip(LenientArea.model_fields, numbers, strict=False)))
    except ValidationError:
        raise refusal from None


def _severity(text: str) -> tuple[str, Severity]:
    kind, _, level = text.rpartition("=")
    if not kind or (level := level.strip().lower()) not in list(Severity):
        raise BadInput(f"{text!r} is no severity. Write KIND=critical, KIND=major or KIND=minor.")
    return kind_named(kind), Severity(level)
