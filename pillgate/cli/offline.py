"""Runs a recipe with no line: inspect and evaluate on pictures, build and bench on this PC."""

import math
import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.table import Table

from pillgate.cli.checking import in_rising_order
from pillgate.cli.output import (
    AsJson,
    Engine,
    EngineOption,
    NoVerifier,
    RecipeFolder,
    engine_name,
    key_values,
    out,
    print_json,
    table,
    track,
    train_extra,
)
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.files import can_create, legible, write_whole
from pillgate.core.progress import of_camera
from pillgate.core.verdicts import Reason
from pillgate.inference.engines.cache import cache_folder

if TYPE_CHECKING:
    from pillgate.inference.inspection import Finding
    from pillgate.inference.recipe import Recipe
    from pillgate.training.labelled import Sample


app = typer.Typer()

NAME_LETTERS = 56  # a letter may take four of the 255 bytes of a file's name
MEASURED = "length_mm", "width_mm", "length_px", "width_px", "colour_delta_e", "shade_percent"

DustMm = Annotated[
    float | None,
    typer.Option(
        min=0.1,
        max=2,
        help="The station's belt.dust_mm, if it is not the default. It needs a recipe with a scale.",
    ),
]
CameraName = Annotated[
    str, typer.Option(metavar="NAME", help="The camera that took the pictures, if the recipe has several.")
]


@app.command(epilog="Example: pillgate inspect recipes/aspirin returns/ --heatmaps why/")
def inspect(
    recipe_folder: RecipeFolder,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Pictures, folders of them, or videos.")
    ],
    heatmaps: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw why, into this folder.")] = None,
    verify_all: Annotated[
        bool, typer.Option("--verify-all", help="Run stage 2 on every tablet. No verdict changes.")
    ] = False,
    camera: CameraName = "",
    no_verifier: NoVerifier = False,
    dust_mm: DustMm = None,
    engine: EngineOption = Engine["auto"],
    as_json: AsJson = False,
) -> None:
    """Judge pictures, or each tablet of a video once. The status is 0 whatever the verdicts."""
    from pillgate.imaging.files import write_picture
    from pillgate.inference.cascade import Cascade
    from pillgate.inference.inspection import FileInspector, draw_finding
    from pillgate.inference.recipe import load_recipe

    recipe = load_recipe(recipe_folder)
    if verify_all and (no_verifier or not recipe.stage2):
        raise BadInput("--verify-all needs a verifier. Leave --no-verifier out, here and in `teach`.")
    views = _files_to_inspect(recipe, paths, camera)
    tablets: list[dict[str, Any]] = []
    lines, warnings = [], []
    names: Counter[str] = Counter()
    for model, own in ((recipe.for_camera(name), own) for name, own in views.items()):
        cascade = Cascade(
            model, use_verifier=not no_verifier, verify_all=verify_all, engine=engine_name(engine)
        )
        inspector = FileInspector(model, cascade, dust_mm)
        with closing(inspector.inspect_files(own, of_camera(model.camera, track))) as pictures:
            for finding in chain.from_iterable(pictures):
                assert finding.path
                tablets.append(_entry(finding, model))
                lines.append(_line(tablets[-1]) + _particulars(finding))
                if heatmaps:
                    name = _short_name(finding.path)
                    names[name] += 1
                    drawing = heatmaps / f"{name}_{names[name]}.png"
                    write_picture(drawing, draw_finding(finding, finding.path.name + _moment(tablets[-1])))
                    tablets[-1]["heatmap"] = str(drawing)
        warnings += [f"Camera {model.camera}: {one}" if model.camera else one for one in inspector.warnings]
    if as_json:
        print_json({"tablets": tablets, "warnings": warnings})
        return
    for tablet, line in zip(tablets, lines, strict=True):
        out.print(line, style="green" if tablet["verdict"] == "pass" else "red")
    verdicts = Counter(tablet["verdict"] for tablet in tablets)
    out.print(f"{verdicts['pass']} passed, {verdicts['reject']} rejected. A score above 1 is a reject.")
    if recipe.camera_names:
        out.print("Each is one camera's view. On the line, a tablet passes only if all its views do.")
    _print_warnings(warnings)


