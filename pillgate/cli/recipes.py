"""teach, distil, inspect and evaluate."""

import math
from collections import Counter
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from pillgate.cli.output import (
    AsJson,
    Engine,
    EngineOption,
    NoVerifier,
    Seed,
    engine_name,
    facts,
    out,
    print_json,
    track,
    train_extra,
)
from pillgate.core.errors import BadInput
from pillgate.core.files import can_create, legible, write_whole
from pillgate.inference.options import COMPACT_STEPS, FALSE_REJECT_RATE, Options

if TYPE_CHECKING:
    from pillgate.inference.teaching import Taught

app = typer.Typer()

RecipeFolder = Annotated[Path, typer.Argument(metavar="RECIPE", help="A folder made by `teach`.")]
DEFAULT_STEPS = COMPACT_STEPS
NAME_LETTERS = 56  # a letter may take four of the 255 bytes of a file's name
Steps = Annotated[int, typer.Option(min=20, max=1_000_000, help="Teaching steps, of four tablets each.")]
Weights = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Pretrained networks, each in a folder of its name, for a PC with no internet."
    ),
]


class Preset(StrEnum):
    COMPACT = "compact"
    PAPER = "paper"


def _eights(number: int | None) -> int | None:
    if number and number % 8:
        raise typer.BadParameter("it must be a multiple of 8.")
    return number


@app.command(epilog="Example: pillgate teach captured/aspirin --out recipes/aspirin")
def teach(
    good_dir: Annotated[Path, typer.Argument(help="Photographs or captured pictures of good tablets.")],
    recipe: Annotated[Path, typer.Option("--out", metavar="RECIPE", help="The folder to write.")],
    preset: Annotated[Preset, typer.Option(help="compact suits a CPU; paper needs a GPU.")] = Preset.COMPACT,
    false_reject_rate: Annotated[
        float, typer.Option(min=0.0001, max=0.2, help="The share of good tablets that may be rejected.")
    ] = FALSE_REJECT_RATE,
    defects: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Real defects, which the recipe keeps and must always catch."),
    ] = None,
    forget_defects: Annotated[
        bool, typer.Option("--forget-defects", help="Drop those kept by the recipe that is replaced.")
    ] = False,
    mm_per_px: Annotated[
        float | None, typer.Option(min=0.001, max=1, help="The scale of photographs from the line's camera.")
    ] = None,
    weights: Weights = None,
    steps: Annotated[
        int | None,
        typer.Option(min=20, max=1_000_000, help=f"Teaching steps; compact takes {DEFAULT_STEPS}."),
    ] = None,
    verifier_steps: Annotated[
        int | None,
        typer.Option(min=20, max=1_000_000, help="Those of stage 2, which otherwise follow --steps."),
    ] = None,
    teacher: Annotated[Path | None, typer.Option(metavar="FILE", help="paper: made by `distil`.")] = None,
    natural: Annotated[
        Path | None, typer.Option(metavar="DIR", help="paper: natural pictures, for the penalty.")
    ] = None,
    denoiser: Annotated[
        Path | None, typer.Option(metavar="DIR", help="paper: a Stable Diffusion U-Net to start from.")
    ] = None,
    window_px: Annotated[
        int | None,
        typer.Option(
            min=48,
            max=256,
            callback=_eights,
            help="paper: teach stage 1 on windows of this side, for a CPU.",
        ),
    ] = None,
    no_verifier: NoVerifier = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn a product from pictures of good tablets. If interrupted, the same command resumes."""
    options = Options(
        seed=seed,
        false_reject_rate=false_reject_rate,
        steps=steps,
        verifier_steps=verifier_steps,
        preset=preset.value,
        verifier=not no_verifier,
        mm_per_px=mm_per_px,
        weights=weights,
        defects=defects,
        forget_defects=forget_defects,
        teacher=teacher,
        natural=natural,
        denoiser=denoiser,
        window_px=window_px,
    )
    with train_extra():
        from pillgate.inference import teaching

        taught = teaching.teach(good_dir, recipe, options, track)
    if as_json:
        return print_json(asdict(taught))
    for path, why in taught.set_aside.items():
        out.print(legible(f"Set aside {path}: {why}"), style="yellow")
    return out.print(facts([("Recipe", f"{legible(recipe)} ({taught.recipe})"), *_what_was_taught(taught)]))


def _what_was_taught(taught: "Taught") -> list[tuple[str, str]]:
    proof = taught.proof
    low, high = proof.likely_false_reject_rates
    faces = "; two faces" if taught.faces == 2 else ""
    rows = [
        ("Good tablets", f"{taught.taught_on} taught on, {taught.held_out} held out{faces}"),
        (
            "False rejects",
            f"{100 * taught.false_reject_rate:g}% asked for; {proof.held_out_rejected} held out failed",
        ),
        (
            "",
            f"{taught.held_out} tablets place the real rate between {low:.1%} and {high:.1%}, 9 times in 10",
        ),
        ("Plain defects", f"{proof.plain_defects_caught:.0%} of synthetic ones caught"),
    ]
    if (faint := proof.faint_defects_caught) and proof.doubt_band:
        rows += [
            (
                "Faint defects",
                f"{faint.cascade:.0%} of synthetic ones caught; {faint.stage1:.0%} by stage 1 alone",
            ),
            (
                "Doubt band",
                "{:.2f} to {:.2f}; {} held out went to stage 2".format(
                    *proof.doubt_band, proof.held_out_doubted
                ),
            ),
        ]
    elif faint:
        rows.append(("Doubt band", "none: the verifier did worse than stage 1, which will judge alone"))
    if taught.known_defects:
        rows.append(("Known defects", f"{taught.known_defects} pictures kept, all caught"))
    for number, (engine, error) in enumerate(zip(proof.engines, proof.parity_errors, strict=True), 1):
        rows.append((f"Stage {number}", f"{engine}, within {error:.1%} of the reference"))
    scale = f"{taught.mm_per_px} mm a pixel" if taught.mm_per_px else "unknown, so not for the line yet"
    return [*rows, ("Scale", scale)]


@app.command(epilog="Example: pillgate distil imagenet/train --out teacher.safetensors")
def distil(
    natural_dir: Annotated[Path, typer.Argument(help="Natural pictures: the more varied, the better.")],
    teacher: Annotated[Path, typer.Option("--out", metavar="FILE", help="The safetensors file to write.")],
    source: Annotated[str, typer.Option(help="The timm network to follow.")] = "wide_resnet101_2.tv_in1k",
    steps: Annotated[int, typer.Option(min=1, max=1_000_000, help="Teaching steps.")] = 60_000,
    batch: Annotated[int, typer.Option(min=1, max=256, help="Pictures in a step.")] = 16,
    side_px: Annotated[int, typer.Option(min=48, max=512, callback=_eights, help="Of each picture.")] = 256,
    width: Annotated[
        int,
        typer.Option(
            min=8, max=256, callback=_eights, help="Of the first layer; every network scales with it."
        ),
    ] = 256,
    learning_rate: Annotated[
        float, typer.Option(min=1e-6, max=0.01, help="Its peak; raise it for a short run.")
    ] = 1e-4,
    weights: Weights = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Make the static teacher of preset paper. If interrupted, the same command resumes."""
    with train_extra():
        from pillgate.inference.student_teacher import distilling

    options = distilling.Options(source, steps, batch, side_px, learning_rate, seed, width, weights)
    done = distilling.distil(natural_dir, teacher, options, track)
    if as_json:
        return print_json(asdict(done))
    rows = [
        ("Teacher", legible(teacher)),
        ("Pictures", f"{done.taught_on} taught on, {done.held_out} held out"),
        (
            "Follows its source",
            f"correlation {done.correlation:.2f} on those held out; {done.correlation_before:.2f} at first",
        ),
    ]
    return out.print(facts(rows))


