"""The order of copies, kernels and waits, on the stand-in card."""

from functools import partial

import numpy as np
import pytest

from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.gpu import pipeline as pipelines
from pillgate.inference.engines.gpu.cuda import open_cuda
from pillgate.inference.engines.gpu.engine import LEVELS, Mirror, steady_batch_sizes
from pillgate.inference.engines.gpu.pipeline import GpuPipeline

SHAPE = 16, 16, 3
MAP_BYTES = 4 * 16 * 16 * 3
SUMS_BYTES = 4 * (1 + 16)


def opened(cuda=None):
    return GpuPipeline(cuda or open_cuda(), partial(Mirror, SHAPE, (1, 4)), SHAPE, 0)


def greys(count):
    """With the score of each, which rises with its place."""
    levels = 130 + np.arange(count)
    scores = (levels - LEVELS.mean[2]) / LEVELS.deviation[2]
    return np.broadcast_to(levels[:, None, None, None], (count, *SHAPE)).astype(np.uint8), scores


@pytest.mark.parametrize("count", [0, 1, 3, 4, 5, 8, 9, 23])
def test_every_tablet_gets_its_own_score_and_nothing_is_allocated_for_it(card, count):
    pipeline, (crops, expected) = opened(), greys(count)
    made = [card.calls[kind] for kind in ("allocate", "stream", "event")]
    for order in (slice(None), slice(None, None, -1)):
        assert [score for score, _ in pipeline.score(crops[order], np.inf)] == pytest.approx(expected[order])
    assert [card.calls[kind] for kind in ("allocate", "stream", "event")] == made


def test_only_scores_come_back_and_the_maps_of_rejects(card):
    crops, scores = greys(11)
    scored = opened().score(crops, (scores[5] + scores[6]) / 2)
    assert [anomaly_map is None for _, anomaly_map in scored] == [True] * 6 + [False] * 5
    assert all(anomaly_map.max() == score for score, anomaly_map in scored[6:])
    assert card.downloaded_bytes == 11 * (4 + SUMS_BYTES) + 5 * MAP_BYTES


def test_the_next_batch_is_on_its_way_before_the_host_waits_for_one(card):
    opened().score(greys(12)[0], np.inf)
    steps = [step for step in card.history if step in ("upload", "cut_crops", "wait")]
    assert steps[:9] == [*["upload", "cut_crops"] * 2, "wait", "upload", "cut_crops", "wait", "wait"]


def test_a_batch_too_large_for_its_buffer_is_split(card, monkeypatch):
    monkeypatch.setattr(pipelines, "LEAST_STAGING_BYTES", 2 * 16 * 16 * 3 + 900)
    crops, expected = greys(7)
    assert [score for score, _ in opened().score(crops, np.inf)] == pytest.approx(expected)
    assert card.calls["upload"] == 4


def test_a_cuda_error_gives_no_scores_then_or_later(card):
    pipeline, (crops, _) = opened(), greys(9)
    card.strike("error")
    with pytest.raises(EngineFault, match=r"CUDA failed \(an illegal memory access"):
        pipeline.score(crops, np.inf)
    with pytest.raises(EngineFault, match="failed earlier"):
        pipeline.score(crops, np.inf)


def test_memory_is_freed_with_the_pipeline_or_when_it_fails_to_start(card):
    opened().score(greys(5)[0], 0)
    assert card.calls["free"] == card.calls["allocate"] > 0

    def broken(cuda, stream):
        cuda.allocate(100)
        raise EngineFault("no")

    with pytest.raises(EngineFault):
        GpuPipeline(open_cuda(), broken, SHAPE, 0)
    assert not card.buffers


def test_the_stand_in_shows_up_a_missing_wait(card):
    hasty_host, hasty_stream = open_cuda(), open_cuda()
    hasty_host.wait = hasty_stream.make_wait = lambda *_: None
    with pytest.raises(EngineFault, match="an earlier batch"):
        opened(hasty_host).score(greys(1)[0], np.inf)
    with pytest.raises(AssertionError, match="races"):
        opened(hasty_stream).score(greys(1)[0], np.inf)
    card.misuses.clear()


@pytest.mark.parametrize(
    ("rounding", "steady"),
    [
        (lambda size, place, company: 0, (1, 4, 16)),
        (lambda size, place, company: size == 1, (4, 16)),
        (lambda size, place, company: size, (16,)),
        (lambda size, place, company: place == 15, (1, 4)),
        (lambda size, place, company: company, (1,)),
    ],
    ids=["never", "one alone", "every size", "the last place", "company"],
)
def test_no_size_of_batch_is_used_that_could_change_a_score(rounding, steady):
    def maps_at(size, crops):
        return crops + 1e-9 * np.array(
            [rounding(size, at % size, min(size, len(crops))) for at in range(len(crops))]
        )

    assert steady_batch_sizes(maps_at, (1, 4, 16), np.arange(40.0)) == steady


def test_a_card_that_never_repeats_itself_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(EngineFault, match="different scores"):
        steady_batch_sizes(lambda size, crops: rng.random(len(crops)), (1, 4), np.arange(9.0))