def _files_to_inspect(recipe: "Recipe", paths: list[Path], camera: str) -> dict[str, list[Path]]:
    from pillgate.imaging.files import list_pictures

    for path in paths:
        if not path.exists():
            raise BadInput(f"{path} does not exist. Name a picture, a folder of them or a video.")
    files = [file for path in paths for file in (list_pictures(path) if path.is_dir() else [path])]
    views = _by_camera(recipe, files, camera)
    if camera and (other := next((name for name in views if name != camera), "")):
        raise BadInput(f"{views[other][0]} is from camera {other}. Leave out --camera, or that file.")
    return views


def _by_camera(recipe: "Recipe", files: list[Path], camera: str) -> dict[str, list[Path]]:
    """`camera` took those whose own is not known."""
    from pillgate.imaging.origin import UnknownCamera, by_camera

    recipe.for_camera(camera)
    try:
        return by_camera(files, recipe.camera_names, camera)
    except UnknownCamera as error:
        raise BadInput(f"{error} Or add --camera NAME.") from None


def _entry(finding: "Finding", model: "Recipe") -> dict[str, Any]:
    scores = {
        key: getattr(finding.judgement, key, None) for key in ("score", "stage1_score", "verifier_score")
    }
    return {
        "path": str(finding.path),
        **({} if finding.time_s is None else {"frame": finding.frame, "time_s": round(finding.time_s, 3)}),
        **({"camera": model.camera} if model.camera else {}),
        **({"face": None if finding.face is None else finding.face + 1} if model.settings.faces else {}),
        "verdict": "pass" if finding.passed else "reject",
        "reason": finding.reason,
        **{key: score if score and math.isfinite(score) else None for key, score in scores.items()},
        **{key: getattr(finding.measurement, key, None) for key in MEASURED},
        "defects": [defect.as_json() for defect in finding.defects],
    }


def _moment(tablet: dict[str, Any]) -> str:
    return " at {time_s:.2f} s, frame {frame}".format(**tablet) if "frame" in tablet else ""


def _short_name(file: Path) -> str:
    """With its folder's, since data sets number each folder's pictures from 0."""
    return legible(f"{file.absolute().parent.resolve().name}_{file.stem}")[-NAME_LETTERS:].lstrip(".")


def _line(tablet: dict[str, Any]) -> str:
    score = "-" if tablet["score"] is None else f"{tablet['score']:.2f}"
    line = (
        f"{tablet['verdict']:<7}{score:>7}  {tablet['reason']:<12} {legible(tablet['path'])}{_moment(tablet)}"
    )
    if "camera" in tablet:
        line += f"  {tablet['camera']}" + (f", face {tablet['face']}" if tablet.get("face") else "")
    if tablet["verifier_score"]:
        line += f"  (stage 1 {tablet['stage1_score']:.2f}, stage 2 {tablet['verifier_score']:.2f})"
    return line


def _particulars(finding: "Finding") -> str:
    from pillgate.inference.inspection import describe_defects

    texts = []
    if measured := finding.measurement:
        if measured.length_mm is None:
            texts.append(f"{measured.length_px:.0f} x {measured.width_px:.0f} px")
        else:
            texts.append(f"{measured.length_mm:.2f} x {measured.width_mm:.2f} mm")
        if measured.colour_delta_e is not None:
            texts.append(f"delta E {measured.colour_delta_e:.1f}")
        if measured.shade_percent is not None and finding.reason is Reason.WRONG_SHADE:
            texts.append(f"shade {measured.shade_percent:+.0f}%")
    if finding.defects:
        texts.append(describe_defects(finding.defects))
    return "".join(f"  {text}" for text in texts)


def _print_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        out.print(f"Warning: {warning}", style="yellow")