@app.command(epilog="Example: pillgate inspect recipes/aspirin returns/ --heatmaps why/")
def inspect(
    recipe_folder: RecipeFolder,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Pictures, or folders of them.")],
    heatmaps: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw why, into this folder.")] = None,
    verify_all: Annotated[
        bool, typer.Option("--verify-all", help="Run stage 2 on every tablet. No verdict changes.")
    ] = False,
    no_verifier: NoVerifier = False,
    engine: EngineOption = Engine["auto"],
    as_json: AsJson = False,
) -> None:
    """Judge pictures. The status is 0 whatever the verdicts."""
    from pillgate.imaging.files import list_pictures, write_picture
    from pillgate.inference.cascade import Cascade
    from pillgate.inference.heatmaps import draw_finding
    from pillgate.inference.inspection import inspect_files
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
    for file, findings in zip(files, inspect_files(files, recipe, cascade, track), strict=True):
        for finding in findings:
            scores = {
                key: getattr(finding.judgement, key, None)
                for key in ("score", "stage1_score", "verifier_score")
            }
            tablet = {
                "path": str(file),
                "verdict": "pass" if finding.passed else "reject",
                "reason": finding.reason,
                **{key: score if score and math.isfinite(score) else None for key, score in scores.items()},
            }
            if heatmaps:
                name = legible(f"{file.absolute().parent.resolve().name}_{file.stem}")[-NAME_LETTERS:].lstrip(
                    "."
                )
                names[name] += 1
                drawing = heatmaps / f"{name}_{names[name]}.png"
                write_picture(drawing, draw_finding(finding, file.name))
                tablet["heatmap"] = str(drawing)
            tablets.append(tablet)
    if as_json:
        return print_json({"tablets": tablets})
    for tablet in tablets:
        score = "-" if tablet["score"] is None else f"{tablet['score']:.2f}"
        line = f"{tablet['verdict']:<7}{score:>7}  {tablet['reason']:<10} {legible(tablet['path'])}"
        if tablet["verifier_score"]:
            line += f"  (stage 1 {tablet['stage1_score']:.2f}, stage 2 {tablet['verifier_score']:.2f})"
        out.print(line, style="green" if tablet["verdict"] == "pass" else "red")
    verdicts = Counter(tablet["verdict"] for tablet in tablets)
    return out.print(
        f"{verdicts['pass']} passed, {verdicts['reject']} rejected. A score above 1 is a reject."
    )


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
    engine: EngineOption = Engine["auto"],
    as_json: AsJson = False,
) -> None:
    """Measure a recipe on labelled pictures: each stage alone, and the cascade."""
    from pillgate.imaging.dataset import labelled_samples
    from pillgate.inference.recipe import load_recipe

    with train_extra():
        from pillgate.inference import evaluation, report

    if page and (page.suffix.lower() not in (".html", ".htm") or page.is_dir() or not can_create(page)):
        raise BadInput(
            f"Cannot write the report to {page}. Name an .html file in a folder that you may write to."
        )
    recipe = load_recipe(recipe_folder)
    result, evidence = evaluation.evaluate(
        recipe, labelled_samples(dataset, category), track, engine_name(engine)
    )
    if page:
        write_whole(
            page, report.to_html(result, evidence, recipe.settings.band, category or dataset.resolve().name)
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
