"""What a draft changes against its parent, as JSON, as pictures and as a page."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.files import can_create, write_whole
from pillgate.core.marks import Label
from pillgate.core.verdicts import Reason
from pillgate.imaging.crop import enlarged
from pillgate.imaging.files import encode_picture
from pillgate.imaging.pixels import Picture
from pillgate.inference.description import SMALLEST, setting_rows
from pillgate.inference.recipe import Recipe
from pillgate.records.documents.html import as_html
from pillgate.records.documents.model import (
    AnyBlock,
    Facts,
    Figure,
    Gallery,
    Grid,
    Heading,
    Notice,
    Paragraph,
    Printout,
)
from pillgate.training.tuning.samples import TrialTablet, WhatIf

REPORT, PAGE = "changes.json", "index.html"
LISTS = {"now_passes": "Now passes", "now_rejected": "Now rejected", "still_wrong": "Marks still wrong"}
MOST_PICTURES = 60  # of each list, for each camera
OUTLINE_SHARE = 0.8  # of a map's peak
WIDEST_PX = 400
RED = 255, 70, 60
_OUR_FILES = re.compile(rf"{REPORT}|{PAGE}|({'|'.join(LISTS)})-\d+\.png")
_LIMIT_CURES = {
    Reason.TOO_SMALL: "--length or --width",
    Reason.TOO_LARGE: "--length or --width",
    Reason.WRONG_SHADE: "--shade-percent",
    Reason.WRONG_COLOUR: "--colour-delta-e",
}


@dataclass(frozen=True)
class ListedTablet:
    entry: dict[str, Any]
    picture: Picture | None


class DraftComparison:
    """It keeps only the tablets that are listed, so it can take any number."""

    def __init__(self) -> None:
        self.counts = {"compared": 0, "rejected_before": 0, "rejected_after": 0}
        self.lists: dict[str, list[ListedTablet]] = {name: [] for name in LISTS}

    def add(self, sample: TrialTablet, before: WhatIf, after: WhatIf, cause: str | None = None) -> None:
        """`cause` says why nothing was learnt from its mark."""
        old, new = before.assess(sample), after.assess(sample)
        self.counts["compared"] += 1
        self.counts["rejected_before"] += not old.passed
        self.counts["rejected_after"] += not new.passed
        if old.passed != new.passed:
            self._list("now_passes" if new.passed else "now_rejected", sample, before, after)
        if sample.mark and new.passed != (sample.mark.label is Label.GOOD):
            self._list("still_wrong", sample, before, after, cause or _cause_of(sample, new.reason))

    def _list(
        self, name: str, sample: TrialTablet, before: WhatIf, after: WhatIf, why: str | None = None
    ) -> None:
        listed, camera = self.lists[name], before.taught.recipe.camera
        shown = sum(one.entry.get("camera", "") == camera for one in listed)
        picture = _drawn(sample, before, after) if shown < MOST_PICTURES else None
        old, new = before.assess(sample), after.assess(sample)
        entry = {
            "name": f"{sample.name} ({camera})" if camera else sample.name,
            **({"camera": camera} if camera else {}),
            "tablet": sample.tablet,
            "mark": sample.mark.label.value if sample.mark else None,
            "was": old.reason.value,
            "would_be": new.reason.value,
            "old_score": old.score,
            "new_score": new.score,
            "why": why,
            "picture": None if picture is None else f"{name}-{len(listed) + 1}.png",
        }
        listed.append(ListedTablet(entry, picture))


def _drawn(sample: TrialTablet, before: WhatIf, after: WhatIf) -> Picture:
    """A side on which its score rejects it has the cause outlined."""
    sides = [
        _outlined(sample, what_if) if what_if.assess(sample).reason is Reason.DEFECT else sample.pixels
        for what_if in (before, after)
    ]
    pair = np.hstack([sides[0], np.full((len(sides[0]), 4, 3), 255, np.uint8), sides[1]])
    scale = min(1, WIDEST_PX / max(sample.pixels.shape))
    return cv2.resize(pair, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _outlined(sample: TrialTablet, what_if: WhatIf) -> Picture:
    scores = what_if.scores(sample)
    heat = enlarged(what_if.map_of(sample, 2 if (scores.stage2 or 0) > scores.stage1 else 1), sample.pixels)
    # Grown, so that the line hides nothing of what it shows.
    region = cv2.dilate(
        (heat >= min(1, OUTLINE_SHARE * heat.max())).astype(np.uint8), np.ones((7, 7), np.uint8)
    )
    outlines, _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(sample.pixels.copy(), outlines, -1, RED, 1, cv2.LINE_AA)


def _cause_of(sample: TrialTablet, reason: Reason) -> str:
    if sample.fault:
        return (
            f"Its outline rejects it as {reason}, and no tuning changes that. "
            "If such tablets are good, teach a recipe from them."
        )
    if reason is Reason.WRONG_FACES:
        return "It is unclear which face it shows, and no tuning changes that. Teach with such tablets."
    if reason in _LIMIT_CURES:
        return f"A limit rejects it as {reason}, and marks move no limit. Change {_LIMIT_CURES[reason]}."
    return "Its features were remembered, but those of other marks hide them. Take some like marks back."


def setting_changes(parent: Recipe, draft: Recipe) -> list[dict[str, str]]:
    old, new = dict(setting_rows(parent)), dict(setting_rows(draft))
    # The smallest defect is measured, and differs by chance too.
    names = [name for name in new if old[name] != new[name] and not name.endswith(SMALLEST)]
    return [{"name": name, "old": old[name], "new": new[name]} for name in names]


def check_changes_folder(folder: Path, recipes: Sequence[Path]) -> None:
    """Its files are replaced, so it must hold nothing else."""
    cure = "Name a new folder with --changes."
    if any(recipe.resolve() in (folder.resolve(), *folder.resolve().parents) for recipe in recipes):
        raise BadInput(f"{folder} would lie in a recipe, which holds nothing else. {cure}")
    if folder.exists() and not (
        folder.is_dir() and all(_OUR_FILES.fullmatch(one.name) for one in folder.iterdir())
    ):
        raise BadInput(f"{folder} holds something other than the changes of a draft. {cure}")
    if not can_create(folder / REPORT):
        raise BadInput(f"Cannot write {folder}. {cure}")


def write_changes(folder: Path, report: dict[str, Any], comparison: DraftComparison) -> dict[str, Any]:
    """Gives the report with the comparison in it."""
    lists = {name: [one.entry for one in listed] for name, listed in comparison.lists.items()}
    report = report | comparison.counts | lists
    for stale in folder.glob("*.png"):
        stale.unlink()
    for listed in comparison.lists.values():
        for one in listed:
            if one.picture is not None:
                write_whole(folder / one.entry["picture"], encode_picture(one.picture, ".png"), durably=False)
    write_whole(folder / PAGE, as_html(_printout(report, comparison)), durably=False)
    write_whole(folder / REPORT, json.dumps(report, indent=1, allow_nan=False).encode())
    return report


def summary_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    counts = "{compared} tablets; {rejected_before} were rejected, and now {rejected_after} are"
    return [
        ("Draft", f"{report['path']} ({report['recipe']}), from {report['parent']}"),
        ("Marks", "{good} good, {defective} defective".format(**report["marks"])),
        ("Known defects", f"{report['known_defects']}, all caught" if report["known_defects"] else "none"),
        ("Plain defects", f"{report['plain_defects_caught']:.0%} of synthetic ones caught"),
        ("Smallest defect", report["smallest_defect"] or "not measured"),
        ("Compared", counts.format(**report)),
        *((title, _count_of(report[name])) for name, title in LISTS.items()),
    ]


def _count_of(entries: list[dict[str, Any]]) -> str:
    unmarked = sum(entry["mark"] is None for entry in entries)
    return f"{len(entries)}, of which {unmarked} without a mark" if unmarked else str(len(entries))


def verdict_text(reason: str, score: float | None) -> str:
    return reason if score is None else f"{reason} {score:.2f}"


def _printout(report: dict[str, Any], comparison: DraftComparison) -> Printout:
    blocks: list[AnyBlock] = [
        Facts(summary_rows(report)),
        *(Notice(note, "warning") for note in report["notes"]),
    ]
    if report["settings"]:
        blocks.append(Grid(("Changed", "From", "To"), [tuple(one.values()) for one in report["settings"]]))
    blocks.append(
        Paragraph(
            "Each picture shows a tablet under the old recipe, and then under the draft. Look closely at "
            "those that now pass without a mark. If one is defective, mark it so and tune again."
        )
    )
    for name, listed in comparison.lists.items():
        # Those that nobody has looked at come first.
        shown = sorted(listed, key=lambda one: one.entry["mark"] is not None)
        figures = [
            Figure(encode_picture(one.picture, ".jpg"), _caption(one.entry))
            for one in shown
            if one.picture is not None
        ]
        blocks += [Heading(f"{LISTS[name]}: {len(listed)}"), Gallery(figures, columns=2)]
        if len(listed) > len(figures):
            blocks.append(Paragraph(f"{REPORT} lists {len(listed) - len(figures)} more."))
    return Printout("What the draft changes", report["path"], blocks, f"Draft {report['recipe']}")


def _caption(entry: dict[str, Any]) -> str:
    mark = f"marked {entry['mark']}" if entry["mark"] else "no mark"
    old, new = (
        verdict_text(entry["was"], entry["old_score"]),
        verdict_text(entry["would_be"], entry["new_score"]),
    )
    return f"{entry['name']}, {mark}: was {old}, now {new}. {entry['why'] or ''}".strip()
