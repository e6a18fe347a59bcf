import csv
from io import StringIO

import pytest

from pillgate.records.batches import find_batch
from pillgate.records.database import reading
from pillgate.records.report.rows import write_csv
from tests.kit import pillgate, report_of
from tests.records.kit import batch_of, judged, written


def csv_lines(folder, name):
    with reading(written(folder, batch_of(name, judged()))) as database:
        write_csv(database, find_batch(database, name), text := StringIO())
    return text.getvalue().splitlines()


@pytest.mark.parametrize("name", ["Lot7;=1+1", 'Lot7";"=1+1";', "Lot7,+1|@A1; -2", "=1;=2"])
def test_no_part_of_a_name_becomes_a_formula_whatever_the_list_separator(tmp_path, name):
    lines = csv_lines(tmp_path, name)
    for separator in ",;|\t":
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
            _, cells = csv.reader(lines, delimiter=separator, quoting=quoting)
            assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))]
    [row] = csv.DictReader(lines)
    assert (row["batch"].replace("'", ""), row["score"]) == (name, "0.5")


def test_a_name_with_a_separator_stays_in_one_cell(tmp_path):
    _, cells = csv.reader(csv_lines(tmp_path, "Lot7;8"), delimiter=";")
    assert cells[0].startswith("Lot7;8,")


def test_batch_list_counts_a_challenge_apart_as_the_report_does(tmp_path):
    challenged = judged("reject", "defect", score=2.0, challenge=1)
    written(tmp_path, batch_of("A", judged(), judged(), judged("reject", "late"), challenged))
    [listed] = report_of("batch", "list", "--records", tmp_path)["batches"]
    assert listed["seen"] == report_of("report", "A", "--records", tmp_path)["seen"] == 3
    assert listed["tablets"] == 4
    headings, row = map(str.split, pillgate("batch", "list", "--records", tmp_path).stdout.splitlines())
    assert (headings[-4:-1], row[-4:-1]) == (["Seen", "Passed", "Challenge"], ["3", "2", "1"])
