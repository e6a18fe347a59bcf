"""An account of each role on the rig's station, with random passwords, so that its console can be tried."""

import secrets
from pathlib import Path

from pillgate.core.control import ask

ACCOUNTS = {"operator1": "operator", "technician1": "technician", "qa1": "qa"}
SIGNS = "abcdefghjkmnpqrstuvwxyz23456789"  # none looks like another, or needs Shift
GROUPS, GROUP = 3, 4
REASON = "the rig gives new passwords at each start"


def issue_logins(control_socket: Path) -> dict[str, str]:
    """Passwords by user name. They are kept nowhere, so those of an earlier run are replaced."""
    known = {account["name"] for account in ask(control_socket, "list_accounts")["accounts"]}
    passwords = {name: _password() for name in ACCOUNTS}
    for name, role in ACCOUNTS.items():
        given = {"name": name, "password": passwords[name], "reason": REASON}
        if name in known:
            ask(control_socket, "change_account", **given)
        else:
            ask(
                control_socket,
                "add_account",
                **given,
                role=role,
                full_name=f"The rig's {role.replace('qa', 'QA')}",
            )
    return passwords


def _password() -> str:
    return "-".join("".join(secrets.choice(SIGNS) for _ in range(GROUP)) for _ in range(GROUPS))
