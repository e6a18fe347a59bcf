"""Approvals that decide whether tablets pass, and signatures on batches."""

import shutil
import sqlite3
import threading
from contextlib import closing
from functools import partial

import pytest

from pillgate.config.loader import load_config
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.daemon.accounts import signing
from pillgate.daemon.accounts.offline import administer
from pillgate.daemon.accounts.subjects import Examined
from pillgate.inference.provenance import Provenance, successor
from pillgate.records import audit
from pillgate.records.database import DATABASE, reading
from tests.daemon.attended import PASSWORD, make_recipe


def require_approval(line):
    line.sign("recipe", "first", "approved", "qa1")
    line.configure(require_approval=True)
    line.ask("reload", reason="QA wants it")


def tamper(line, statement):
    with closing(sqlite3.connect(line.records / DATABASE)) as database, database:
        assert database.execute(statement).rowcount


def test_only_an_approval_that_stands_lets_tablets_pass(stopped):
    stopped.configure(require_approval=True)
    with stopped.running() as line:
        line.add_account("qa1")
        assert (line.passes(), line.alarms()) == (False, {"recipe_unapproved"})
        line.configure(technicians="others")
        line.ask("reload", reason="a station that waits can still be set up")
        signature = line.sign("recipe", "first", "approved", "qa1")
        assert (signature["full_name"], signature["hash"][:12]) == ("QA1", line.ask("status")["recipe"])
        assert line.passes()
    with stopped.running() as line:
        assert line.passes()
        shutil.rmtree(line.folder / "recipes/first")
        with pytest.raises(BadInput, match="Say why"):
            line.sign("recipe", "first", "withdrawn", "qa1")
        line.sign("recipe", "first", "withdrawn", "qa1", comment="new punches")
        assert (line.passes(), line.alarms()) == (False, {"recipe_unapproved"})


def test_no_copy_edit_or_draft_runs_on_another_recipes_approval(line):
    line.configure(require_approval=True)
    with pytest.raises(BadInput, match="is not approved"):
        line.ask("reload", reason="too soon")
    require_approval(line)
    shutil.copytree(line.folder / "recipes/first", line.folder / "recipes/copy")
    make_recipe(line.records / "drafts/draft", product="Aspirin 500", author="technician1", version=2)
    for name in ("copy", "draft"):
        with pytest.raises(BadInput, match=f"{name} .* is not approved"):
            line.ask("use_recipe", name=name, reason="next order")
    make_recipe(line.folder / "recipes/first", product="Aspirin 500", author="technician1", version=3)
    with pytest.raises(BadInput, match="is not approved"):
        line.ask("reload", reason="edited")
    line.sign("recipe", "draft", "approved", "qa1")
    line.ask("use_recipe", name="draft", reason="next order")
    details = line.ask("list_recipes")["details"]
    assert [(one["name"], one["version"], one["is_draft"], bool(one["approval"])) for one in details] == [
        ("copy", 1, False, False),
        ("draft", 2, True, True),
        ("first", 3, False, False),
    ]
    assert line.passes()


def test_a_recipe_takes_a_second_person_who_is_qa_and_saw_that_very_one(line):
    line.add_account("qa2", unix_user="Shell-Name")
    for author, user, words in (
        ("qa1", "qa1", "is the author"),
        ("shell-name", "qa2", "is the author"),
        ("qa1", "technician1", "Ask QA"),
        ("qa1", "operator1", "Ask QA"),
    ):
        make_recipe(line.folder / "recipes/own", author=author)
        with pytest.raises(BadInput, match=words):
            line.sign("recipe", "own", "approved", user)
    with pytest.raises(CheckFailed, match="not the one that you were shown"):
        line.sign("recipe", "own", "approved", "qa2", hash=line.ask("status")["recipe"])
    with pytest.raises(BadInput, match="cannot be released"):
        line.sign("recipe", "own", "released", "qa2")
    (line.folder / "recipes/own/arrays.npz").write_bytes(b"edited")
    with pytest.raises(BadInput, match="has changed since"):
        line.sign("recipe", "own", "approved", "qa2")
    assert not line.trail("signed")


def test_a_configured_recipe_outside_the_folder_is_listed_and_no_draft_hides_it(stopped):
    stopped.configure(recipes="others")
    make_recipe(stopped.records / "drafts/first", author="technician1")
    with stopped.running() as line:
        [listed] = line.ask("list_recipes")["details"]
        assert (listed["id"], listed["is_draft"]) == (line.ask("status")["recipe"], False)


def test_a_withdrawal_does_not_wait_for_a_batch_that_is_being_verified(line, monkeypatch):
    is_verifying, is_withdrawn = threading.Event(), threading.Event()

    def verify_slowly(config, name):
        is_verifying.set()
        return Examined(name, "0" * 64, None if is_withdrawn.wait(5) else "The withdrawal waited.")

    def withdraw():
        is_verifying.wait(5)
        sign(subject="recipe", name="first", meaning="withdrawn", comment="new punches")
        is_withdrawn.set()

    line.sign("recipe", "first", "approved", "qa1")
    monkeypatch.setitem(signing._EXAMINERS, "batch", verify_slowly)
    sign = partial(ask, line.socket, "sign", user="qa1", password=PASSWORD)
    line.together(partial(sign, subject="batch", name="A", meaning="reviewed"), withdraw)
    assert [one.new["meaning"] for one in line.trail("signed")] == ["approved", "withdrawn", "reviewed"]


