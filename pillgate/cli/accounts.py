"""Named accounts, and their signatures on recipes and batches. They work with or without the daemon."""

import getpass
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pillgate.cli.operating import batch
from pillgate.cli.output import (
    DEFAULT_CONFIG,
    AsJson,
    AuditReason,
    BatchName,
    DaemonConfig,
    err,
    key_values,
    out,
    print_json,
    table,
)
from pillgate.cli.recipes import recipe
from pillgate.core.alarms import Role
from pillgate.core.errors import BadInput
from pillgate.core.roles import MEANINGS, Meaning, Subject

if TYPE_CHECKING:
    from pillgate.config.model import Config

account = typer.Typer(
    help="Make and change the accounts that log in to the console, and sign.",
    epilog="Example: pillgate account list",
    no_args_is_help=True,
)

RoleName = StrEnum("RoleName", {role.label: role.label for role in Role})  # type: ignore[misc]
BatchMeaning = StrEnum("BatchMeaning", {one: one for one in MEANINGS[Subject.BATCH]})  # type: ignore[misc]
AccountName = Annotated[str, typer.Argument(metavar="NAME", help="The account's name.")]
Signer = Annotated[str, typer.Option("--user", metavar="NAME", help="The account that signs.")]
RecipeName = Annotated[
    str, typer.Argument(metavar="RECIPE", help="As `recipe list` shows it, or its folder.")
]
_FULL_NAME = typer.Option(metavar="TEXT", help="The person's name, as signatures show it.")
_UNIX_USER = typer.Option(metavar="NAME", help="The same person's login on the PC, if it has another name.")
_ROLE = typer.Option(case_sensitive=False, help="What the account may do.")


def station_config(config_file: Path | None) -> "Config":
    from pillgate.config.loader import load_config

    if not config_file and not DEFAULT_CONFIG.exists():
        raise BadInput("Say which station this is for, with --config.")
    return load_config(config_file or DEFAULT_CONFIG, is_measured=False)


def _administer(config: "Config", command: str, **arguments: Any) -> dict[str, Any]:
    from pillgate.daemon.accounts.offline import administer

    return administer(config, command, **arguments)


def _password(prompt: str) -> str:
    """Never from an argument, which other users could see. A script gives each on a line of its input."""
    try:
        typed = getpass.getpass(f"{prompt}: ") if sys.stdin.isatty() else sys.stdin.readline(1000)
    except (EOFError, UnicodeError):
        typed = ""
    if password := typed.removeprefix("\ufeff").rstrip("\r\n"):
        return password
    raise BadInput("No password was given. Type it in a terminal, or put it on a line of the standard input.")


def _new_password(name: str) -> str:
    password = _password(f"New password for {name}")
    if sys.stdin.isatty() and password != _password("The same again"):
        raise BadInput("The two passwords differ. Try again.")
    return password


def _print_accounts(accounts: list[dict[str, Any]]) -> None:
    def state_of(one: dict[str, Any]) -> str:
        return f"locked until {one['locked_until'][11:16]} UTC" if one["state"] == "locked" else one["state"]

    rows = ((one["name"], one["full_name"], one["role"], one["unix_user"], state_of(one)) for one in accounts)
    out.print(table(("Account", "Full name", "Role", "Unix user", "State"), rows))


