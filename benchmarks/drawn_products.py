"""Teaches each of the rig's drawn products, at any angle under one lamp, and tries it with strangers."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from pillgate.core.progress import silently
from pillgate.inference.cascade import Cascade
from pillgate.inference.inspection import PictureInspector
from pillgate.inference.recipe import load_recipe
from pillgate.rig.drawn import PRODUCTS, draw_dataset, draw_tablet
from pillgate.training.evaluation.evaluate import evaluate
from pillgate.training.labelled import labelled_samples
from pillgate.training.options import TeachOptions
from pillgate.training.synthetic_defects import SyntheticDefect
from pillgate.training.teach import teach

COUNTS = 120, 40, 4  # to teach from, good to test, and of each kind of defect
OF_EACH_STRANGER = 6


def strangers(design):
    red, green, blue = design.colour
    yield replace(design, colour=(red, round(0.85 * green), round(0.7 * blue)))
    yield replace(design, length_px=0.9 * design.length_px, width_px=0.9 * design.width_px)
    yield replace(design, imprint=design.imprint[:-1] + "8", back_imprint=None)


def main(
    names: Annotated[list[str] | None, typer.Argument()] = None, steps: int = 2000, seed: int = 0
) -> None:
    rng = np.random.default_rng(seed)
    for name in names or PRODUCTS:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            draw_dataset(
                folder, PRODUCTS[name], COUNTS, seed, silently, tuple(SyntheticDefect), any_angle=True
            )
            teach(folder / "train/good", folder / "recipe", TeachOptions(seed, steps=steps), silently)
            recipe = load_recipe(folder / "recipe")
            stages = evaluate(recipe, labelled_samples(folder), silently)[0].stages
        inspector, passed = PictureInspector(recipe, Cascade(recipe), names_defects=False), []
        for stranger in strangers(PRODUCTS[name]):
            pictures = [
                draw_tablet(stranger, None, rng, rng.uniform(0, 360))[0] for _ in range(OF_EACH_STRANGER)
            ]
            passed.append(sum(inspector.inspect(picture)[0].passed for picture in pictures))
        escapes, false_rejects = stages["cascade"].escapes, stages["cascade"].false_rejects
        print(
            f"{name:<10} AUROC {' / '.join(f'{each.image_auroc:.1f}' for each in stages.values())}  "
            f"escapes {escapes.count}/{escapes.of}  false rejects {false_rejects.count}/{false_rejects.of}  "
            f"strangers passed, by colour, size and imprint: {passed} of {OF_EACH_STRANGER}  "
            f"band: {recipe.settings.band}",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
