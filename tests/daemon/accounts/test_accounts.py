"""Accounts, lock-outs and sessions, through the control socket of a running line."""

import grp
import os
import stat
from functools import partial

import pytest

from pillgate.core.alarms import Role
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed, SessionEnded
from pillgate.core.roles import Job
from pillgate.daemon.accounts.people import LOCK_S, MOST_FAILURES
from pillgate.daemon.control.access import SESSION_S, as_unix_user
from pillgate.daemon.control.server import Caller, require_reason
from tests.daemon.attended import PASSWORD


def test_a_session_acts_with_its_own_role_and_never_with_the_daemons(line, monkeypatch):
    operator, technician, qa = (line.log_in(name) for name in (" Operator1 ", "technician1", "qa1"))
    line.ask("start_batch", name="A", session=operator)
    assert [one.who for one in line.trail("batch_started")] == ["operator1"]
    for session in (operator, qa):
        for command in ("reload", "borrow_camera", "start_sorting_test"):
            with pytest.raises(BadInput, match=r"may not change.*Ask a technician"):
                line.ask(command, reason="why not", session=session)
    with pytest.raises(BadInput, match="may not manage accounts"):
        line.add_account("qa2", session=technician)
    for session in (None, "", "guessed", 0):
        with pytest.raises(SessionEnded):
            line.ask("end_batch", session=session)
    monkeypatch.setenv("PILLGATE_SESSION", qa)
    with pytest.raises(BadInput, match="qa1 is QA"):
        line.ask("note", action="tuning_started", detail={})
    assert line.ask("status")["batch"] == "A"


def test_a_session_ends_with_any_change_to_its_account_a_log_out_or_time(line):
    change = partial(line.ask, "change_account", name="operator1", reason="a test")
    endings = [
        lambda _: change(role="qa"),
        lambda _: (change(is_disabled=True), change(is_disabled=False)),
        lambda _: change(password=PASSWORD),
        lambda session: line.ask("log_out", session=session),
        lambda _: setattr(line, "time", line.time + SESSION_S),
    ]
    for end in endings:
        session = line.log_in("operator1")
        assert line.ask("who_am_i", session=session)["name"] == "operator1"
        before = line.time
        end(session)
        with pytest.raises(SessionEnded):
            line.ask("who_am_i", session=session)
    line.time = before
    role = line.trail("account_changed")[0]
    assert (role.old, role.new, role.why) == (
        {"role": "operator"},
        {"name": "operator1", "role": "qa"},
        "a test",
    )


def test_wrong_passwords_of_every_kind_add_up_to_a_lock_out_that_outlasts_restarts(stopped, monkeypatch):
    with stopped.running() as line:
        line.add_account("qa1")
        for _ in range(2):
            with pytest.raises(BadInput, match="name or the password is wrong"):
                line.log_in("qa1", "a guess")
    with stopped.running() as line:
        with pytest.raises(BadInput, match="is wrong"):
            line.ask("change_password", name="qa1", password="a guess", new_password="mine from now on")
        for words in ("is wrong", "is locked"):
            with pytest.raises(BadInput, match=words):
                line.sign("recipe", "first", "approved", "qa1", "a guess")
    later_s = [0]
    monkeypatch.setattr(stopped, "wall_time", lambda: 1.8e9 + stopped.time + later_s[0])
    with stopped.running() as line:
        with pytest.raises(BadInput, match="Wait 15 min"):
            line.log_in("qa1")
        assert [one["state"] for one in line.ask("list_accounts")["accounts"]] == ["locked"]
        assert [len(line.trail(one)) for one in ("password_refused", "account_locked", "signed")] == [4, 1, 0]
        later_s[0] = LOCK_S
        assert line.log_in("qa1")