@app.command(epilog="Example: pillgate evaluate recipes/capsule mvtec/capsule --report capsule.html")
def evaluate(
    recipe_folder: RecipeFolder,
    dataset: Annotated[
        Path,
        typer.Argument(help="A folder in MVTec layout, or a CSV file of VisA's. Only the test part is read."),
    ],
    category: Annotated[
        str | None, typer.Option(help="The object to read, from a CSV file of several.")
    ] = None,
    page: Annotated[
        Path | None,
        typer.Option("--report", metavar="FILE.html", help="Write histograms and the worst cases here."),
    ] = None,
    camera: CameraName = "",
    dust_mm: DustMm = None,
    engine: EngineOption = Engine["auto"],
    as_json: AsJson = False,
) -> None:
    """Measure a recipe on labelled pictures: each stage alone, and the cascade."""
    from pillgate.inference.recipe import load_recipe
    from pillgate.training.labelled import labelled_samples

    if page and (page.suffix.lower() not in (".html", ".htm") or page.is_dir() or not can_create(page)):
        raise BadInput(
            f"Cannot write the report to {page}. Name an .html file in a folder that you may write to."
        )
    recipe, samples = _one_view(load_recipe(recipe_folder), labelled_samples(dataset, category), camera)
    with train_extra():
        from pillgate.training.evaluation import report
        from pillgate.training.evaluation.evaluate import evaluate as measure

    result, exhibits = measure(recipe, samples, track, engine_name(engine), dust_mm)
    if page:
        title = (category or dataset.resolve().name) + (f", camera {recipe.camera}" if recipe.camera else "")
        write_whole(page, report.to_html(result, exhibits, recipe.settings.band, title))
    if as_json:
        print_json(asdict(result) | ({"camera": recipe.camera} if recipe.camera else {}))
        return
    if recipe.camera:
        out.print(f"Camera {recipe.camera}\n")
    out.print(_table(report.table(result)))
    out.print("Ranges are 95% intervals.\n")
    if result.kinds_given:
        out.print(_table(report.confusion(result)))
        out.print("Each rejected picture counts under the kind given to its worst defect.\n")
    out.print(key_values([*report.summary(result), ("Report", legible(page or "add --report FILE.html"))]))
    _print_warnings(result.warnings)


def _one_view(recipe: "Recipe", samples: list["Sample"], camera: str) -> tuple["Recipe", list["Sample"]]:
    """One camera's model, and that camera's pictures."""
    views = _by_camera(recipe, [sample.path for sample in samples], camera)
    if not (camera and recipe.camera_names):
        if len(views) > 1:
            raise BadInput(f"The pictures are from cameras {', '.join(views)}. Choose one with --camera.")
        [camera] = views
    paths = set(views.get(camera, ()))
    own = [sample for sample in samples if sample.path in paths]
    if len({sample.defective for sample in own}) < 2:
        raise BadInput(f"Camera {camera} needs pictures of both good and defective tablets. Add some.")
    return recipe.for_camera(camera), own


def _table(texts: list[list[str]]) -> Table:
    heading, *rows = ([legible(text) for text in row] for row in texts)
    return table(heading, rows)


@app.command(epilog="Example: pillgate build recipes/aspirin")
def build(
    recipe_folder: RecipeFolder,
    engine: EngineOption = Engine["auto"],
    anew: Annotated[bool, typer.Option("--anew", help="Build and prove again, whatever is cached.")] = False,
    no_verifier: NoVerifier = False,
    as_json: AsJson = False,
) -> None:
    """Build and prove a recipe's engines for this PC, so that the daemon starts quickly.

    Run it as the user that runs the daemon, since each user has a cache of their own.
    """
    from pillgate.inference.cascade import open_stages
    from pillgate.inference.description import with_cameras
    from pillgate.inference.recipe import load_recipe

    recipe = load_recipe(recipe_folder)
    cache = cache_folder()
    if not can_create(cache / "engine"):
        raise BadInput(f"Cannot write the cache {cache}. Name another folder in the variable PILLGATE_CACHE.")
    stages: dict[str, list[dict[str, Any]]] = {model.camera: [] for model in recipe.per_camera}
    numbers: list[Literal[1, 2]] = [1] if no_verifier else [1, 2]
    for number in numbers:
        began = time.monotonic()
        opened = open_stages(recipe.per_camera, number, 0, engine_name(engine), track, anew=anew)
        seconds = round(time.monotonic() - began, 2)
        for own, stage in zip(stages.values(), opened, strict=True):
            if stage:
                proof = {"parity_error": stage.parity_error, "threshold": stage.threshold, "seconds": seconds}
                chosen = {"cached": stage.choice.cached, "passed_over": stage.choice.passed_over}
                own.append(stage.choice.facts | chosen | proof)
    if as_json:
        report = with_cameras({camera: {"stages": own} for camera, own in stages.items()})
        print_json({"recipe": recipe.id, "cache": str(cache), **report})
        return
    rows: list[tuple[str, object]] = [("Recipe", recipe.id)]
    for camera, own in stages.items():
        rows += [("Camera", camera)] if camera else []
        rows += [row for number, stage in enumerate(own, 1) for row in _stage_rows(number, stage)]
    out.print(key_values([*rows, ("Cache", cache)]))


