"""The qualification's report as QA reads it: the result first, then the evidence, then the raw verdicts."""

from collections.abc import Iterator
from typing import Any

from pillgate.records.documents.model import (
    AnyBlock,
    Cell,
    Facts,
    Grid,
    Heading,
    Marked,
    Notice,
    Paragraph,
    Printout,
    SignatureLines,
    Tone,
)
from pillgate.records.qualification.evidence import Cable, Pull
from pillgate.records.qualification.plan import GOOD
from pillgate.records.qualification.verdict import percent
from pillgate.records.times import to_the_second

Summary = dict[str, Any]
Blocks = Iterator[AnyBlock]

RESULTS: dict[bool | None, Marked] = {
    True: Marked("PASS", "good"),
    False: Marked("FAIL", "bad"),
    None: Marked("NOT DONE", "warning"),
}
OUTCOMES: dict[str, tuple[str, Tone]] = {
    "passed": ("PASSED. The station met every limit below.", "good"),
    "failed": ("FAILED: {unmet}.", "bad"),
    "abandoned": (
        "ABANDONED before it was complete. It shows nothing about the station as a whole.",
        "warning",
    ),
    "unfinished": ("UNFINISHED. This is the evidence so far.", "warning"),
}
NO_CLAIM = (
    "This report is evidence for the site's own validation. It claims no compliance with any regulation or "
    "standard. It holds for the recipe, calibration and settings that it lists."
)
NOT_COVERED = (
    "Loss of power or of air, a full reject bin, the emergency stop and the guards were not tested. Nor was "
    "the production rate: the set was fed one tablet at a time. pillgate cannot tell whether the set's kinds"
    " are right, whether the set is like the product's real defects, or whether it was kept out of teaching "
    "and tuning. The counts of trays and the order of feeding are the word of the person named."
)
METHOD = (
    "The set was fed with every gate shut, so a verdict is what the station would have done. A share is the "
    "mean over tablets of the runs that gave a verdict; a tablet that never got one counts as wrong. Bounds "
    "are one-sided at {confidence:.0%} (Clopper and Pearson). Repeats of one tablet are not independent, so "
    "a bound counts each tablet once, and part of a miss as a whole one. Only more tablets narrow it: 99% "
    "takes 299 with no miss."
)
LETTERS = {"rejected": "R", "accepted": "A", "unjudged": "?"}


def qualification_printout(report: Summary) -> Printout:
    name, station = report["qualification"], report["installation"]["station"]
    parts = _result, _signatures, _installation, _safety, _study, _history, _appendices
    return Printout(
        f"Qualification {name}",
        f"Product: {report['product'] or 'not stated'}. Station: {station}. Times are UTC.",
        [block for part in parts for block in part(report)],
        f"Qualification {name} of {station}; "
        + (f"seal {report['seal'][:16]}" if report["seal"] else "unfinished"),
    )


def _by(time: str, who: str, why: str = "") -> str:
    return f"{to_the_second(time)} by {who}" + (f": {why}" if why else "")


def _result(report: Summary) -> Blocks:
    if faults := report["trail_faults"]:
        yield Notice(f"DO NOT RELY ON THIS REPORT. The audit trail does not verify: {faults[0]}")
    words, tone = OUTCOMES[report["outcome"]]
    unmet = "; ".join(one["name"] for one in report["criteria"] if one["is_met"] is False)
    yield Notice(words.format(unmet=unmet), "bad" if faults else tone)
    ended = _by(report["ended"], report["ended_by"], report["ended_why"]) if report["ended"] else "Not yet"
    yield Facts(
        [
            ("Started", _by(report["started"], report["started_by"], report["why"])),
            ("Ended", ended),
            ("Seal", report["seal"] or "None yet"),
            (
                "Audit trail",
                Marked("Does not verify", "bad") if faults else "Verified as this report was made",
            ),
        ]
    )
    rows = [(one["name"], one["limit"], one["found"], RESULTS[one["is_met"]]) for one in report["criteria"]]
    yield Heading("Limits and results")
    yield Grid(("Test", "Limit, fixed at the start", "Found", "Result"), rows, "wwwl")
    if study := report["study"]:
        detection, false_rejects = study["detection"], study["false_rejects"]
        yield Paragraph(
            f"With {study['confidence']:.0%} confidence, {detection['tablets']} defective tablets show a "
            f"detection of at least {percent(detection['bound'])}, and {false_rejects['tablets']} good ones "
            f"show false rejects of at most {percent(false_rejects['bound'])}."
        )
    yield Paragraph(NO_CLAIM)