def test_guesses_that_are_sent_together_get_no_more_tries(line):
    session = line.log_in("qa1")
    guess = partial(ask, line.socket, "log_in", name="qa1", password="a guess")
    refusals = [str(one.exception()) for one in line.together(*[guess] * 8)]
    assert sum("is wrong" in one for one in refusals) == MOST_FAILURES - 1
    with pytest.raises(SessionEnded):
        line.ask("who_am_i", session=session)
    line.ask("change_account", name="qa1", unlock=True, reason="it was caps lock")
    assert line.log_in("qa1")


def test_a_right_password_clears_the_count_and_an_unknown_name_is_not_recorded(line):
    for name in ("qa1", "qa1", "my secret"):
        for _ in range(MOST_FAILURES - 1):
            with pytest.raises(BadInput, match="name or the password is wrong"):
                line.log_in(name, "a guess")
        assert line.log_in("qa1")
    assert "secret" not in str(line.entries)


def test_a_name_is_never_used_again_and_bad_particulars_make_no_account(line):
    line.ask("change_account", name="qa1", is_disabled=True, reason="has left")
    with pytest.raises(BadInput, match="is disabled"):
        line.log_in("qa1")
    for name, more, words in (
        ("QA1", {}, "no name is ever used again"),
        ("<b>qa</b>", {}, "characters a-z"),
        ("pillgate", {}, "for something else"),
        ("qa2", {"role": "root"}, "no role"),
        ("qa2", {"full_name": " "}, "full name"),
        ("qa2", {"full_name": "a\x1b[2J"}, "one line"),
        ("qa2", {"password": "too short"}, "10 to 200"),
        ("qa2", {"password": "qa2qa2qa2qa2!"}, "too easy"),
    ):
        with pytest.raises(BadInput, match=words):
            line.add_account(name, **{"role": "qa"} | more)
    assert len(line.ask("list_accounts")["accounts"]) == 3


def test_hashes_stay_out_of_the_records_and_swapping_them_opens_nothing(line):
    line.ask("change_password", name="technician1", password=PASSWORD, new_password="caf\u00e9 au lait")
    assert line.log_in("technician1", "cafe\u0301 au lait")
    folder, accounts = line.records / "passwords", line.daemon.register.accounts
    assert (stat.S_IMODE(folder.stat().st_mode), len(list(folder.iterdir()))) == (0o700, 3)
    assert not any(word in str(line.entries) for word in ("argon2", PASSWORD, "lait"))
    (folder / accounts["qa1"].password).write_bytes((folder / accounts["technician1"].password).read_bytes())
    with pytest.raises(CheckFailed, match="lost or was altered"):
        line.log_in("qa1", "caf\u00e9 au lait")


def test_a_unix_user_is_a_technician_by_group_and_never_qa():
    group = grp.getgrgid(os.getegid())
    member = Caller("them", frozenset([group.gr_gid]))
    assert as_unix_user(member, group.gr_name, Job.CHANGE).role is Role.TECHNICIAN
    assert as_unix_user(Caller("them"), group.gr_name, Job.OPERATE).role is Role.OPERATOR
    for caller, name, job, words in (
        (Caller("them"), group.gr_name, Job.CHANGE, "them is not in the group"),
        (member, "no-such-group", Job.CHANGE, "not in the group"),
        (Caller("root", is_privileged=True), group.gr_name, Job.APPROVE, "Ask QA"),
    ):
        with pytest.raises(BadInput, match=words):
            as_unix_user(caller, name, job)


def test_a_technician_with_a_shell_cannot_make_accounts(line, monkeypatch):
    member = Caller("them", frozenset([os.getegid()]))
    monkeypatch.setattr("pillgate.daemon.control.server.caller_of", lambda connection: member)
    with pytest.raises(BadInput, match="them may not manage accounts"):
        line.add_account("qa2")


@pytest.mark.parametrize(
    ("reason", "words"), [("  ", "needs a"), (".", "needs a"), ("two\nlines", "one line")]
)
def test_a_reason_is_one_line_of_words(reason, words):
    with pytest.raises(BadInput, match=words):
        require_reason(reason)
