"""inspect and evaluate."""

import math
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from pillgate.cli.output import (
    AsJson,
    Engine,
    EngineOption,
    NoVerifier,
    RecipeFolder,
    engine_name,
    facts,
    out,
    print_json,
    track,
    train_extra,
)
from pillgate.core.errors import BadInput
from pillgate.core.files import can_create, legible, write_whole

if TYPE_CHECKING:
    from pillgate.inference.inspection import Finding

app = typer.Typer()

NAME_LETTERS = 56  # a letter may take four of the 255 bytes of a file's name

DustMm = Annotated[
    float | None,
    typer.Option(
        min=0.1,
        max=2,
        help="The station's belt.dust_mm, if it is not the default. It needs a recipe with a scale.",
    ),
]


@app.command(epilog="Example: pillgate inspect recipes/aspirin returns/ --heatmaps why/")
def inspect(
    recipe_folder: RecipeFolder,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Pictures, or folders of them.")],
    heatmaps: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw why, into this folder.")] = None,
    verify_all: Annotated[
        bool, typer.Option("--verify-all", help="Run stage 2 on every tablet. No verdict changes.")
    ] = False,
    no_verifier: NoVerifier = False,
    dust_mm: DustMm = None,
    engine: EngineOption = Engine["auto"],
    as_json: AsJson = False,
) -> None:
    """Judge pictures. The status is 0 whatever the verdicts."""
    from pillgate.imaging.files import list_pictures, write_picture
    from pillgate.inference.cascade import Cascade
    from pillgate.inference.inspection import draw_finding, inspect_files
    from pillgate.inference.recipe import load_recipe

    recipe = load_recipe(recipe_folder)
    if verify_all and (no_verifier or not recipe.stage2):
        raise BadInput("--verify-all needs a verifier. Leave --no-verifier out, here and in `teach`.")
    for path in paths:
        if not path.exists():
            raise BadInput(f"{path} does not exist. Name a picture or a folder of them.")
    files = [file for path in paths for file in (list_pictures(path) if path.is_dir() else [path])]
    cascade = Cascade(recipe, use_verifier=not no_verifier, verify_all=verify_all, engine=engine_name(engine))
    tablets: list[dict[str, Any]] = []
    names: Counter[str] = Counter()
    for file, findings in zip(files, inspect_files(files, recipe, cascade, track, dust_mm), strict=True):
        for finding in findings:
            tablets.append(_entry(file, finding))
            if heatmaps:
                names[name := _short_name(file)] += 1
                drawing = heatmaps / f"{name}_{names[name]}.png"
                write_picture(drawing, draw_finding(finding, file.name))
                tablets[-1]["heatmap"] = str(drawing)
    return print_json({"tablets": tablets}) if as_json else _print_verdicts(tablets)


def _entry(file: Path, finding: "Finding") -> dict[str, Any]:
    scores = {
        key: getattr(finding.judgement, key, None) for key in ("score", "stage1_score", "verifier_score")
    }
    return {
        "path": str(file),
        "verdict": "pass" if finding.passed else "reject",
        "reason": finding.reason,
        **{key: score if score and math.isfinite(score) else None for key, score in scores.items()},
    }


def _short_name(file: Path) -> str:
    """With its folder's, since data sets number each folder's pictures from 0."""
    return legible(f"{file.absolute().parent.resolve().name}_{file.stem}")[-NAME_LETTERS:].lstrip(".")


def _print_verdicts(tablets: list[dict[str, Any]]) -> None:
    for tablet in tablets:
        score = "-" if tablet["score"] is None else f"{tablet['score']:.2f}"
        line = f"{tablet['verdict']:<7}{score:>7}  {tablet['reason']:<10} {legible(tablet['path'])}"
        if tablet["verifier_score"]:
            line += f"  (stage 1 {tablet['stage1_score']:.2f}, stage 2 {tablet['verifier_score']:.2f})"
        out.print(line, style="green" if tablet["verdict"] == "pass" else "red")
    verdicts = Counter(tablet["verdict"] for tablet in tablets)
    out.print(f"{verdicts['pass']} passed, {verdicts['reject']} rejected. A score above 1 is a reject.")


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
    recipe, samples = load_recipe(recipe_folder), labelled_samples(dataset, category)
    with train_extra():
        from pillgate.training.evaluation import report
        from pillgate.training.evaluation.evaluate import evaluate as measure

    result, exhibits = measure(recipe, samples, track, engine_name(engine), dust_mm)
    if page:
        write_whole(
            page, report.to_html(result, exhibits, recipe.settings.band, category or dataset.resolve().name)
        )
    if as_json:
        return print_json(asdict(result))
    heading, *rows = report.table(result)
    table = Table(*heading, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(legible, row))
    out.print(table)
    out.print("Ranges are 95% intervals.\n")
    return out.print(facts([*report.summary(result), ("Report", legible(page or "add --report FILE.html"))]))