def _signatures(report: Summary) -> Blocks:
    yield Heading("Signatures")
    rows = [
        (one["meaning"], f"{one['full_name']} ({one['account']})", to_the_second(one["time"]), one["comment"])
        for one in report["signatures"]
    ]
    if rows:
        yield Grid(("Signed as", "By", "Time", "Comment"), rows, "lwlw")
    else:
        yield Paragraph("Nobody has signed it in the audit trail.")
        yield SignatureLines(("Performed by", "Approved by"))


def _installation(report: Summary) -> Blocks:
    found = report["installation"]
    recipe, settings = found["recipe"], found["settings"]
    gate, link = settings["gate.kind"], settings["plc.link"]
    made = "Not stated"
    if recipe["author"]:
        made = f"Version {recipe['version']}, {_by(recipe['date'], recipe['author'])}"
    approval = recipe["approval"] and _by(recipe["approval"]["time"], recipe["approval"]["full_name"])
    engines = [str(value) for key, value in found["engines"].items() if key.endswith(".engine")]
    stages = "Stage 1, and the verifier for doubtful tablets" if len(engines) > 1 else "Stage 1 alone"
    yield Heading("What is installed")
    yield Facts(
        [
            ("PC", "{host}; {processor}, {cores} cores; {system}".format(**found["pc"])),
            ("Software", f"pillgate {settings['version']}, on Python {found['python']}"),
            ("Its files' SHA-256", found["files_sha256"]),
            ("Recipe", f"{recipe['name']} ({settings['recipe.id']}); its files match their hashes"),
            ("Recipe made", made),
            ("Recipe approved", approval or "No"),
            ("Detector", f"{stages}, on {' and '.join(engines)}. It is static and deterministic."),
            *(row for camera in found["cameras"] for row in _camera_rows(camera)),
            (
                "Machine",
                f"{settings['belt.lanes']} lanes; gate: {gate}; link: {link}",
            ),
            ("Caution", found["caution"] or "None"),
        ]
    )


def _camera_rows(camera: Summary) -> list[tuple[str, str]]:
    name, calibration = camera["name"], camera["calibration"]
    device = f"{camera['device']}; scan: {camera['scan']}"
    taken = f"{calibration['id']}, {_by(calibration['taken'], calibration['who'])}"
    if not name:
        return [("Camera", device), ("Calibration", taken)]
    return [(f"Camera {name}", f"{device}; sees the {camera['sees']}"), (f"Calibration of {name}", taken)]


def _safety(report: Summary) -> Blocks:
    yield Heading("Safety tests")
    if not (sorting := report["sorting_test"]):
        yield Paragraph("None has been done.")
        return
    goals = {"pass": "Each tablet's own gate opens", "eject": "Gates open only beside each tablet"}
    yield Paragraph(f"The sorting test was counted at {_by(sorting['time'], sorting['who'])}.")
    rounds = [
        (goals[one["goal"]], f"{one['belt_speed_mm_s']:g}", str(one["expected"]), str(one["in_good_bin"]))
        for one in sorting["rounds"]
    ]
    yield Grid(("Round", "Belt, mm/s", "Due in the tray", "Counted"), rounds, "wrrr")
    if not (cables := report["cable_tests"]):
        return
    yield Paragraph(
        "Each cable was pulled while good tablets were passing. The daemon timed its alarm and counted its "
        "passes. The tray at the good bin was counted blind. It may hold no more than were let through."
    )
    lines = {
        "Passed before": "passed_before",
        "Its alarm stood for, s": "out_s",
        "Passed meanwhile (must be 0)": "passed_while_out",
        "Seen and ejected meanwhile": "rejected_while_out",
        "Passed afterwards": "passed_after",
        "At most due in the tray": "allowed_in_tray",
        "Counted in the tray": "in_tray",
    }
    rows: list[list[Cell]] = [[label, *(_number(one[key]) for one in cables)] for label, key in lines.items()]
    rows.append(["Done", *(_by(one["time"], one["who"]) for one in cables)])
    rows.append(["Result", *(RESULTS[not one["fault"]] for one in cables)])
    yield Grid(("", *(Pull(Cable(one["cable"]), one["camera"]).words for one in cables)), rows)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:g}"


def _rates_row(name: str, rates: Summary) -> list[str]:
    counts = (str(rates[key]) for key in ("tablets", "rejected", "accepted", "unjudged"))
    return [name, *counts, percent(rates["share"]), percent(rates["bound"])]


