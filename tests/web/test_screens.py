"""Each screen's forms, as far as they need no camera and no network."""

import re
from types import SimpleNamespace

import pytest

from pillgate.imaging.files import write_picture
from pillgate.inference.recipe import join_cameras, load_recipe, save_recipe
from pillgate.records.pictures import picture_path
from pillgate.rig.cutouts import Truth
from pillgate.web.jobs import ConsoleJob, JobState, JobStep
from pillgate.web.screens import ENDPOINTS
from pillgate.web.screens.files import fresh_name
from tests.daemon.attended import OLD_RECIPE, PASSWORD, make_recipe
from tests.daemon.test_qualifying import begin, feed
from tests.kit import tablet, wait_for
from tests.records import two_cameras
from tests.web.kit import MARKUP, hidden, link, notice, words

GOOD, BAD = Truth.GOOD, Truth.DEFECTIVE


@pytest.fixture
def started(site, monkeypatch):
    """The commands that the screens would run. test_jobs.py and the browser's test run real ones."""
    jobs = []

    def start(screen, job, environment):
        step = job.steps[0]
        jobs.append(
            SimpleNamespace(words=list(step.command), arguments=step.arguments, environment=environment)
        )

    monkeypatch.setattr(site.console.jobs, "start", start)
    return jobs


def run(line, truths):
    line.sleep(0.3)
    line.feed(truths)
    line.run_out()


def shown(answer):
    return [int(number) for number in re.findall(r'id="tablet-(\d+)"', answer.text)]


def test_markup_in_any_name_stays_text_on_every_screen(site, line):
    line.add_account("qa2", full_name=MARKUP)
    make_recipe(line.records / "drafts" / MARKUP, product=MARKUP, author=MARKUP)
    technician, qa = site.browser("technician1"), site.browser("qa2")
    technician.send("use-recipe", name=MARKUP, reason=MARKUP)
    technician.send("start-batch", name=MARKUP, lot=MARKUP, order=MARKUP)
    run(line, [BAD, GOOD])
    screens = [technician.get("batch"), technician.send("start-batch", name=MARKUP, lot=MARKUP)]
    technician.send("end-batch", name=MARKUP)
    for subject, meaning in (("batch", "released"), ("recipe", "approved")):
        signing = {"subject": subject, "name": MARKUP, "meaning": meaning, "comment": MARKUP}
        screens.append(qa.send("sign", **signing, user="qa2", password=PASSWORD))
        assert notice(screens[-1]) == f"{MARKUP} has signed {MARKUP} as {meaning}."
    for name in (
        "",
        "panel",
        "trends",
        "tablets",
        "tablet",
        "tune",
        "recipes",
        "recipe",
        "reports",
        "report",
    ):
        screens.append(technician.get(name, batch=MARKUP, name=MARKUP, tablet=1, back=f"tablets?{MARKUP}"))
    for screen in screens:
        assert screen.status_code == 200, screen.url
        assert MARKUP in words(screen), screen.url
        assert "<img src=x" not in screen.text


def test_every_screen_opens_on_a_new_station_or_says_why_not(site):
    browser = site.browser("technician1")
    odd = dict.fromkeys(("batch", "name", "file", "crop", "form", "kind"), "../\0é")
    odd |= dict.fromkeys(("tablet", "after", "lane", "pages"), "9" * 30)
    for endpoint in (one for one in ENDPOINTS if one.method == "GET"):
        for query in ({}, odd):
            answer = browser.get(endpoint.name, **query)
            assert answer.status_code in (200, 204, 404) or notice(answer), (endpoint.name, query)
    for tab in re.findall(r'<a href="([^"]+)"', browser.get("").text.partition("<nav>")[2]):
        assert browser.get(tab).status_code == 200, tab


def test_a_refused_form_says_why_and_keeps_what_was_typed(site, line):
    browser = site.browser("operator1")
    assert hidden(browser.get("batch"), "product") == "Aspirin 500"
    refused = browser.send("start-batch", name="B1", product="Ibuprofen", lot="007")
    assert "Aspirin 500" in notice(refused)
    assert (hidden(refused, "name"), hidden(refused, "lot")) == ("B1", "007")
    assert not notice(browser.get("batch"))
    opened = words(browser.send("start-batch", name=" B1 ", lot="007"))
    assert all(fact in opened for fact in ("Batch B1 is open", "Lot 007", "by operator1"))


def test_an_old_screen_does_not_end_the_next_batch(site, line):
    browser = site.browser("operator1")
    browser.send("start-batch", name="B1")
    line.ask("end_batch")
    line.ask("start_batch", name="B2")
    assert "B1" in notice(browser.send("end-batch", name="B1"))
    assert line.ask("status")["batch"] == "B2"


