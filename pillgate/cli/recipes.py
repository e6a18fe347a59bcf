"""teach, inspect and evaluate."""

from collections import Counter
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from pillgate.cli.output import AsJson, NoVerifier, Seed, facts, out, print_json, track, train_extra
from pillgate.core.errors import BadInput

app = typer.Typer()

RecipeFolder = Annotated[Path, typer.Argument(metavar="RECIPE", help="A folder made by `teach`.")]
DEFAULT_STEPS = 2000
Steps = Annotated[int, typer.Option(min=20, max=100_000, help="Teaching steps, of four tablets each.")]


class Preset(StrEnum):
    COMPACT = "compact"


@app.command(epilog="Example: pillgate teach captured/aspirin --out recipes/aspirin")
def teach(
    good_dir: Annotated[Path, typer.Argument(help="Photographs or captured pictures of good tablets.")],
    recipe: Annotated[Path, typer.Option("--out", metavar="RECIPE", help="The folder to write.")],
    preset: Annotated[Preset, typer.Option(help="The size of the networks.")] = Preset.COMPACT,
    false_reject_rate: Annotated[
        float, typer.Option(min=0.0001, max=0.2, help="The share of good tablets that may be rejected.")
    ] = 0.01,
    mm_per_px: Annotated[
        float | None, typer.Option(min=0.001, max=1, help="The scale of photographs from the line's camera.")
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(help="The teacher's safetensors file, for a PC with no internet.")
    ] = None,
    steps: Steps = DEFAULT_STEPS,
    no_verifier: NoVerifier = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn a product from pictures of good tablets."""
    with train_extra():
        from pillgate.inference import teaching

        options = teaching.Options(seed, false_reject_rate, steps, mm_per_px, weights)
        taught = teaching.teach(good_dir, recipe, options, track)
    if as_json:
        return print_json(asdict(taught))
    for path, why in taught.set_aside.items():
        out.print(f"Set aside {path}: {why}", style="yellow")
    low, high = taught.likely_false_reject_rates
    rows = [
        ("Recipe", f"{recipe} ({taught.recipe})"),
        ("Good tablets", f"{taught.taught_on} taught on, {taught.held_out} held out"),
        (
            "False rejects",
            f"{100 * false_reject_rate:g}% asked for; {taught.held_out_rejected} held out failed",
        ),
        (
            "",
            f"{taught.held_out} tablets place the real rate between {low:.2%} and {high:.2%}, 9 times in 10",
        ),
        ("Plain defects", f"{taught.plain_defects_caught:.0%} of synthetic ones caught"),
        ("Engine", f"{taught.engine}, within {taught.parity_error:.1%} of the reference"),
        (
            "Scale",
            f"{taught.mm_per_px} mm a pixel" if taught.mm_per_px else "unknown, so not for the line yet",
        ),
    ]
    return out.print(facts(rows))


@app.command(epilog="Example: pillgate inspect recipes/aspirin returns/ --heatmaps why/")
def inspect(
    recipe_folder: RecipeFolder,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Pictures, or folders of them.")],
    heatmaps: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw why, into this folder.")] = None,
    as_json: AsJson = False,
) -> None:
    """Judge pictures. The status is 0 whatever the verdicts."""
    from pillgate.imaging.files import list_pictures, write_picture
    from pillgate.inference.heatmaps import draw_finding
    from pillgate.inference.inspection import inspect_file
    from pillgate.inference.recipe import load_recipe
    from pillgate.inference.scorer import open_scorer

    recipe = load_recipe(recipe_folder)
    for path in paths:
        if not path.exists():
            raise BadInput(f"{path} does not exist. Name a picture or a folder of them.")
    files = [file for path in paths for file in (list_pictures(path) if path.is_dir() else [path])]
    scorer = open_scorer(recipe)
    tablets: list[dict[str, Any]] = []
    names: Counter[str] = Counter()
    for file in track(files, "Inspecting"):
        for finding in inspect_file(file, recipe.product, scorer):
            tablet = {
                "path": str(file),
                "verdict": "pass" if finding.passed else "reject",
                "reason": finding.reason,
                "score": finding.score,
                "stage1_score": finding.score,
                "verifier_score": None,
            }
            if heatmaps:
                name = f"{file.resolve().parent.name}_{file.stem}"
                names[name] += 1
                drawing = heatmaps / f"{name}_{names[name]}.png"
                write_picture(drawing, draw_finding(finding, file.name))
                tablet["heatmap"] = str(drawing)
            tablets.append(tablet)
    if as_json:
        return print_json({"tablets": tablets})
    for tablet in tablets:
        score = "-" if tablet["score"] is None else f"{tablet['score']:.2f}"
        line = f"{tablet['verdict']:<7}{score:>7}  {tablet['reason']:<10} {tablet['path']}"
        out.print(line, style="green" if tablet["verdict"] == "pass" else "red")
    verdicts = Counter(tablet["verdict"] for tablet in tablets)
    return out.print(
        f"{verdicts['pass']} passed, {verdicts['reject']} rejected. A score above 1 is a reject."
    )


@app.command(epilog="Example: pillgate evaluate recipes/capsule mvtec/capsule")
def evaluate(
    recipe_folder: RecipeFolder,
    dataset: Annotated[Path, typer.Argument(help="A folder in MVTec layout; only test/ is read.")],
    as_json: AsJson = False,
) -> None:
    """Measure a recipe on labelled pictures."""
    from pillgate.inference.recipe import load_recipe
    from pillgate.inference.scorer import open_scorer

    with train_extra():
        from pillgate.inference import evaluation

    recipe = load_recipe(recipe_folder)
    result = evaluation.evaluate(recipe, open_scorer(recipe), dataset, track)
    if as_json:
        return print_json(asdict(result))
    rows = [
        ("Recipe", f"{result.recipe} on {result.engine}"),
        ("Image AUROC", f"{result.image_auroc:.2f}"),
        ("Average precision", f"{result.average_precision:.2f}"),
        ("Pixel AUROC", "needs masks" if result.pixel_auroc is None else f"{result.pixel_auroc:.2f}"),
        ("AU-PRO", "needs masks" if result.au_pro is None else f"{result.au_pro:.2f}"),
        ("Escapes", f"{result.escapes} of {result.defective} defective"),
        ("False rejects", f"{result.false_rejects} of {result.good} good"),
        ("Rejected by outline", f"{result.rejected_unscored}, left out of the pixel figures"),
        *(
            (f"  {kind}", f"{row['passed']} of {row['pictures']} passed")
            for kind, row in result.kinds.items()
        ),
    ]
    return out.print(facts(rows))
