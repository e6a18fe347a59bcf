"""What format 1 stored opens whole, and gives the answers that it gave then. See README.md."""

import json
import shutil
from pathlib import Path

import pytest

from pillgate.records.database import open_for_writing
from pillgate.records.entries import BatchChange
from tests.daemon.recording import recording
from tests.kit import report_of
from tests.records.kit import START, judged

STORED = Path(__file__).with_name("1")
INSPECTED = json.loads((STORED / "said/inspect.json").read_text())
READ = json.loads((STORED / "said/records.json").read_text())
SEAL = READ["report 26-0412 --records records"]["seal"]


@pytest.fixture(autouse=True)
def station(tmp_path, monkeypatch, pillgate):
    """The tests work in a copy."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "station"))


def old_keys_of(new, old):
    """Later versions may add keys."""
    if isinstance(old, dict):
        return {key: old_keys_of(new[key], value) for key, value in old.items()}
    if isinstance(old, list):
        return [old_keys_of(*pair) for pair in zip(new, old, strict=True)]
    return new


def roughly(tablet):
    """CPUs round differently, even at one precision."""
    scores = {
        key: pytest.approx(value, rel=0.01) for key, value in tablet.items() if isinstance(value, float)
    }
    return tablet | scores


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_recipe_judges_the_capture_and_the_calibrated_recording_as_it_did():
    assert report_of("capture", "--config", "station.yaml", "--out", "played", "--count", 1)["captured"] == 1
    assert Path("played/capture.json").read_text() == Path("captured/capture.json").read_text()
    next(Path("played").glob("*.png")).rename("played/tablet.png")

    tablets = report_of("inspect", "recipe", "captured", "played", "--engine", "openvino")["tablets"]
    answers = [answer["tablets"] for answer in INSPECTED.values()]
    assert old_keys_of(tablets, answers[0]) in [list(map(roughly, answer)) for answer in answers]


@pytest.mark.parametrize("is_migrated", [False, True])
def test_the_records_and_the_archive_verify_and_report_as_they_did(is_migrated):
    if is_migrated:
        open_for_writing(Path("records")).close()
    for command, answer in READ.items():
        assert old_keys_of(report_of(*command.split()), answer) == answer, command
    report_of("report", "26-0412", "--records", "records", "--csv", "rows.csv")
    heading, *rows = Path("said/26-0412.csv").read_bytes().splitlines()
    added = b",length_mm,width_mm,colour_delta_e,defect_kind,defect_size_mm"
    assert Path("rows.csv").read_bytes().splitlines() == [heading + added, *(row + b",,,,," for row in rows)]
    for folder in ["archive"] if is_migrated else ["archive", "records"]:
        assert files_in(Path(folder)) == files_in(STORED / folder)


def test_the_saved_pictures_can_be_replayed():
    replayed = report_of("replay", "26-0412", "recipe", "--records", "records", "--engine", "openvino")
    assert replayed["replayed"] == sum(5 <= int(path.stem) <= 38 for path in STORED.glob("records/*/0/*.png"))


def test_the_recorder_carries_the_open_batch_on_and_every_seal_verifies():
    with recording(Path("records")) as run:
        run.write(judged(), judged("reject", "defect", score=2.0))
        assert report_of("audit", "verify", "--records", "records")["faults"] == []
        run.write(BatchChange(START, "operator", None))
    before, after = (
        READ["report 26-0413 --records records"],
        report_of("report", "26-0413", "--records", "records"),
    )
    assert (after["passed"], after["rejected"]) == (before["passed"] + 1, before["rejected"] + 1)
    for seal in (SEAL, after["seal"]):
        verified = report_of("audit", "verify", "--records", "records", "--seal", seal)
        assert verified["tablets"] == READ["audit verify --records records"]["tablets"] + 2