def test_a_challenge_ends_when_all_are_caught_and_otherwise_needs_a_technician(site, line):
    operator, technician = site.browser("operator1"), site.browser("technician1")
    operator.send("start-challenge")
    run(line, [BAD, BAD])
    assert "Caught 2 Missed 0" in words(operator.get("challenge"))
    assert notice(operator.send("end-challenge", fed="two")) == "Tablets fed: It should be a valid integer."
    assert "All 2 were caught" in notice(operator.send("end-challenge", fed=2))

    operator.send("start-challenge")
    run(line, [BAD, GOOD])
    failed = operator.send("end-challenge", fed=2)
    assert "1 would have passed. The gates stay shut" in notice(failed)
    assert 'name="reason"' not in failed.text
    assert "on your word" in notice(technician.send("end-challenge", fed=2, reason="a good one got in"))
    assert line.passes()


def test_the_browser_pages_filters_and_holds_still_while_tablets_are_marked(site, line):
    browser = site.browser("technician1")
    run(line, [BAD] * 10)
    first = browser.get("tablets", reason="defect")
    assert shown(first) == [10, 9, 8, 7, 6, 5, 4, 3]
    assert "1 to 8 of 10" in words(first)
    assert shown(browser.get("tablets", lane=1)) == [9, 2]
    write_picture(picture_path(line.records, 9), tablet())
    browser.get("tablets", reason="defect")
    run(line, [GOOD, BAD])

    marked = browser.send("mark", tablet=9, label="good", kind="chip")
    assert (shown(marked), "Marked: 1 good, 0 defective" in words(marked)) == (shown(first), True)
    assert browser.get("marked-picture", tablet=9).content == browser.get("picture", tablet=9).content
    second = browser.get(link(marked, "Next"))
    assert (shown(second), link(second, "Next")) == ([2, 1], None)
    assert shown(browser.get(link(second, "Previous"))) == shown(first)
    assert shown(browser.get(link(second, "Refresh")))[0] == 12
    assert "has no picture" in notice(browser.send("mark", tablet=8, label="defective"))
    assert "Marked: 0 good" in words(browser.send("mark", tablet=9, label=""))


def test_a_lane_that_stands_out_shows_on_the_lines_screen_and_in_the_trends(site, line):
    browser = site.browser("operator1")
    browser.send("start-batch", name="B1")
    run(line, [BAD if at % 7 == 2 else GOOD for at in range(56)])
    browser.poll("panel")
    site.board.watch_lanes()
    for screen in ("", "trends"):
        assert "Lane 2 stands out" in words(browser.get(screen))
    browser.send("end-batch", name="B1")
    assert "stands out" not in words(browser.get(""))


def test_tuning_is_given_only_what_was_changed_and_acts_for_the_account(site, line, started):
    browser = site.browser("technician1")
    form = browser.get("tune")
    fields = {
        name: hidden(form, name) for name in ("name", "sensitivity", "length_low", "length_high", "areas")
    }
    browser.send("start-tuning", **fields)
    changes = {
        "sensitivity": " 1.1",
        "length_high": "12.5",
        "areas": "0,0,0.2,0.2,1.25",
        "severity-chip": "minor",
    }
    browser.send("start-tuning", **fields | changes)
    plain, changed = started
    assert [word.partition("=")[0] for word in plain.words] == [
        "recipe",
        "tune",
        "--config",
        "--out",
        "--changes",
    ]
    assert [word for word in changed.words if word not in plain.words] == [
        "--sensitivity=1.1",
        f"--length={fields['length_low']},12.5",
        "--clear-areas",
        "--area=0,0,0.2,0.2,1.25",
        "--severity=chip=minor",
    ]
    assert f"--out={line.records}/drafts/first-v2" in plain.words
    assert plain.environment["PILLGATE_ACCOUNT"] == "technician1"
    assert line.ask("who_am_i", session=plain.environment["PILLGATE_SESSION"])["name"] == "technician1"
    assert "valid number" in notice(browser.send("start-tuning", name="first", sensitivity="1,1"))
    assert len(started) == len(line.trail("tuning_started")) == 2


def test_a_station_with_no_torch_says_so_and_still_captures(site, line, started, monkeypatch):
    monkeypatch.setattr("pillgate.web.screens.teaching.find_spec", lambda name: None)
    browser = site.browser("technician1")
    assert "has no torch" in words(browser.get("teach"))
    browser.send("start-capture", product="../../Aspirin 500", count=40)
    assert [path.name for path in (line.records / "captures").iterdir()] == ["Aspirin-500"]
    assert "pip install" in notice(browser.send("start-teaching", name="Aspirin-500"))
    assert [job.words[0] for job in started] == ["capture"]
    assert "There is no" in notice(browser.send("delete-capture", name=".."))
    browser.send("delete-capture", name="Aspirin-500")
    assert not any((line.records / "captures").iterdir())


def test_nobody_signs_a_recipe_that_changed_while_it_was_on_the_screen(site, line):
    make_recipe(draft := line.records / "drafts/second", author="technician1")
    browser = site.browser("qa1")
    seen = hidden(browser.get("recipe", name="second"), "hash")
    make_recipe(draft, author="technician1", version=2)
    signing = {"subject": "recipe", "name": "second", "meaning": "approved", "user": "qa1"}
    refused = browser.send("sign", **signing, password=PASSWORD, hash=seen)
    assert "not the one that you were shown" in notice(refused)
    assert PASSWORD not in refused.text
    assert not line.trail("signed")


