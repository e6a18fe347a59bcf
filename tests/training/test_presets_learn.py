"""Preset `paper`, taught for a moment on small crops, must tell a defect from a good tablet.

tests/cli/test_judging.py asks as much of both stages of preset `compact`.
"""

import cv2
import numpy as np
import pytest
import torch

from pillgate.core.progress import silently
from pillgate.training.models.diffusion import paper as paper_stage2
from pillgate.training.models.diffusion import paper_training
from pillgate.training.models.layers import FineFeatures
from pillgate.training.models.trainer import Trainer
from pillgate.training.options import TeachOptions
from pillgate.training.train import TrainingData, train_paper
from tests.training.test_paper_presets import tiny_denoiser

pytestmark = pytest.mark.slow

SHAPE = 32, 64, 3
MIDDLE, TIP = (22, 16), (7, 16)
OPTIONS = TeachOptions(steps=110, verifier_steps=8, preset="paper", width=16, small_autoencoder=True)


def crops(count, rng, spot_at=None):
    """Oval tablets with a score line, which nearly fill their crops."""
    made = []
    for _ in range(count):
        body = cv2.ellipse(np.zeros(SHAPE, np.uint8), (32, 16), (30, 13), 0, 0, 360, (1, 1, 1), -1)
        face = rng.normal(200 + rng.normal(0, 2), 3, SHAPE)
        face[:, 39:41] -= 60
        if spot_at:
            cv2.circle(face, spot_at, 4, (90, 60, 40), -1)
        made.append(np.where(body, face, 30).astype(np.uint8))
    return np.array(made)


def test_both_stages_score_every_spotted_tablet_above_every_good_one(monkeypatch):
    monkeypatch.setattr(paper_stage2, "load_denoiser", lambda _: tiny_denoiser())
    monkeypatch.setattr(paper_stage2, "SAMPLING_TIMES", (100,))
    monkeypatch.setattr(paper_training, "AUTOENCODER_STEPS", 12)
    monkeypatch.setattr(paper_training, "SF_STEPS", 16)
    rng, trainer = np.random.default_rng(0), Trainer(0, silently)
    taught_on = crops(16, rng)
    data = TrainingData(taught_on, crops(10, rng), FineFeatures(None, torch.from_numpy(taught_on), trainer))
    unseen = torch.from_numpy(np.concatenate([crops(4, rng, spot_at) for spot_at in (None, MIDDLE, TIP)]))
    for network in train_paper(data, OPTIONS, rng, trainer):
        with torch.no_grad():
            good, middle, tip = network.cpu()(unseen).amax((1, 2)).chunk(3)
        assert min(middle.min(), tip.min()) > good.max(), (type(network), good, middle, tip)
