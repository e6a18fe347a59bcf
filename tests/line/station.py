"""The daemon as a process, beside the rig's devices."""

import http.client
import time
from collections import Counter
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import yaml

from pillgate.daemon.station import load_station
from pillgate.records.database import open_for_writing, remember
from pillgate.rig.faults import Script
from pillgate.rig.feeder import lay_out
from pillgate.rig.runs.processes import DaemonProcess
from tests.kit import refusal_of, report_of, run_apart, run_here, wait_for

# These only ask the daemon or read its records. The others open devices, and get a process of their own.
LIGHT_COMMANDS = {"alarms", "audit", "batch", "challenge", "recipe", "reload", "replay", "report"}


def runner_of(command):
    return run_here if command in LIGHT_COMMANDS else run_apart


def fetch(url, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=20)) as connection:
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def in_turn(cutouts, count, seconds, view, chosen=None):
    order = np.resize(chosen or range(len(cutouts)), count)
    return lay_out(cutouts, order, 1000 * seconds, view, np.random.default_rng(0))


class Station:
    def __init__(self, rig, cutouts, folder):
        self.rig, self.cutouts = rig, cutouts
        self.config, self.log = folder / "station.yaml", folder / "log"
        rig.write_config(self.config)

    def start(self, *, vouched=True):
        if vouched:
            self.vouch()
        return closing(DaemonProcess(self.config, self.rig.control_socket, self.log))

    def vouch(self, records=None):
        """Enters a sorting test as passed, right or wrong. test_sorting.py takes the real one."""
        loaded = load_station(self.config)
        with closing(open_for_writing(records or loaded.config.records.path)) as database:
            remember(database, "sorting", loaded.placement)

    def change(self, **sections):
        settings = yaml.safe_load(self.config.read_text())
        for name, changes in sections.items():
            settings[name] = settings.get(name, {}) | changes if isinstance(changes, dict) else changes
        self.config.write_text(yaml.safe_dump(settings))

    def ask(self, *command):
        return report_of(*command, "--config", self.config, run=runner_of(command[0]))

    def refusal(self, *command):
        return refusal_of(*command, "--config", self.config, run=runner_of(command[0]))

    def feed(self, count, seconds, faults=()):
        return self.play(in_turn(self.cutouts, count, seconds, self.rig.view), faults)

    def play(self, placements, faults=()):
        """Any faults begin with the feed."""
        rig = self.rig
        start_mm = rig.feed_from(300)
        script = Script(
            [one.shifted(start_mm) for one in placements], frozenset(faults), rig.motion.time_at(start_mm)
        )
        rig.play(script)
        return rig.referee(script)

    def judged(self, referee, count):
        def all_in():
            referee.note(self.rig.observe(0.05))
            referee.settle(self.rig.motion.travel_at(self.rig.complete_to))
            return len(referee.fates) == count

        wait_for(all_in)
        return referee.report()


def kill_at_random(station, kills, rng, rate_per_s=30):
    """One batch, with the daemon killed while tablets pass. Gives its report, and the count at the gate."""
    at_gate = Counter()
    with station.start() as daemon:
        daemon.wait_until_running()
        station.ask("batch", "start", "killed")
        for _ in range(kills):
            daemon.wait_until_running()
            referee = station.feed(count := round(1.5 * rate_per_s), seconds=1.5)
            time.sleep(rng.uniform(0.4, 2))
            daemon.kill()
            report = station.judged(referee, count)
            at_gate.update({key: report[key] for key in ("fed", "passed", "unproven_passes")})
            daemon.start()
        daemon.wait_until_running()
        station.ask("batch", "end")
    return station.ask("report", "killed"), at_gate