def test_an_old_recipe_needs_one_person_to_stand_for_it_and_another_to_approve(line):
    make_recipe(line.folder / "recipes/old")
    with pytest.raises(BadInput, match="recipe adopt"):
        line.sign("recipe", "old", "approved", "qa1")
    with pytest.raises(BadInput, match="has an author already"):
        line.sign("recipe", "first", "adopted", "technician1")
    line.sign("recipe", "old", "adopted", "technician1")
    line.ask("change_account", name="technician1", role="qa", reason="a new job")
    with pytest.raises(BadInput, match="is the author"):
        line.sign("recipe", "old", "approved", "technician1")
    assert line.sign("recipe", "old", "approved", "qa1")["meaning"] == "approved"


def test_the_first_approval_needs_no_daemon_and_a_cut_trail_revives_none(stopped):
    stopped.configure(require_approval=True)
    config = load_config(stopped.config)
    assert administer(config, "list_accounts") == {"accounts": []}
    administer(config, "add_account", name="qa1", role="qa", full_name="QA1", password=PASSWORD)
    signer = {"subject": "recipe", "name": "first", "user": "qa1", "password": PASSWORD}
    administer(config, "sign", meaning="approved", **signer)
    with reading(stopped.records) as database:
        assert not audit.verify(database).faults
    with stopped.running() as line:
        assert line.passes()
    administer(config, "sign", meaning="withdrawn", comment="new punches", **signer)
    tamper(stopped, "DELETE FROM audit WHERE why = 'new punches'")
    with stopped.running() as line:
        assert not line.passes()
        with pytest.raises(CheckFailed, match="no account or approval can be trusted"):
            line.log_in("qa1")


def test_a_batch_is_signed_only_when_closed_and_whole(line):
    line.ask("start_batch", name="A")
    assert line.passes()
    with pytest.raises(BadInput, match="still open"):
        line.sign("batch", "A", "released", "qa1")
    seal = line.ask("end_batch")["seal"]
    assert line.sign("batch", "A", "performed", "operator1")["hash"] == seal
    for user, meaning, words in (
        ("technician1", "released", "Ask QA"),
        ("operator1", "performed", "already"),
    ):
        with pytest.raises(BadInput, match=words):
            line.sign("batch", "A", meaning, user)
    for typed in ("the seal of batch A", seal[:8]):
        with pytest.raises(BadInput, match="at least its first 12"):
            line.sign("batch", "A", "reviewed", "qa1", hash=typed)
    line.sign("batch", "A", "reviewed", "qa1", hash=f"{seal[:8]} {seal[8:16].upper()}\n")
    tamper(line, "UPDATE tablets SET score = 0.1")
    with pytest.raises(CheckFailed, match=r"only be signed as rejected.*was altered"):
        line.sign("batch", "A", "released", "qa1")
    line.sign("batch", "A", "rejected", "qa1", comment="its rows were altered")
    assert [one.new["meaning"] for one in line.trail("signed")] == ["performed", "reviewed", "rejected"]


def test_a_batch_that_fails_a_check_is_released_only_with_a_reason(line):
    line.ask("start_batch", name="A")
    line.ask("start_challenge")
    line.ask("end_challenge", fed=1, reason="it was never seen")
    line.ask("end_batch")
    with pytest.raises(CheckFailed, match="fails these checks"):
        line.sign("batch", "A", "released", "qa1")
    line.sign("batch", "A", "released", "qa1", comment="see the deviation's report")
    assert line.trail("signed")[0].new["failed_checks"]


def test_a_batch_is_of_its_recipes_product(line):
    with pytest.raises(BadInput, match="is for Aspirin 500, not for Aspirin 300"):
        line.ask("start_batch", name="A", product="Aspirin 300")
    line.ask("start_batch", name="A", product=" aspirin\u00a0500\r", lot="007", order="<b>")
    line.ask("end_batch")
    assert line.ask("start_batch", name="B")["product"] == "Aspirin 500"
    line.ask("end_batch")
    with reading(line.records) as database:
        assert audit.description(database, "A") == {"product": "Aspirin 500", "lot": "007", "order": "<b>"}
    make_recipe(line.folder / "recipes/old")
    line.ask("use_recipe", name="old", reason="an old one")
    assert "names no product" in line.ask("start_batch", name="C", product="Aspirin 300")["caution"]


def test_versions_count_up_within_a_product(monkeypatch):
    monkeypatch.setenv("PILLGATE_ACCOUNT", "technician1")
    old = Provenance(product="A", version=4, author="technician2", date="", parent=None)
    made = [successor(*given) for given in ((None, None), (None, "p"), (old, "p"), (old, "p", "B"))]
    assert [(one.product, one.version, one.parent) for one in made] == [
        (None, 1, None),
        (None, 2, "p"),
        ("A", 5, "p"),
        ("B", 1, None),
    ]
    assert {one.author for one in made} == {"technician1"}
