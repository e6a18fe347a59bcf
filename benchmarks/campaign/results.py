"""Each run's result, kept as it comes, and their sum over the parts."""

import json
import pickle
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.campaign.plan import Part
from benchmarks.campaign.running import Outcome

COUNTS = "fed", "own_row", "shared_row", "unseen", "other_rows", "passed", "late", "unproven_passes"
HEADINGS = "fed", "own row", "shared", "unseen", "other", "passed", "late", "unproven"
ROW = "{:<20}{:>7}" + "{:>9}" * len(COUNTS) + "{:>11}  {}"
MOST_SHOWN = 10  # of a run's breaches; its result keeps them all


class Results:
    def __init__(self, work: Path) -> None:
        self._folder = work / "results"

    def begin(self, parts: Sequence[Part]) -> None:
        """Forgets earlier runs of these parts."""
        for part in parts:
            shutil.rmtree(self._folder / part.name, ignore_errors=True)
            (self._folder / part.name).mkdir(parents=True)
        print(ROW.format("part", "seed", *HEADINGS, "recovered", "faults"), flush=True)

    def add(self, part: Part, outcome: Outcome) -> None:
        result = outcome.result()
        figures = *(result[key] for key in COUNTS), _seconds(result["recovered_s"])
        print(ROW.format(part.name, result["seed"], *figures, "+".join(result["faults"])), flush=True)
        if result["breaches"]:  # with all that is needed to find out why
            (self._folder / part.name / f"failed-{result['seed']}.pickle").write_bytes(pickle.dumps(outcome))
        self._keep(part, result)

    def add_failure(self, part: Part, cause: str, log: Path) -> None:
        """Of the line itself, which leaves no count."""
        if log.exists():
            shutil.copy(log, self._folder / part.name / f"stopped-{len(self._of(part))}.log")
        self._keep(part, {"breaches": [("stopped", cause)]})

    def _keep(self, part: Part, result: dict) -> None:
        with self._path(part).open("a", encoding="utf-8") as file:
            print(json.dumps(result), file=file)
        for kind, text in result["breaches"][:MOST_SHOWN]:
            print(f"    FAILED {kind}: {text}", flush=True)
        if more := result["breaches"][MOST_SHOWN:]:
            print(f"    and {len(more)} more, in {self._path(part)}", flush=True)

    def _path(self, part: Part) -> Path:
        return self._folder / part.name / "runs.jsonl"

    def _of(self, part: Part) -> list[dict]:
        path = self._path(part)
        return list(map(json.loads, path.read_text(encoding="utf-8").splitlines())) if path.exists() else []

    def show_sum(self, parts: Sequence[Part]) -> bool:
        """Gives whether every run of these parts was made, and none failed."""
        print("\n" + ROW.format("part", "runs", *HEADINGS, "slowest", "failures"))
        for part in parts:
            _show(part.name, self._of(part), len(part.trials))
        results, planned = (
            [one for part in parts for one in self._of(part)],
            sum(len(one.trials) for one in parts),
        )
        _show("all", results, planned)
        unkilled = [one for one in results if "daemon-kill" not in one.get("faults", ())]
        print(f"Without a kill, the slowest recovery took {_slowest(unkilled)}.")
        return len(results) == planned and not any(result["breaches"] for result in results)


def _show(name: str, results: list[dict], planned: int) -> None:
    runs = f"{sum('fed' in result for result in results)}/{planned}"
    sums = (f"{sum(result.get(key, 0) for result in results):,}" for key in COUNTS)
    kinds = Counter(kind for result in results for kind, _ in result["breaches"])
    failures = ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "none"
    print(ROW.format(name, runs, *sums, _slowest(results), failures))


def _slowest(results: list[dict]) -> str:
    return _seconds(max(filter(None, (result.get("recovered_s") for result in results)), default=None))


def _seconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.2f} s"
