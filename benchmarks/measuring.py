"""What the detector benchmarks share: a data set's crops, and the figures of one network alone."""

import time
from pathlib import Path

import numpy as np

from pillgate.cli.output import track
from pillgate.imaging.files import read_picture
from pillgate.training.dataset import load_dataset
from pillgate.training.evaluation.evaluate import on_picture
from pillgate.training.evaluation.metrics import UNSCORED, ScoreCollector
from pillgate.training.labelled import labelled_samples
from pillgate.training.models.trainer import Trainer
from pillgate.training.train import prepare


class Bench:
    def __init__(self, dataset: Path, seed: int, *, enlarged: bool = True) -> None:
        self.rng, self.trainer = np.random.default_rng(seed), Trainer(seed, track)
        good = load_dataset(dataset / "train/good", track)
        self.data = prepare(good, None, self.rng, self.trainer, enlarged=enlarged)
        self.size = self.data.train.shape[1:3]
        product, self._tests = good.product, []
        for sample in labelled_samples(dataset):
            picture = read_picture(sample.path)
            contour = product.contours(picture)[0]
            whole = product.fault(picture, contour) is None
            self._tests.append(
                (sample, product.crop(picture, contour), whole, sample.read_mask(picture.shape))
            )

    def report(self, title: str, anomaly_maps) -> None:
        """`anomaly_maps` takes crops and gives their maps. The contour rejects as it does in a recipe."""
        every, scored = ScoreCollector(), ScoreCollector()
        maps = anomaly_maps(np.stack([crop.pixels for _, crop, _, _ in self._tests]))
        for (sample, crop, whole, mask), anomaly_map in zip(self._tests, maps, strict=True):
            every.add(sample, float(anomaly_map.max()) if whole else UNSCORED)
            scored.add(sample, float(anomaly_map.max()))
            every.pixels.add(on_picture([(crop, anomaly_map)], mask.shape), mask)
        figures = every.figures()
        print(
            f"{title:<24} AUROC {figures.image_auroc:.2f} "
            f"({scored.figures().image_auroc:.2f} without the outline)  "
            f"AP {figures.average_precision:.2f}  best F1 {figures.best_f1:.2f}  "
            f"AU-PRO {figures.au_pro:.2f}  "
            f"escapes at 1 false reject {every.escapes_when_rejecting(1)}  [{time.process_time():.0f} CPU s]",
            flush=True,
        )
