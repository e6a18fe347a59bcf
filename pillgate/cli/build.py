"""build."""

import time
from dataclasses import asdict
from typing import Annotated, Any

import typer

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
)
from pillgate.core.errors import BadInput
from pillgate.core.files import can_create
from pillgate.inference.engines.cache import cache_folder

app = typer.Typer()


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
    from pillgate.inference.cascade import open_verifier
    from pillgate.inference.detector import open_detector
    from pillgate.inference.recipe import load_recipe

    recipe, cache = load_recipe(recipe_folder), cache_folder()
    if not can_create(cache / "engine"):
        raise BadInput(f"Cannot write the cache {cache}. Name another folder in the variable PILLGATE_CACHE.")
    stages = []
    for opened in [open_detector, open_verifier][: 1 + bool(recipe.stage2 and not no_verifier)]:
        began = time.monotonic()
        stage = opened(recipe, 0, engine_name(engine), track, anew=anew)
        proof = {"parity_error": stage.parity_error, "threshold": stage.threshold}
        stages.append(asdict(stage.choice) | proof | {"seconds": round(time.monotonic() - began, 2)})
    if as_json:
        return print_json({"recipe": recipe.id, "cache": str(cache), "stages": stages})
    rows = [row for number, stage in enumerate(stages, 1) for row in _rows(number, stage)]
    return out.print(facts([("Recipe", recipe.id), *rows, ("Cache", cache)]))


def _rows(number: int, stage: dict[str, Any]) -> list[tuple[str, str]]:
    how = "checked against its cached proof" if stage["cached"] else "proved"
    return [
        (f"Stage {number}", f"{stage['engine']} on {stage['device']}, with {stage['library']}"),
        ("", f"within {stage['parity_error']:.1%} of the reference; {how} in {stage['seconds']:.1f} s"),
        *(("", f"not {name}: {why}") for name, why in stage["passed_over"].items()),
    ]
