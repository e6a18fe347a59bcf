"""The commands that list a station's recipes and choose one."""

from typing import Annotated, Any

import typer

from pillgate.cli.operating import print_changes
from pillgate.cli.output import AsJson, AuditReason, DaemonConfig, ask_daemon, err, out, print_json, table
from pillgate.cli.recipes import tuning

recipe = typer.Typer(
    help="See, tune and change the station's recipes.",
    epilog="Example: pillgate recipe list",
    no_args_is_help=True,
)
recipe.add_typer(tuning.app)


@recipe.command("list", epilog="Example: pillgate recipe list")
def list_recipes(config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Show the recipes that the daemon can use."""
    answer = ask_daemon(config_file, "list_recipes")
    if as_json:
        print_json(answer)
        return

    def state_of(one: dict[str, Any]) -> str:
        if one["trouble"]:
            return "damaged"
        if one["name"] == answer["in_use"]:
            return "in use"
        return "draft" if one["is_draft"] else ""

    rows = (
        (one["name"], one["product"], one["version"], (one["approval"] or {}).get("account"), state_of(one))
        for one in answer["details"]
    )
    out.print(table((f"In {answer['folder']}", "Product", "Version", "Approved by", ""), rows))


@recipe.command(epilog='Example: pillgate recipe use aspirin-500 --reason "next order"')
def use(
    name: Annotated[str, typer.Argument(help="As `recipe list` shows it.")],
    reason: AuditReason,
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Change the recipe, between batches. It is for technicians, and holds through a restart."""
    with err.status("Changing over"):
        answer = ask_daemon(config_file, "use_recipe", name=name, reason=reason)
    print_changes(answer, as_json)
