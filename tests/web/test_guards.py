"""What must change nothing: no account, a guess, an old session, a forged form, a lower role."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pillgate.core.alarms import Role
from pillgate.core.errors import BadInput
from pillgate.core.roles import may
from pillgate.web.screens import ENDPOINTS
from pillgate.web.sessions import LOG_INS_AT_ONCE, Visits
from tests.daemon.attended import PASSWORD
from tests.web.kit import hidden, notice, words

GUARDED = [one for one in ENDPOINTS if one.job]


def batch(line):
    return line.ask("status")["batch"]


def everything_done(line):
    return line.trail("batch_started", "challenge_started", "alarms_acknowledged", "tablet_marked")


def reach(browser, endpoint):
    return browser.send(endpoint.name, name="B1") if endpoint.method == "POST" else browser.get(endpoint.name)


def test_with_no_accounts_it_only_shows(stopped, open_site):
    with stopped.running() as line:
        browser = open_site(line).browser()
        home = browser.get("")
        assert "Passing" in words(home)
        assert "<form" not in home.text
        assert "Log in" not in home.text
        assert "set-cookie" not in home.headers
        assert "pillgate_passing 1.0" in browser.get("metrics").text
        assert browser.get("health").json()["state"] == "running"
        for refused in (browser.get("batch"), browser.send("start-batch", name="B1"), browser.log_in("a")):
            assert (refused.status_code, "has no accounts" in notice(refused)) == (403, True)
        assert batch(line) is None


def test_without_tls_another_address_than_loopback_takes_no_password(line, open_site):
    browser = open_site(line, address="0.0.0.0").browser()
    assert "Log in" not in browser.get("").text
    assert "page.certificate" in notice(browser.log_in("operator1"))
    assert not line.trail("logged_in")

    browser = open_site(line, address="0.0.0.0", certificate="a.pem").browser(url="https://127.0.0.1")
    cookie = browser.get("login").headers["set-cookie"]
    assert all(flag in cookie for flag in ("secure", "httponly", "samesite=strict"))
    assert "Log off" in browser.log_in("operator1").text


def test_nothing_but_the_lines_screen_is_open_without_a_log_in(site, line):
    browser = site.browser()
    browser.get("login")
    assert {one.name for one in ENDPOINTS if not one.job} == {".", "login", "log-in", "log-off"}
    assert {reach(browser, one).status_code for one in GUARDED} == {401}
    assert not everything_done(line)


@pytest.mark.parametrize(("name", "role"), [("operator1", Role.OPERATOR), ("qa1", Role.QA)])
def test_a_lower_role_is_refused_and_told_whom_to_ask(site, line, name, role):
    browser = site.browser(name)
    beyond = [one for one in GUARDED if not may(role, one.job)]
    assert {"mark", "start-tuning", "start-teaching", "use-recipe", "cancel-teach"} <= {
        one.name for one in beyond
    }
    for endpoint in beyond:
        refused = reach(browser, endpoint)
        assert (refused.status_code, "Ask a technician" in notice(refused)) == (403, True), endpoint.name
    assert 'href="tune"' not in browser.get("").text


def test_the_daemon_holds_a_form_to_the_accounts_role_though_the_page_is_privileged(site, line):
    operator = site.browser("operator1")
    operator.send("start-challenge")
    assert "gates stay shut" in notice(operator.send("end-challenge", fed=1, reason="in a hurry"))
    signing = {"subject": "recipe", "name": "first", "meaning": "approved", "password": PASSWORD}
    assert "may not approve" in notice(operator.send("sign", **signing, user="operator1"))
    assert line.ask("status")["held"] == "challenge"
    assert not line.trail("signed")


def test_guessing_locks_the_account_even_against_its_password(site, line):
    browser = site.browser()
    for guess in range(10):
        refused = browser.log_in("operator1", f"guess number {guess}")
        assert refused.status_code == 401
        assert f"guess number {guess}" not in refused.text
    assert "locked" in notice(browser.log_in("operator1"))
    assert browser.get("batch").status_code == 401


def test_a_forged_form_changes_nothing(site, line):
    browser, other = site.browser("operator1"), site.browser("technician1")
    forgeries = [
        {"token": ""},
        {"token": "é"},
        {"token": other.token},
        {"headers": {"Origin": "http://127.0.0.1:8461"}},
        {"headers": {"Origin": "null"}},
    ]
    for forgery in forgeries:
        browser.get("batch")
        refused = browser.send("start-batch", name="B1", **forgery)
        assert (refused.status_code, "Nothing was changed" in notice(refused)) == (403, True)
    assert browser.get("start-batch", name="B1", token=browser.token).status_code == 405
    assert browser.send("start-batch", name="B1", headers={"Host": "another.example"}).status_code == 400
    assert browser.send("start-batch", name="B1", lot="x" * 20_000).status_code == 413
    assert site.browser().send("log-in", name="operator1", password=PASSWORD).status_code == 403
    assert batch(line) is None
    browser.send("start-batch", name="B1", headers={"Origin": "http://127.0.0.1:8460"})
    assert batch(line) == "B1"


def test_logging_in_changes_the_token_and_leads_only_to_the_console(site):
    browser = site.browser()
    asked = browser.get("trends")
    before = hidden(asked, "token")
    assert browser.send("log-in", name="operator1", password=PASSWORD).url.path == "/trends"
    assert browser.token != before
    for elsewhere in ("//localhost/batch", "http://localhost/batch", "log-off"):
        arrived = browser.send("acknowledge", reason="\n.\n.", back=elsewhere).url
        assert (arrived.host, arrived.path) == ("127.0.0.1", "/")


def test_polling_does_not_put_off_the_idle_log_off_but_a_touch_does(site, line):
    browser = site.browser("technician1")
    tag = browser.poll("panel").headers["x-visit"]
    site.time += 590
    assert browser.get("touch").status_code == 204
    site.time += 590
    assert browser.poll("panel").headers["x-visit"] == tag
    assert browser.poll("batch").status_code == browser.poll("").status_code == 200
    assert browser.get("picture", tablet=1).status_code == 404
    site.time += 11
    assert browser.poll("panel").headers["x-visit"] == "open"
    refused = browser.send("start-batch", name="B1")
    assert (refused.status_code, "10 minutes with no touch" in notice(refused)) == (401, True)
    assert batch(line) is None
    line.together(site.console.visits.end_idle)
    assert [(one.who, one.why) for one in line.trail("logged_out")] == [("technician1", "idle")]


@pytest.mark.parametrize("ending", ["log-off", "disabled", "password"])
def test_a_copy_of_the_cookie_ends_with_its_session(site, line, ending):
    browser, copy = site.browser("operator1"), site.browser()
    copy.client.cookies = dict(browser.client.cookies)
    assert copy.get("batch").status_code == 200
    if ending == "log-off":
        browser.send("log-off")
    elif ending == "disabled":
        line.ask("change_account", name="operator1", is_disabled=True, reason="has left")
    else:
        typed = {"password": PASSWORD, "new_password": "another long one"}
        assert "differ" in notice(browser.send("change-password", **typed, password_again="a slip"))
        assert "is changed" in notice(
            browser.send("change-password", **typed, password_again="another long one")
        )
    assert copy.send("start-batch", name="B1").status_code == 401
    assert batch(line) is None


def test_a_capture_outlasts_its_log_off_but_the_browser_does_not(site, line, tmp_path):
    os.mkfifo(never := tmp_path / "never.yaml")  # the capture waits on it
    site.console.config_file = never
    browser = site.browser("technician1")
    browser.send("start-capture", product="New", count=40)
    browser.send("log-off")
    assert (browser.get("teach").status_code, line.trail("logged_out")) == (401, [])
    site.console.jobs.cancel("teach")
    line.together(site.console.visits.end_idle)
    assert [one.who for one in line.trail("logged_out")] == ["technician1"]


def test_waiting_log_ins_cannot_take_every_thread():
    arrived, answered = threading.Semaphore(0), threading.Event()

    def ask(command, **arguments):
        arrived.release()
        answered.wait(10)
        raise BadInput("wrong")

    visits = Visits(ask, 600, lambda: 0, lambda token: False)
    with ThreadPoolExecutor(LOG_INS_AT_ONCE) as threads:
        for _ in range(LOG_INS_AT_ONCE):
            threads.submit(visits.begin, "nobody", "guess")
            arrived.acquire()
        with pytest.raises(BadInput, match="Others are logging in"):
            visits.begin("nobody", "guess")
        answered.set()
    with pytest.raises(BadInput, match="wrong"):
        visits.begin("nobody", "guess")


def test_every_answer_forbids_inline_script_and_framing(site):
    browser = site.browser("operator1")
    for path in ("", "batch", "panel", "static/page.js", "nowhere"):
        policy = browser.get(path).headers["content-security-policy"]
        assert "unsafe" not in policy
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'self'" in policy


def test_a_host_name_shuts_out_the_others(line, open_site):
    browser = open_site(line, address="0.0.0.0", host_name="line3.example").browser()
    for host, status in (("line3.example:8460", 200), ("localhost", 200), ("another.example", 400)):
        assert browser.request("GET", "health", headers={"Host": host}).status_code == status