def _study(report: Summary) -> Blocks:
    yield Heading("Performance study")
    if not (study := report["study"]):
        yield Paragraph("No whole run has been fed.")
        return
    yield Paragraph(f"Runs: {study['runs']} of {report['plan']['runs']}. {METHOD.format(**study)}")
    counted = "Tablets", "Times rejected", "Times accepted", "No verdict"
    rows = [_rates_row(*one) for one in (*study["detection_by_kind"].items(), ("All", study["detection"]))]
    yield Grid(("Defect", *counted, "Detection", "At least"), rows, "wrrrrrr", total=True)
    yield Grid(
        ("", *counted, "False rejects", "At most"), [_rates_row("Good", study["false_rejects"])], "wrrrrrr"
    )
    same, zones = study["repeatability"], study["zones"]
    yield Paragraph(
        f"Repeatability: {same['repeatable']} of {same['tablets']} tablets got the same verdict in every "
        f"run. That is {percent(same['share'])}, and at least {percent(same['bound'])}."
    )
    forms = {"score_sd": "{:.3f} in score", "length_mm_sd": "{:.3f} mm in length"}
    forms |= {"width_mm_sd": "{:.3f} mm in width"}
    if spreads := [form.format(same[key]) for key, form in forms.items() if same[key] is not None]:
        yield Paragraph(f"Standard deviation of a good tablet from run to run: {', '.join(spreads)}.")
    rows = [
        [tray.capitalize(), *(str(counts.get(zone, 0)) for zone in ("accept", "grey", "reject", "unjudged"))]
        for tray, counts in zones.items()
    ]
    yield Grid(
        ("Tablets rejected in", "Under 30% of runs", "30 to 70%", "70% or more", "No verdict"), rows, "wrrrr"
    )


def _history(report: Summary) -> Blocks:
    events = [
        (one["time"], one["who"], f"Run {one['run']}, {one['tray']} tablets: void. {_void_words(one)}")
        for one in report["feeds"]
        if one["void"]
    ]
    counted = "Gates {gates}: {defective_back} defective tablets back, {in_good_bin} in the good bin. {why}"
    for one in report["reconciliations"]:
        gates = "released" if one["has_released"] else "kept shut"
        events.append((one["time"], one["who"], counted.format(**one, gates=gates)))
    if events:
        yield Heading("Void feeds, and counts of the set")
        yield Grid(
            ("Time", "By", "What"), [(to_the_second(time), *rest) for time, *rest in sorted(events)], "llw"
        )
    if others := report["others"]:
        yield Heading("This station's other qualifications")
        rows = [
            (one["qualification"], to_the_second(one["started"]), one["recipe"], one["outcome"])
            for one in others
        ]
        yield Grid(("Name", "Started", "Recipe", "Outcome"), rows, "llll")
    yield Heading("What this report does not show")
    yield Paragraph(NOT_COVERED)


def _void_words(feed: Summary) -> str:
    return f"{feed['void']} {feed['accepted']} of its objects would have been accepted."


def _tablet_row(tablet: Summary) -> list[Cell]:
    inspections = tablet["inspections"]
    scores = [one["score"] for one in inspections if one["score"] is not None]
    reasons = sorted({one["reason"] for one in inspections if one["result"] != "accepted"})
    wrong = "false reject" if tablet["kind"] == GOOD else "missed"
    return [
        tablet["tablet"],
        tablet["kind"],
        " ".join(LETTERS[one["result"]] for one in inspections),
        f"{min(scores):.2f} to {max(scores):.2f}" if scores else "",
        ", ".join(reasons),
        Marked("no verdict" if tablet["zone"] == "unjudged" else wrong, "bad")
        if tablet["wrong_share"]
        else "",
    ]


def _appendices(report: Summary) -> Blocks:
    if study := report["study"]:
        yield Heading("Appendix: every verdict")
        yield Paragraph("R: rejected. A: accepted. ?: ejected with no verdict. A score above 1 is a defect.")
        rows = list(map(_tablet_row, study["tablets"]))
        yield Grid(("Tablet", "Kind", "Run by run", "Scores", "Reasons", "Wrong"), rows, "wwwlwl")
    found = report["installation"]
    settings = {**found["settings"], **found["engines"]}
    pairs = [(key, str(value)) for key, value in settings.items() if value not in (None, [], "")]
    pairs += [("", "")] * (len(pairs) % 2)
    half = len(pairs) // 2
    yield Heading("Appendix: settings and libraries")
    yield Grid(
        ("Key", "Value") * 2,
        [(*left, *right) for left, right in zip(pairs[:half], pairs[half:], strict=True)],
    )
    yield Paragraph(", ".join(f"{name} {version}" for name, version in found["libraries"].items()))
