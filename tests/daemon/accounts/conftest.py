import operator

import pytest
from argon2 import PasswordHasher

from tests.daemon.attended import attended_line


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """Its hashes are cheap, and it starts no child. test_command_line.py has the real ones."""
    monkeypatch.setattr("pillgate.daemon.accounts.passwords._HASHER", PasswordHasher(1, 8, 1))
    monkeypatch.setattr("pillgate.daemon.control.commands.aside", operator.call)
    with attended_line(tmp_path) as line:
        yield line


@pytest.fixture
def line(stopped):
    with stopped.running():
        for name in ("operator1", "technician1", "qa1"):
            stopped.add_account(name)
        yield stopped
