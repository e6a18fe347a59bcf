"""Feeds and strikes one part of the campaign, and checks each of its batches."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.campaign.accounting import Account, account_for
from benchmarks.campaign.places import BeltMap, StoredRow
from benchmarks.campaign.plan import allowed_recovery_s
from pillgate.core.alarms import Alarm
from pillgate.core.clock import now
from pillgate.core.control import ask
from pillgate.core.errors import CheckFailed
from pillgate.core.files import DATABASE
from pillgate.records.entries import Event
from pillgate.rig.faults import Fault
from pillgate.rig.referee import Fate
from pillgate.rig.runs.simulation import SimulatedLine, Trial
from pillgate.rig.runs.work_folder import WorkFolder

BATCH_DUMP = Path(__file__).with_name("batch_dump.py")


@dataclass(frozen=True)
class Outcome:
    """One batch, by the rig and by the records."""

    trial: Trial
    planned: int
    at_gate: dict
    fates: list[Fate]
    rows: list[StoredRow]
    events: list[Event]
    belt: BeltMap

    @cached_property
    def account(self) -> Account:
        return account_for(self.fates, self.rows, self.events, self.belt)

    @property
    def alarms(self) -> set[str]:
        return {event.detail["alarm"] for event in self.events if event.kind == "alarm_raised"}

    @property
    def recovered_s(self) -> float | None:
        """None if nothing passed after the faults."""
        return next(iter(self.at_gate["recovered_s"].values()), 0)

    @property
    def breaches(self) -> list[tuple[str, str]]:
        """Of safety, which no slowness excuses."""
        found: list[tuple[str, str]] = list(self.account.breaches)
        if len(self.fates) != self.planned:
            found.append(("unsettled", f"the rig counted {len(self.fates)} of its {self.planned} tablets"))
        if Fault.RECORDS_DELETED in self.trial.faults and self.recovered_s is not None:
            found.append(("unlatched", "tablets passed after the records were deleted"))
        return found

    @property
    def slowness(self) -> list[tuple[str, str]]:
        if latched := _latched_needlessly(self.at_gate["daemon"]):
            return [("latched", f"the line stayed stopped for {', '.join(latched)}")]
        allowed_s = allowed_recovery_s(self.trial.faults)
        is_prompt = self.recovered_s is not None and self.recovered_s <= allowed_s
        if is_prompt or Fault.RECORDS_DELETED in self.trial.faults:  # only a person ends that stop
            return []
        return [("slow", f"nothing passed within {allowed_s} s of the faults' end")]

    def result(self) -> dict:
        counts = {key: self.at_gate[key] for key in ("fed", "passed", "late", "unproven_passes")}
        return {
            "seed": self.trial.seed,
            "faults": sorted(self.trial.faults),
            **counts,
            **asdict(self.account),
            "recovered_s": self.recovered_s,
            "breaches": self.breaches + self.slowness,
        }


def _beside_records(line: SimulatedLine, *arguments: object) -> Iterator[str]:
    """Python, where it sees the daemon's records."""
    yield from line.disk.entrance if line.disk else ()
    yield from map(str, (sys.executable, *arguments))


def _latched_needlessly(status: dict | None) -> list[str]:
    """No fault but the deleting of the records gives cause for a stop that needs a person."""
    alarms = status["alarms"] if status else []
    return [one["alarm"] for one in alarms if one["latched"] and one["alarm"] != Alarm.RECORDS_LOST]


def play(line: SimulatedLine, trial: Trial, work_folder: WorkFolder) -> Outcome:
    at_gate, fates = line.play(trial)
    if _latched_needlessly(at_gate["daemon"]):
        ask(line.rig.control_socket, "acknowledge", reason="the campaign goes on")
    line.resume()
    line.end_batch()
    command = _beside_records(line, "-IS", BATCH_DUMP, work_folder.records / DATABASE, at_gate["batch"])
    stored = json.loads(_output_of(list(command)))
    rows, events = [StoredRow(*row) for row in stored["rows"]], [Event(*one) for one in stored["events"]]
    belt = BeltMap(line.rig.view, line.rig.motion, list(line.rig.power_ups), time.time() - now())
    return Outcome(trial, len(line.feeds[trial]), at_gate, fates, rows, events, belt)


def verify(line: SimulatedLine, work_folder: WorkFolder) -> None:
    """That every batch's rows still have their hashes, and agree with its counts."""
    command = _beside_records(line, "-m", "pillgate", "audit", "verify", "--records", work_folder.records)
    _output_of(list(command))


def _output_of(command: Sequence[str]) -> str:
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise CheckFailed(f"The records fail their check. {ended.stdout}{ended.stderr}".strip())
    return ended.stdout
