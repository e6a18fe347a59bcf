"""recipe list and use, and reload."""

from typing import Annotated, Any

import typer

from pillgate.cli.output import AsJson, DaemonConfig, Why, aside, ask_daemon, out, print_json, table

app = typer.Typer()
recipe = typer.Typer(
    help="See and change the running daemon's recipe.",
    epilog="Example: pillgate recipe list",
    no_args_is_help=True,
)
app.add_typer(recipe, name="recipe")


@recipe.command("list", epilog="Example: pillgate recipe list")
def list_recipes(config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Show the recipes that the daemon can use."""
    answer = ask_daemon(config_file, "list_recipes")
    if as_json:
        return print_json(answer)
    rows = ((name, "in use" * (name == answer["in_use"])) for name in answer["recipes"])
    return out.print(table((f"In {answer['folder']}", ""), rows))


@recipe.command(epilog='Example: pillgate recipe use aspirin-500 --reason "next order"')
def use(
    name: Annotated[str, typer.Argument(help="As `recipe list` shows it.")],
    reason: Why,
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Change the recipe, between batches. It is for technicians, and holds through a restart."""
    with aside.status("Changing over"):
        answer = ask_daemon(config_file, "use_recipe", name=name, reason=reason)
    _show(answer, as_json)


@app.command(epilog='Example: pillgate reload --reason "new lamp"')
def reload(reason: Why, config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Read the configuration, calibration and recipe again. If one is bad, the daemon keeps the old."""
    with aside.status("Changing over"):
        answer = ask_daemon(config_file, "reload", reason=reason)
    _show(answer, as_json)


def _show(answer: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(answer)
    if answer["caution"]:
        out.print(answer["caution"], style="yellow")
    rows = [(key, answer["old"][key], value) for key, value in answer["new"].items()]
    return out.print(table(("Changed", "From", "To"), rows) if rows else "Nothing has changed.")