def _stage_rows(number: int, stage: dict[str, Any]) -> list[tuple[str, str]]:
    how = "checked against its cached proof" if stage["cached"] else "proved"
    return [
        (f"Stage {number}", f"{stage['engine']} on {stage['device']}, with {stage['library']}"),
        ("", f"within {stage['parity_error']:.1%} of the reference; {how} in {stage['seconds']:.1f} s"),
        *(("", f"not {name}: {why}") for name, why in stage["passed_over"].items()),
    ]


@app.command(epilog="Example: pillgate bench recipes/aspirin --deadline-ms 60")
def bench(
    recipe_folder: RecipeFolder,
    engine: EngineOption = Engine["auto"],
    threads: Annotated[int, typer.Option(min=1, max=64, help="As the station's inference.threads.")] = 1,
    deadline_ms: Annotated[
        float,
        typer.Option(min=0.01, max=60_000, help="From a tablet's last frame until its score is needed."),
    ] = 80,
    tablets: Annotated[int, typer.Option(min=10, max=1_000_000, help="To feed at each rate.")] = 3000,
    no_verifier: NoVerifier = False,
    as_json: AsJson = False,
) -> None:
    """Time each step on this PC, and find the highest rate that it holds with under 0.1% late.

    Stop the daemon first: the two would share the processor.
    """
    from pillgate.config.model import InferenceConfig
    from pillgate.daemon.bench.report import measure
    from pillgate.inference.recipe import load_recipe

    settings = InferenceConfig.model_validate(
        {"engine": engine.value, "threads": threads, "verifier": not no_verifier}
    )
    report = measure(load_recipe(recipe_folder), settings, deadline_ms, tablets, track)
    if as_json:
        print_json(report)
    else:
        out.print(key_values(_bench_rows(report)))
    if report["max_rate_per_s"] is None:
        cure = ", or add --no-verifier" if "stage 2" in report["steps_ms"] else ""
        raise CheckFailed(
            f"This PC holds no rate within {deadline_ms:g} ms. Scoring alone may take "
            f"{report['least_deadline_ms']:.0f} ms at any rate. Raise --deadline-ms{cure}."
        )


def _bench_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    rate = report["max_rate_per_s"]
    cameras = ", ".join(report.get("cameras", ()))
    return [
        *(
            [("Cameras", f"{cameras}; times and rates are for a tablet with all its views")]
            if cameras
            else []
        ),
        ("Engine", " + ".join(report["engines"])),
        *((step.capitalize(), f"{ms:.2f} ms a tablet") for step, ms in report["steps_ms"].items()),
        *(
            (f"Batches of {size}", f"{rate:,.0f} crops a second")
            for size, rate in report["crops_per_s"].items()
        ),
        ("Each part is full at", in_rising_order(report["ceilings_per_s"])),
        *(
            (f"At {trial['rate_per_s']:,.0f} a second", "{late} late of {tablets:,}".format(**trial))
            for trial in report["trials"]
        ),
        ("This PC holds", f"{rate:,.0f} tablets a second, {3600 * rate:,.0f} an hour" if rate else "no rate"),
    ]
