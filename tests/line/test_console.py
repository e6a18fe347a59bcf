"""Each role's jobs on the touch screen, against `pillgate rig`."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from selenium.webdriver.common.by import By

from pillgate.core.control import ask
from pillgate.records import audit
from pillgate.records.database import reading
from pillgate.rig.runs.steering import action_named, steer_rig
from tests.browser import chromium
from tests.kit import STEPS, wait_for
from tests.line.touch_screen import TouchScreen

LOT = "<b>L7</b> & co"


class LiveRig:
    def __init__(self, work, output):
        self.work, printed = work, ""
        while "The rig is feeding" not in printed:
            line = output.readline()
            assert line, printed
            printed += line
        self.url = re.search(r"Log in to the console at (\S+)", printed)[1]
        self.passwords = dict(re.findall(r"(\w+) +password (\S+)", printed))
        self.socket = self.steer("status")["socket"]

    def steer(self, action):
        return steer_rig(self.work, action_named(action))

    def status(self):
        return ask(self.socket, "status")

    def run_empty(self):
        self.steer("stop")
        wait_for(lambda: not self.steer("status")["on_belt"])


@contextmanager
def rig_up(work):
    options = "--work", work, "--steps", STEPS, "--rate", 10, "--defect-share", 0.3
    command = [sys.executable, "-u", "-m", "pillgate", "rig", *map(str, (work / "drawn", *options))]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield LiveRig(work, process.stdout)
        finally:
            process.terminate()
            process.communicate()


def log_in(screen, rig, name):
    if "Log off" in screen.text:
        screen.go("Log off")
    screen.go("Log in")
    screen.fill(name=name, password=rig.passwords[name])
    screen.go("Log in", "button")
    screen.shows(name)


def run_a_batch(screen, rig):
    screen.shows("PASSING")
    screen.go("Log in")
    screen.tap_out("name", "operator1")
    screen.tap_out("password", rig.passwords["operator1"])
    screen.check("01-log-in")
    screen.go("Log in", "main button")

    screen.tab("Batch")
    screen.fill(product="Drawn oval", lot=LOT, order="4711")
    screen.tap_out("name", "B-1")
    screen.check("02-batch-start")
    screen.go("Start the batch")
    screen.shows(LOT)
    assert rig.status()["batch"] == "B-1"

    screen.tab("Line")
    wait_for(lambda: rig.status()["batch_counts"].get("defect", 0) >= 10)
    screen.check("03-line")
    rig.steer("bin-full")
    screen.shows("BIN FULL")
    screen.check("04-line-alarm")
    screen.go("Acknowledge")
    screen.check("05-alarms")
    rig.steer("bin-empty")
    screen.fill(reason="bin emptied")
    screen.go("Acknowledge")
    screen.shows("operator1: bin emptied")
    screen.check("06-alarm-history")

    screen.tab("Trends")
    assert screen.count("svg") == 4
    screen.check("07-trends")


def run_a_challenge_and_end_the_batch(screen, rig):
    rig.run_empty()
    screen.tab("Challenge")
    screen.go("Start a challenge")
    rig.steer("reset")
    rig.steer("defects")
    wait_for(lambda: rig.steer("status")["on_belt"])
    rig.run_empty()
    fed = rig.steer("status")["fed"]
    screen.tap_out("fed", str(fed))
    screen.check("08-challenge")
    screen.go("End the challenge")
    if rig.status()["held"]:  # so short a teaching may miss a faint defect, and a busy PC may be late
        screen.shows("The gates stay shut")
        screen.check("09-challenge-failed")
        ask(rig.socket, "end_challenge", reason="the test goes on")
    else:
        screen.shows(f"All {fed} were caught")
        screen.check("09-challenge-passed")

    screen.tab("Batch")
    screen.touch("End the batch")
    screen.check("10-batch-end")
    screen.go("End batch and seal it")
    screen.shows("B-1 is closed and sealed")


def mark_and_tune(screen, rig):
    log_in(screen, rig, "technician1")
    screen.tab("Rejects")
    screen.browser.get(rig.url + "tablets?batch=B-1&reason=defect")
    screen.fill(order="highest-score")
    wait_for(lambda: "highest" in screen.browser.current_url and screen.text)
    screen.go("Defective", "article button")
    screen.fill(order="lowest-score")
    wait_for(lambda: "lowest" in screen.browser.current_url and screen.text)
    screen.go("Good", "article button")
    screen.shows("Marked: 1 good, 1 defective")
    screen.check("11-rejects")
    screen.go(selector="article:nth-child(7) a")
    screen.shows("With its defects outlined")
    screen.check("12-tablet")
    screen.go("Back")
    screen.go("Marked:")
    screen.check("13-marks")

    screen.go("Tune from the marks")
    screen.touch("More")
    screen.drag("#areas", (0.1, 0.1), (0.15, 0.2), (0.2, 0.3))
    screen.drag("#areas", (0.4, 0.4), (0.5, 0.5), (0.6, 0.6))
    screen.drag("#areas", (0.15, 0.2))
    assert screen.count("#areas div") == 1
    screen.check("14-tune")
    screen.go("Make a draft")
    screen.browser.refresh()
    assert screen.count("#areas div") == 1
    screen.check("15-tuning")
    screen.shows("See what changes", seconds=120)
    screen.go("See what changes")
    screen.shows("Known defects caught")
    screen.shows("from 1 to 1.05")
    screen.shows("1 area, x 1.25 (40% to 60% along, 40% to 60% across)")
    screen.check("16-draft")


def approve_and_release(screen, rig):
    log_in(screen, rig, "qa1")
    screen.tab("Recipes")
    screen.check("17-recipes")
    screen.go("Open", "tr:nth-child(2) a")
    screen.fill(user="qa1", password=rig.passwords["qa1"])
    screen.go("Sign")
    screen.shows("has signed recipe-v2 as approved")

    screen.tab("Reports")
    screen.check("18-reports")
    screen.go("Open")
    screen.go("Make the report")
    screen.shows("The report is made", seconds=60)
    screen.go("Read it")
    screen.browser.switch_to.frame(screen.browser.find_element(By.TAG_NAME, "iframe"))
    assert LOT in screen.browser.find_element(By.TAG_NAME, "body").text
    screen.browser.switch_to.default_content()
    screen.check("19-report")
    screen.go("Back")
    screen.fill(meaning="released", comment="a trial", user="qa1", password=rig.passwords["qa1"])
    screen.go("Sign")
    screen.shows("has signed B-1 as released")
    screen.check("20-batch-released")


def use_the_draft_and_teach(screen, rig):
    log_in(screen, rig, "technician1")
    screen.tab("Recipes")
    screen.go("Open", "tr:nth-child(2) a")
    screen.fill(reason="fewer false rejects")
    screen.check("21-draft-approved")
    screen.go("Use this recipe")
    assert rig.status()["recipe_name"] == "recipe-v2"

    screen.tab("Teach")
    rig.steer("good")
    screen.fill(product="New oval", count="36")
    screen.go("Capture", "button")
    screen.check("22-capturing")
    screen.shows("36 pictures")
    rig.steer("stop")
    screen.shows("See the preview", seconds=60)
    screen.go("See the preview")
    screen.shows("New oval: 36 pictures")
    screen.check("23-preview")
    screen.go("Teach", "button")
    screen.shows("Started by technician1")
    screen.check("24-teaching")
    screen.go("Cancel")
    screen.shows("the work was cancelled")
    screen.go("technician1")
    screen.check("25-account")
    ask(rig.socket, "change_account", name="technician1", is_disabled=True, reason="has left")
    screen.tab("Tune")
    screen.shows("The session has ended")


@pytest.mark.browser
def test_an_operator_a_technician_and_qa_do_their_jobs(work, tmp_path):
    folder = shutil.copytree(work, tmp_path / "work")
    with rig_up(folder) as rig, chromium() as browser:
        screen = TouchScreen(browser, rig.url)
        run_a_batch(screen, rig)
        run_a_challenge_and_end_the_batch(screen, rig)
        mark_and_tune(screen, rig)
        approve_and_release(screen, rig)
        use_the_draft_and_teach(screen, rig)
        assert not screen.flaws, screen.flaws
        assert rig.steer("status")["unproven_passes"] == 0
    with reading(folder / "records") as database:
        done = {(entry.who, entry.action) for entry in audit.entries(database)}
        assert not audit.verify(database).faults
    assert done >= {
        *(("operator1", one) for one in ("batch_started", "alarms_acknowledged", "challenge_started")),
        *(("technician1", one) for one in ("tablet_marked", "recipe_changed", "capture_started")),
        ("qa1", "signed"),
    }
