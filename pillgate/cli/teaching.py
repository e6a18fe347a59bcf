"""teach and distil."""

from collections.abc import Callable
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pillgate.cli.output import (
    AsJson,
    NoVerifier,
    Seed,
    key_values,
    out,
    print_json,
    track,
    train_extra,
)
from pillgate.core.errors import BadInput
from pillgate.core.files import legible
from pillgate.core.scanning import Sees
from pillgate.inference.defects.sensitivity import SmallestDefect
from pillgate.training.options import COMPACT_STEPS, FALSE_REJECT_RATE, VERIFIER_MS, TeachOptions

if TYPE_CHECKING:
    from pillgate.training.preview import CameraReport, PreviewReport
    from pillgate.training.teach import Taught

app = typer.Typer()

Rows = list[tuple[str, str]]
Weights = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Pretrained networks, each in a folder of its name, for a PC with no internet."
    ),
]


class PresetName(StrEnum):
    COMPACT = "compact"
    PAPER = "paper"


class DeviceName(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


def _multiple_of_8(number: int | None) -> int | None:
    if number and number % 8:
        raise typer.BadParameter("it must be a multiple of 8.")
    return number


@app.command(epilog="Example: pillgate teach captured/aspirin --out recipes/aspirin")
def teach(
    good_dir: Annotated[Path, typer.Argument(help="Photographs or captured pictures of good tablets.")],
    recipe: Annotated[
        Path | None, typer.Option("--out", metavar="RECIPE", help="The folder to write.")
    ] = None,
    preview: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Train nothing. Write the outlines and the aligned crops here."),
    ] = None,
    product: Annotated[
        str, typer.Option(metavar="NAME", help="What the tablets are. A batch must then name the same.")
    ] = "",
    camera: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SEES[,MM_PER_PX]",
            help="For photographs from several cameras: a subfolder, and top, underside or side; repeatable.",
        ),
    ] = None,
    faces: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=2,
            help="1 if top and underside are alike, and 2 if they differ; else the pictures tell.",
        ),
    ] = None,
    preset: Annotated[
        PresetName, typer.Option(help="compact suits a CPU; paper needs a GPU.")
    ] = PresetName.COMPACT,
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
    crop_mm_per_px: Annotated[
        float | None,
        typer.Option(
            min=0.001, max=1, help="What the networks see. Finer finds smaller defects, and is slower."
        ),
    ] = None,
    verifier_ms: Annotated[
        float,
        typer.Option(min=0.1, max=1000, help="What stage 2 may add to a good tablet's time, on average."),
    ] = VERIFIER_MS,
    weights: Weights = None,
    steps: Annotated[
        int | None,
        typer.Option(min=20, max=1_000_000, help=f"Teaching steps; compact takes {COMPACT_STEPS}."),
    ] = None,
    verifier_steps: Annotated[
        int | None,
        typer.Option(min=20, max=1_000_000, help="Those of stage 2, which otherwise follow --steps."),
    ] = None,
    teacher: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="paper: made by `distil`, or EfficientAD's PDN weights."),
    ] = None,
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
            callback=_multiple_of_8,
            help="paper: teach stage 1 on windows of this side, for a CPU.",
        ),
    ] = None,
    width: Annotated[
        int | None,
        typer.Option(
            min=8, max=256, callback=_multiple_of_8, help="paper: of stage 1's first layer; 64 suits a CPU."
        ),
    ] = None,
    small_autoencoder: Annotated[
        bool,
        typer.Option("--small-autoencoder", help="paper: teach one, in place of Stable Diffusion's."),
    ] = False,
    device: Annotated[
        DeviceName, typer.Option(help="What to teach on; auto takes a card if torch can use it.")
    ] = DeviceName.AUTO,
    no_verifier: NoVerifier = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn a product from pictures of good tablets. If interrupted, the same command resumes."""
    if preview:
        _preview(good_dir, preview, camera or [], faces, as_json=as_json)
        return
    if not recipe:
        raise BadInput("Name the recipe to write with --out RECIPE, or only look with --preview DIR.")
    options = TeachOptions(
        seed=seed,
        false_reject_rate=false_reject_rate,
        steps=steps,
        verifier_steps=verifier_steps,
        preset=preset.value,
        verifier=not no_verifier,
        mm_per_px=mm_per_px,
        crop_mm_per_px=crop_mm_per_px,
        verifier_ms=verifier_ms,
        weights=weights,
        defects=defects,
        forget_defects=forget_defects,
        teacher=teacher,
        natural=natural,
        denoiser=denoiser,
        window_px=window_px,
        width=width,
        small_autoencoder=small_autoencoder,
        device=device.value,
        product=product,
        cameras=camera or (),
        faces=faces,
    )
    from pillgate.training.teach import teach as teach_recipe

    with train_extra():
        taught = teach_recipe(good_dir, recipe, options, track)
    heading = "Recipe", f"{legible(recipe)} ({taught[0].report.recipe})"
    _print_cameras(taught, [heading], _what_was_taught, as_json=as_json)


def _preview(good_dir: Path, folder: Path, cameras: list[str], faces: int | None, *, as_json: bool) -> None:
    from pillgate.training.preview import write_preview

    _print_cameras(
        write_preview(good_dir, folder, track, cameras, faces), [], _what_was_seen, as_json=as_json
    )


def _print_cameras(
    cameras: list["CameraReport[Any]"], heading: Rows, rows_of: Callable[[Any], Rows], *, as_json: bool
) -> None:
    from pillgate.inference.description import with_cameras

    set_aside = {path: why for one in cameras for path, why in one.report.set_aside.items()}
    if as_json:
        reports = {one.name: asdict(one.report) | _place_of(one) for one in cameras}
        print_json(with_cameras(reports) | {"set_aside": set_aside})
        return
    for path, why in set_aside.items():
        out.print(legible(f"Set aside {path}: {why}"), style="yellow")
    rows = [*heading, *_faces_rows(cameras)]
    for one in cameras:
        if one.name:
            rows += [("", ""), ("Camera", f"{one.name}, which sees the {one.sees or 'tablet'}")]
        if counts := one.two_faces:
            rows.append(
                ("Faces", f"{counts.first} show face 1, {counts.second} face 2; {counts.unclear} unclear")
            )
        rows += rows_of(one.report)
    out.print(key_values(rows))


def _place_of(camera: "CameraReport[Any]") -> dict[str, Any]:
    two_faces = asdict(camera.two_faces) if camera.two_faces else None
    return {"sees": camera.sees, "two_faces": two_faces} if camera.name else {}


def _faces_rows(cameras: list["CameraReport[Any]"]) -> Rows:
    if counts := next((one.two_faces for one in cameras if one.two_faces), None):
        return [("Product", f"two faces, told by their {counts.told_by}; a tablet must show one of each")]
    if {Sees.TOP, Sees.UNDERSIDE} <= {one.sees for one in cameras}:
        return [("Product", "no two faces are told apart, so each view is judged by itself; see --faces")]
    return [("Product", "each view is judged by itself")] if len(cameras) > 1 else []


def _what_was_seen(preview: "PreviewReport") -> Rows:
    from pillgate.training.dataset import FEWEST_PICTURES

    too_few = f"; teaching needs {FEWEST_PICTURES} pictures" if preview.pictures < FEWEST_PICTURES else ""
    return [
        ("Tablets", f"{preview.tablets} in {preview.pictures} usable pictures{too_few}"),
        ("Size", f"{preview.length_px:.0f} x {preview.width_px:.0f} pixels"),
        ("Outlines", f"{legible(preview.sheet)}: each must hold the whole tablet, and no shadow"),
        ("Crops", f"{legible(preview.crops)}: the tablets must all lie the same way round"),
    ]


def _what_was_taught(taught: "Taught") -> Rows:
    proof = taught.proof
    low, high = proof.likely_false_reject_rates
    faces = "; two faces" if taught.faces == 2 else ""
    rows = [
        ("Good tablets", f"{taught.taught_on} taught on, {taught.held_out} held out{faces}"),
        (
            "False rejects",
            f"{100 * taught.false_reject_rate:.3g}% asked for; {proof.held_out_rejected} held out failed",
        ),
        (
            "",
            f"{taught.held_out} tablets place the real rate between {low:.1%} and {high:.1%}, 9 times in 10",
        ),
        ("Plain defects", f"{proof.plain_defects_caught:.0%} of synthetic ones caught"),
    ]
    faint = proof.faint_defects_caught
    if faint and proof.doubt_band:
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
    resolution = f", of {taught.crop_mm_per_px:.3g} mm" if taught.crop_mm_per_px else ""
    rows += [("Crop", "{} x {} pixels".format(*taught.crop_px) + resolution)]
    size = "{length[low]:g} to {length[high]:g} {unit} long, {width[low]:g} to {width[high]:g} {unit} wide"
    colour = "{colour_delta_e:g} delta E; shade {shade_percent[low]:+g} to {shade_percent[high]:+g}%"
    rows += [("Size limits", size.format(**taught.limits)), ("Colour limits", colour.format(**taught.limits))]
    if taught.smallest_defect:
        rows.append(("Smallest defect", SmallestDefect(**taught.smallest_defect).summary()))
    if taught.taught_kinds:
        rows.append(("Your kinds", ", ".join(taught.taught_kinds)))
    if taught.known_defects:
        rows.append(("Known defects", f"{taught.known_defects} pictures kept, all caught"))
    for number, (engine, error) in enumerate(zip(proof.engines, proof.parity_errors, strict=True), 1):
        rows.append((f"Stage {number}", f"{engine}, within {error:.1%} of the reference"))
    scale = f"{taught.mm_per_px} mm a pixel" if taught.mm_per_px else "unknown, so not for the line yet"
    return [*rows, ("Device", taught.device), ("Scale", scale)]


@app.command(epilog="Example: pillgate distil imagenet/train --out teacher.safetensors")
def distil(
    natural_dir: Annotated[Path, typer.Argument(help="Natural pictures: the more varied, the better.")],
    teacher: Annotated[Path, typer.Option("--out", metavar="FILE", help="The safetensors file to write.")],
    source: Annotated[str, typer.Option(help="The timm network to follow.")] = "wide_resnet101_2.tv_in1k",
    steps: Annotated[int, typer.Option(min=1, max=1_000_000, help="Teaching steps.")] = 60_000,
    batch: Annotated[int, typer.Option(min=1, max=256, help="Pictures in a step.")] = 16,
    side_px: Annotated[
        int, typer.Option(min=48, max=512, callback=_multiple_of_8, help="Of each picture.")
    ] = 256,
    width: Annotated[
        int,
        typer.Option(
            min=8, max=256, callback=_multiple_of_8, help="Of the first layer; every network scales with it."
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
        from pillgate.training.models.student_teacher import distillation

    options = distillation.DistilOptions(source, steps, batch, side_px, learning_rate, seed, width, weights)
    done = distillation.distil(natural_dir, teacher, options, track)
    if as_json:
        print_json(asdict(done))
        return
    rows = [
        ("Teacher", legible(teacher)),
        ("Pictures", f"{done.taught_on} taught on, {done.held_out} held out"),
        (
            "Follows its source",
            f"correlation {done.correlation:.2f} on those held out; {done.correlation_before:.2f} at first",
        ),
    ]
    out.print(key_values(rows))
