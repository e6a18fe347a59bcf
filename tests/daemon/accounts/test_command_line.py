"""Accounts and signatures as a person types them, with the real hashes and the real child process."""

import json
import os
from functools import partial

import pytest
from typer.testing import CliRunner

from pillgate.cli.app import app
from pillgate.core.errors import BadInput
from pillgate.daemon.accounts.aside import aside
from pillgate.daemon.accounts.passwords import check_strength
from tests.daemon.attended import PASSWORD, attended_line


def test_an_account_that_was_made_with_no_daemon_signs_and_logs_in(tmp_path):
    def typed(command, *passwords):
        lines = "".join(f"{one}\r\n" for one in passwords)
        arguments = [*command.split(), "--config", str(line.config), "--json"]
        return json.loads(CliRunner().invoke(app, arguments, lines, catch_exceptions=False).stdout)

    with attended_line(tmp_path) as line:
        with pytest.raises(BadInput, match="No password was given"):
            typed("account add qa1 --role QA --full-name Q")
        typed("account add qa1 --role QA --full-name Q", "the first password")
        typed("account password qa1", "the first password", PASSWORD)
        assert typed("recipe approve first --user qa1", PASSWORD)["role"] == "qa"
        assert typed("account disable qa1 --reason left")["state"] == "disabled"
        typed("account enable qa1 --reason back")
        [stored] = (line.records / "passwords").iterdir()
        assert stored.read_bytes().startswith(b"$argon2id$v=19$m=19456,t=2,p=1$")
        with line.running():
            assert line.log_in("qa1")
            assert line.ask("list_recipes")["details"][0]["approval"]["account"] == "qa1"


def test_work_that_is_put_aside_leaves_the_daemons_process_and_brings_its_refusal_back():
    assert aside(os.getpid) != os.getpid()
    with pytest.raises(BadInput, match="10 to 200"):
        aside(partial(check_strength, "short", "qa1"))
