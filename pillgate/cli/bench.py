"""bench."""

from typing import Annotated, Any

import typer

from pillgate.cli.output import (
    AsJson,
    Engine,
    EngineOption,
    NoVerifier,
    RecipeFolder,
    facts,
    out,
    print_json,
    track,
)
from pillgate.core.errors import CheckFailed

app = typer.Typer()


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
        out.print(facts(_rows(report)))
    if report["max_rate_per_s"] is None:
        raise CheckFailed(f"This PC holds no rate within {deadline_ms:g} ms. Raise --deadline-ms.")


def _rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    rate = report["max_rate_per_s"]
    return [
        ("Engine", " + ".join(report["engines"])),
        *((step.capitalize(), f"{ms:.2f} ms a tablet") for step, ms in report["steps_ms"].items()),
        *(
            (f"Batches of {size}", f"{rate:,.0f} crops a second")
            for size, rate in report["crops_per_s"].items()
        ),
        *(
            (f"At {trial['rate_per_s']:,.0f} a second", "{late} late of {tablets:,}".format(**trial))
            for trial in report["trials"]
        ),
        ("This PC holds", f"{rate:,.0f} tablets a second, {3600 * rate:,.0f} an hour" if rate else "no rate"),
    ]