def test_a_report_is_made_by_the_command_and_served_with_no_rights(site, line):
    browser = site.browser("qa1")
    browser.send("start-batch", name="--help/1")
    run(line, [BAD, GOOD])
    browser.send("end-batch", name="--help/1")
    browser.send("make-report", batch="--help/1")
    job = site.console.jobs.last("report")
    wait_for(lambda: not job.is_running, seconds=120)
    made = browser.get("report", batch="--help/1")
    files = {form: browser.get(link(made, form)) for form in ("PDF", "HTML", "CSV", "JSON")}
    assert files["PDF"].content.startswith(b"%PDF")
    assert files["PDF"].headers["content-disposition"] == 'attachment; filename="help-1.pdf"'
    assert files["HTML"].headers["content-security-policy"].startswith("sandbox;")
    assert (len(files["CSV"].text.splitlines()), files["JSON"].json()["passed"]) == (3, 1)
    browser.get("report", batch="--help/1")
    signed = browser.send(
        "sign",
        subject="batch",
        name="--help/1",
        meaning="released",
        comment="a trial",
        user="qa1",
        password=PASSWORD,
    )
    assert ("lacks the latest signature" in words(signed), link(signed, "PDF")) == (True, None)


def test_the_teaching_screen_says_what_was_taught(site, taught, monkeypatch):
    job = ConsoleJob(
        "oval", "technician1", [JobStep("Teaching", [])], state=JobState.DONE, answers=[taught[1]]
    )
    monkeypatch.setattr(site.console.jobs, "last", lambda screen: job)
    screen = site.browser("technician1").get("teach")
    assert f"oval is taught, on {taught[1]['taught_on']} tablets" in words(screen)
    assert link(screen, "Open the draft") == "recipe?name=oval"


def test_a_qualification_is_blind_while_it_runs_and_can_be_signed_once_it_has_ended(site, line, monkeypatch):
    monkeypatch.setattr("pillgate.daemon.qualifying.installation._digest_of", str)
    monkeypatch.setattr("pillgate.daemon.qualifying.installation._libraries", dict)
    browser = site.browser("qa1")
    begin(line)
    feed(line, BAD, BAD)
    assert "Caught" not in words(browser.get("challenge"))
    line.ask("release_gates", defective_back=2, in_good_bin=0)
    line.ask("end_qualification", reason="one run of two")
    screen = browser.get(link(browser.get("reports"), "Open"))
    assert "2 of 2 back; 0 in the good bin met" in words(screen)
    signing = {name: hidden(screen, name) for name in ("subject", "name", "hash")} | {"meaning": "rejected"}
    signed = browser.send("sign", **signing, comment="one run of two", user="qa1", password=PASSWORD)
    assert "Rejected QA1 (qa1) one run of two" in words(signed)


def test_a_draft_never_takes_a_name_that_is_taken():
    assert fresh_name("aspirin-500", ["aspirin-500"]) == "aspirin-500-v2"
    assert fresh_name("aspirin-v2", ["aspirin", "aspirin-v2"]) == "aspirin-v3"
    assert fresh_name("/..", []) == "recipe"


def test_the_screens_tell_two_cameras_apart(site, line, started):
    for entry in (two_cameras.STATION, *two_cameras.TABLETS):
        line.daemon.recorder.post(entry)
    line.sleep(0.3)
    two_cameras.save_pictures(line.records)
    model = load_recipe(OLD_RECIPE)
    save_recipe(join_cameras({"top": model, "edge": model}), line.records / "drafts/both")
    browser = site.browser("technician1")

    assert shown(found := browser.get("tablets", camera="edge", reason="defect")) == [4, 3]
    assert re.findall(r'src="picture\?tablet=3([^"]*)"', found.text) == ["&amp;view=1", ""]
    assert browser.get("picture", tablet=3, view=1).content != browser.get("picture", tablet=3).content
    assert "No view from edge" in words(browser.get("tablet", tablet=5))
    browser.send("mark", tablet=3, label="defective", kind="spot", camera="top")
    assert "Marked defective (spot) in top" in words(browser.get("tablet", tablet=3))
    assert "Thickness (edge)" in words(browser.get("trends"))

    camera = hidden(browser.get("tune", name="both", camera="edge"), "camera")
    browser.send("start-tuning", name="both", camera=camera, sensitivity=1.1)
    assert {"--camera=edge", "--sensitivity=1.1"} <= set(started[0].words)

    [first] = (status := line.daemon.status)["cameras"]
    dim = {"light": {"drift": -0.2, "warning": 0.1, "fault": 0.3}}
    cameras = [first | {"name": "top", "is_lost": True}, first | {"name": "edge", "drift": dim}]
    site.board.post(status | {"cameras": cameras})
    assert "top: lost edge: light drifting" in words(browser.client.get("/panel"))
    assert 'pillgate_camera_lost{camera="top"} 1.0' in browser.client.get("/metrics").text
