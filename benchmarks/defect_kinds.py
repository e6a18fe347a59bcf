"""The kinds and sizes that a recipe gives to pictures of known defects. It needs no clock.

Each subfolder holds one sort of defect. Its name gives the right kind, by the first of KINDS that it matches,
and may end in the true size in mm, as in `spot-black_0.3`. Only rejected tablets are counted.
"""

import argparse
import re
import time
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np

from pillgate.core.progress import silently
from pillgate.imaging.files import list_pictures, read_picture
from pillgate.imaging.fragments import dust_in_px
from pillgate.inference.cascade import Cascade
from pillgate.inference.defects.analyser import DefectAnalyser
from pillgate.inference.inspection import PictureInspector
from pillgate.inference.recipe import load_recipe
from pillgate.training.defects.learning import with_defects_learnt

KINDS = {
    "spot": "spot|speck",
    "chip": "chip",
    "fibre": "fibre|hair",
    "print": "print",
    "colour": "colou?r|hue|darker",
    "crack": "crack",
    "scratch": "scratch",
}
SIZED, SIZE_TOLERANCE = ("spot", "chip"), 0.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--learn", action="store_true", help="fit the kinds anew, as `teach` would")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    recipe = load_recipe(options.recipe)
    if options.learn:
        recipe = with_defects_learnt(recipe, None, np.random.default_rng(0), silently)
    dust_px = dust_in_px(recipe.settings.mm_per_px)
    inspector = PictureInspector(recipe, Cascade(recipe), dust_px, names_defects=False)
    analyser = DefectAnalyser(recipe)
    analyser.prepare()

    given: dict[str, Counter[str]] = defaultdict(Counter)
    right_kind: dict[str, list[bool]] = defaultdict(list)
    right_size: dict[str, list[bool]] = defaultdict(list)
    seconds = []
    for path in list_pictures(options.folder):
        name, finding = path.parent.name, inspector.inspect(read_picture(path))[0]
        if finding.passed:
            given[name]["(passed)"] += 1
            continue
        anomaly_map, began = finding.judgement and finding.judgement.anomaly_map, time.thread_time()
        defects = analyser.find(finding.picture, finding.reason, finding.crop, anomaly_map, finding.contour)
        seconds.append(time.thread_time() - began)
        kind, size_mm = (defects[0].kind, defects[0].size_mm) if defects else ("(none)", None)
        given[name][kind] += 1
        if truth := next((one for one, words in KINDS.items() if re.search(words, name)), None):
            right_kind[truth].append(kind == truth)
        if truth in SIZED and (true_mm := re.search(r"_(\d+\.?\d*)$", name)):
            right_size[truth].append(abs((size_mm or 0) / float(true_mm[1]) - 1) <= SIZE_TOLERANCE)

    for name, counts in given.items():
        print(f"{name:32}", ", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    for what, table in (("right kind", right_kind), (f"size within {SIZE_TOLERANCE:.0%}", right_size)):
        for kind, results in table.items():
            print(f"{kind}, {what}: {sum(results)} of {len(results)} ({np.mean(results):.0%})")
    if seconds:
        median, worst = 1000 * np.quantile(seconds, (0.5, 0.95))
        print(
            f"Processor time a reject: {median:.1f} ms in the median, {worst:.1f} ms at the 95th percentile"
        )


if __name__ == "__main__":
    main()
