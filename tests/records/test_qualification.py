"""The known set as people save it, and the study's statistics against scipy's and against simulation."""

import numpy as np
import pytest
from scipy.stats import binomtest

from pillgate.core.errors import BadInput
from pillgate.records.qualification.evidence import Inspection, Qualification, TrayFeed
from pillgate.records.qualification.plan import StudyPlan, read_plan
from pillgate.records.qualification.study import study_figures, upper_bound
from pillgate.records.qualification.verdict import criteria_of, percent

RESULTS = {"R": "rejected", "A": "accepted", "?": "unjudged"}


def studied(defective, good, **acceptance):
    """Each tablet is a word, with a letter for each run."""
    tablets = [(f"d{at}", "chip") for at in range(len(defective))] + [
        (f"g{at}", "good") for at in range(len(good))
    ]
    one = Qualification(
        "Q1", None, StudyPlan(tablets=tablets, runs=len(good[0]), acceptance=acceptance), {}, [""]
    )
    for run in range(one.plan.runs):
        for tray, words in (("defective", defective), ("good", good)):
            seen = [Inspection(RESULTS[word[run]], "defect", None, None, None) for word in words]
            one.feeds.append(
                TrayFeed(tray=tray, run=run + 1, seen=len(seen), void=None, accepted=0, inspections=seen)
            )
    return one


def unmet(qualification):
    return [one.name for one in criteria_of(qualification) if one.is_met is False]


@pytest.mark.parametrize(("failures", "count"), [(0, 1), (0, 299), (3, 50), (49, 50), (50, 50), (40, 1000)])
def test_the_bound_is_scipys(failures, count):
    exact = binomtest(failures, count, alternative="less").proportion_ci(0.95).high
    assert upper_bound(failures, count) == pytest.approx(exact, abs=1e-9)


def test_only_more_tablets_narrow_the_bound():
    twice, often = (study_figures(studied(["R" * runs] * 30, ["A" * runs]))["detection"] for runs in (2, 30))
    assert (twice["bound"], often["rejected"]) == (often["bound"], 900)
    assert upper_bound(0, 299) < 0.01 < upper_bound(0, 298)


@pytest.mark.parametrize("likeness", [0.1, 1, 30])
def test_the_bound_holds_however_alike_a_tablets_repeats_are(likeness):
    rng, rate, count, runs = np.random.default_rng(0), 0.08, 40, 10
    own_rates = rng.beta(rate / likeness, (1 - rate) / likeness, (2000, count))
    failures = np.ceil(rng.binomial(runs, own_rates).sum(axis=1) / runs)
    bounds = {some: upper_bound(some, count) for some in set(failures)}
    assert np.mean([bounds[some] >= rate for some in failures]) >= 0.95


def test_shares_are_means_over_tablets_and_no_verdict_is_no_detection():
    study = study_figures(studied(["RRRR", "RA??", "????", "RRR?"], ["AAAA", "AAAR"]))
    assert (study["detection"]["share"], study["false_rejects"]["share"]) == (0.625, 0.125)
    assert (study["repeatability"]["repeatable"], study["unjudged_share"]) == (3, pytest.approx(7 / 24))
    assert study["zones"] == {"defective": {"reject": 2, "grey": 1, "unjudged": 1}, "good": {"accept": 2}}


def test_each_limit_can_fail():
    assert unmet(studied(["RR"] * 5, ["AA"] * 19 + ["RR"])) == []
    assert unmet(studied(["RR"] * 5, ["AA"] * 18 + ["RR"])) == ["False rejects"]
    assert unmet(studied(["RR"] * 5, ["AR"] * 2, max_false_rejects=0.5)) == ["Same verdict in every run"]
    assert unmet(studied(["RR?"] * 5, ["AAA"])) == ["Ejected with no verdict"]
    assert unmet(studied(["RR"] * 60, ["AA"] * 60, on_bounds=True)) == [
        "Detection of all defects",
        "Detection of chip",
    ]
    assert (percent(0.99996), percent(1), percent(0.00004)) == ("99.9%", "100.0%", "0.1%")


def test_a_set_from_a_spreadsheet_reads_as_a_clean_one(tmp_path):
    (path := tmp_path / "set.csv").write_bytes(
        "\ufeffSet 7;;\r\nKind;Tablet;Note\r\nGood ;007;\r\n;;\r\nChip;8;x\r\n".encode()
    )
    assert read_plan(path, None, {}).tablets == [("007", "good"), ("8", "chip")]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("1,good\n1,chip", "lists tablet 1 twice"),
        ("1,ok\n2,chip", "has no good tablet"),
        ("1,good", "has no defective tablet"),
        ("1,good\n2", "Give each a number and a kind"),
        ("".join(f"{at},good\n" for at in range(1001)), "at most 1000"),
    ],
    ids=range(5),
)
def test_a_set_that_cannot_be_studied_is_refused(tmp_path, rows, words):
    (path := tmp_path / "set.csv").write_text(f"tablet,kind\n{rows}")
    with pytest.raises(BadInput, match=words):
        read_plan(path, None, {})