def _print_account(answer: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(answer)
    else:
        _print_accounts([answer])


@account.command("list", epilog="Example: pillgate account list")
def list_accounts(config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Show every account that the station has had."""
    answer = _administer(station_config(config_file), "list_accounts")
    if as_json:
        print_json(answer)
    elif answer["accounts"]:
        _print_accounts(answer["accounts"])
    else:
        out.print("There is no account, so the console is read-only. Make one with `pillgate account add`.")


@account.command(epilog='Example: pillgate account add qa1 --role qa --full-name "QA 1"')
def add(
    name: AccountName,
    role: Annotated[RoleName, _ROLE],
    full_name: Annotated[str, _FULL_NAME],
    unix_user: Annotated[str, _UNIX_USER] = "",
    reason: AuditReason = "",
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Make an account. It asks for the password, which its owner should type."""
    from pillgate.daemon.accounts.people import check_name

    config, name = station_config(config_file), check_name(name)
    particulars = {"name": name, "role": role.value, "full_name": full_name, "unix_user": unix_user}
    answer = _administer(config, "add_account", **particulars, password=_new_password(name), reason=reason)
    _print_account(answer, as_json)


@account.command(epilog='Example: pillgate account change operator1 --role technician --reason "trained"')
def change(
    name: AccountName,
    reason: AuditReason,
    role: Annotated[RoleName | None, _ROLE] = None,
    full_name: Annotated[str | None, _FULL_NAME] = None,
    unix_user: Annotated[str | None, _UNIX_USER] = None,
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Change an account's role or particulars. This logs it out."""
    particulars = {"role": role and role.value, "full_name": full_name, "unix_user": unix_user}
    _change(station_config(config_file), as_json, name=name, reason=reason, **particulars)


def _change(config: "Config", as_json: bool, **arguments: Any) -> None:
    _print_account(_administer(config, "change_account", **arguments), as_json)


@account.command(epilog='Example: pillgate account disable operator1 --reason "has left"')
def disable(
    name: AccountName, reason: AuditReason, config_file: DaemonConfig = None, as_json: AsJson = False
) -> None:
    """Bar an account at once. It keeps its name, and what it has signed stands."""
    _change(station_config(config_file), as_json, name=name, reason=reason, is_disabled=True)


@account.command(epilog='Example: pillgate account enable operator1 --reason "is back"')
def enable(
    name: AccountName, reason: AuditReason, config_file: DaemonConfig = None, as_json: AsJson = False
) -> None:
    """Give a disabled account back to the same person."""
    _change(station_config(config_file), as_json, name=name, reason=reason, is_disabled=False)


@account.command(epilog='Example: pillgate account unlock operator1 --reason "caps lock was on"')
def unlock(
    name: AccountName, reason: AuditReason, config_file: DaemonConfig = None, as_json: AsJson = False
) -> None:
    """End a lock-out before its time."""
    _change(station_config(config_file), as_json, name=name, reason=reason, unlock=True)


@account.command(epilog='Example: pillgate account reset operator1 --reason "forgotten"')
def reset(
    name: AccountName, reason: AuditReason, config_file: DaemonConfig = None, as_json: AsJson = False
) -> None:
    """Set a new password without the old one."""
    _change(station_config(config_file), as_json, name=name, reason=reason, password=_new_password(name))


@account.command(epilog="Example: pillgate account password operator1")
def password(name: AccountName, config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Change your own password. It asks for the old one first."""
    config = station_config(config_file)
    old, new = _password(f"Password of {name}"), _new_password(name)
    _print_account(_administer(config, "change_password", name=name, password=old, new_password=new), as_json)


def sign_as(config: "Config", user: str, as_json: bool, **record: str | None) -> None:
    """`record` is what `Signing.sign` takes, less the signer."""
    password = _password(f"To sign it as {record['meaning']}, type the password of {user}")
    with err.status("Checking and signing"):
        signature = _administer(config, "sign", user=user, password=password, **record)
    if as_json:
        print_json(signature)
    else:
        out.print(describe_signature(signature))


def describe_signature(signature: dict[str, Any]) -> str:
    words = "The {subject} {name} ({hash:.12}) was signed as {meaning} by {full_name} ({account}) at {time}."
    return words.format(**signature)


def _sign_recipe(
    name: str, meaning: Meaning, user: str, reason: str, config_file: Path | None, as_json: bool
) -> None:
    """It shows the recipe first, and signs only that very one."""
    from pillgate.daemon.accounts.subjects import glance_at_recipe, locate_recipe
    from pillgate.inference.provenance import describe

    config = station_config(config_file)
    folder = locate_recipe(config, name)
    shown = glance_at_recipe(folder)
    if shown.fault:
        raise BadInput(shown.fault)
    facts = [(key.capitalize(), value or "not stated") for key, value in describe(shown.provenance).items()]
    err.print(key_values([("Recipe", f"{folder} ({shown.hash[:12]})"), *facts]))
    record = {"name": str(folder.absolute()), "hash": shown.hash, "meaning": meaning, "comment": reason}
    sign_as(config, user, as_json, subject=Subject.RECIPE, **record)


@recipe.command(epilog="Example: pillgate recipe approve aspirin-500 --user qa1")
def approve(
    name: RecipeName,
    user: Signer,
    reason: AuditReason = "",
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Sign that this station may run a recipe. It is for QA, and never for the recipe's author."""
    _sign_recipe(name, Meaning.APPROVED, user, reason, config_file, as_json)


@recipe.command(epilog="Example: pillgate recipe adopt aspirin-500 --user technician1")
def adopt(
    name: RecipeName,
    user: Signer,
    reason: AuditReason = "",
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Sign as the author of an old recipe that names none, so that a second person can approve it."""
    _sign_recipe(name, Meaning.ADOPTED, user, reason, config_file, as_json)


@recipe.command(epilog='Example: pillgate recipe withdraw aspirin-500 --user qa1 --reason "new punches"')
def withdraw(
    name: RecipeName,
    user: Signer,
    reason: AuditReason,
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Take an approval back. A station that requires it stops passing under that recipe at once."""
    record = {"name": name, "meaning": Meaning.WITHDRAWN, "comment": reason}
    sign_as(station_config(config_file), user, as_json, subject=Subject.RECIPE, **record)


@batch.command(epilog="Example: pillgate batch sign 26-0412 --meaning released --user qa1")
def sign(
    name: BatchName,
    meaning: Annotated[BatchMeaning, typer.Option(case_sensitive=False, help="All but performed are QA's.")],
    user: Signer,
    reason: AuditReason = "",
    seal: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="From the report that you read; the batch must have it."),
    ] = None,
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Sign a closed batch. Its rows are verified against its seal first."""
    record = {"name": name, "meaning": Meaning(meaning), "comment": reason, "hash": seal}
    sign_as(station_config(config_file), user, as_json, subject=Subject.BATCH, **record)
