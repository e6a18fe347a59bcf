"""The kernels' own source, compiled for the host and run by the stand-in card, against the CPU's crops."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from pillgate.imaging.crop import CropTransform
from pillgate.imaging.pixels import PixelFormat
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.gpu import cuda as compiling
from pillgate.inference.engines.gpu import staging
from pillgate.inference.engines.gpu.cuda import open_cuda
from pillgate.inference.engines.gpu.engine import LEVELS, GpuEngine, Mirror, mirrored_crops, random_tablet
from pillgate.inference.engines.gpu.pipeline import GpuPipeline
from tests.compilers import run_compiler

SHAPE = 40, 72, 3  # no multiple of a tile


@pytest.fixture
def pipeline(card):
    pipeline = GpuPipeline(open_cuda(), partial(Mirror, SHAPE, (1, 4)), SHAPE, 64)
    yield pipeline
    pipeline.close()


def assert_as_on_the_cpu(pipeline, tablets):
    gaps = np.abs(mirrored_crops(pipeline, tablets) - [tablet.crop() for tablet in tablets])
    assert gaps.max() < 1.001
    assert (gaps > 0.001).mean() < 0.002


@pytest.mark.parametrize("pixel_format", PixelFormat)
@pytest.mark.parametrize("whole_tables", [False, True], ids=["line sensor", "area sensor"])
def test_the_kernel_cuts_the_crops_that_the_cpu_does(pipeline, pixel_format, whole_tables):
    rng = np.random.default_rng(0)
    scales = 1.5, 1.08, 0.81, 0.79, 0.5, 0.3
    assert_as_on_the_cpu(
        pipeline,
        [random_tablet(pixel_format, SHAPE, scale, rng, whole_tables=whole_tables) for scale in scales],
    )


def test_threads_and_the_size_of_a_tile_change_nothing(card, pipeline):
    rng = np.random.default_rng(1)
    usual, shrunk = (random_tablet(PixelFormat.BAYER_RG8, SHAPE, scale, rng) for scale in (0.7, 0.1))
    assert_as_on_the_cpu(pipeline, [shrunk])
    alone = mirrored_crops(pipeline, [usual])[0]
    assert np.array_equal(mirrored_crops(pipeline, [usual, shrunk])[0], alone)
    card.threads = 5
    assert np.array_equal(mirrored_crops(pipeline, [usual])[0], alone)


def test_a_finished_crop_is_only_normalised(pipeline):
    crops = np.random.default_rng(0).integers(0, 256, (3, *SHAPE), np.uint8)
    mean, deviation = np.array(LEVELS, np.float32)
    for crop, (_, picture) in zip(crops, pipeline.score(crops, -np.inf), strict=True):
        assert np.array_equal(picture.reshape(3, *SHAPE[:2]), ((crop - mean) / deviation).transpose(2, 0, 1))


def test_a_crop_that_reaches_far_past_its_patch_repeats_the_edge(pipeline):
    tablet = random_tablet(PixelFormat.BAYER_GB8, SHAPE, 0.6, np.random.default_rng(0))
    cut = CropTransform(np.array([[0.6, 0, 30], [0, 0.6, 15]]), np.full(SHAPE[:2], 255, np.uint8), (0, 0, 0))
    parts = {name: getattr(tablet, name)[:4, :4] for name in ("raw", "dark", "gains")}
    assert_as_on_the_cpu(pipeline, [replace(tablet, **parts, dead=tablet.dead[:0], cut=cut)])


def test_a_tile_too_large_for_its_window_gives_nan_and_not_a_wrong_crop(pipeline, monkeypatch):
    monkeypatch.setattr(staging, "WINDOW_PX", 500)
    tablet = random_tablet(PixelFormat.MONO8, SHAPE, 0.2, np.random.default_rng(0))
    assert np.isnan(pipeline.score([tablet], 0)[0][0])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda tablet: np.zeros((8, 8, 3), np.uint8), "not of the shape"),
        (lambda tablet: replace(tablet, pixel_format=PixelFormat.RGB8), "not of the shape"),
        (lambda tablet: replace(tablet, gains=tablet.gains[:, 2:]), "not of the shape"),
        (
            lambda tablet: replace(tablet, cut=replace(tablet.cut, weight=tablet.cut.weight[1:])),
            "not of the shape",
        ),
        (lambda tablet: replace(tablet, cut=replace(tablet.cut, from_picture=np.eye(2, 3) / 50)), "shrinks"),
        (
            lambda tablet: replace(tablet, raw=np.zeros((4000, 4000), np.uint8), dark=None, gains=None),
            "larger",
        ),
    ],
)
def test_what_the_kernel_would_read_out_of_bounds_is_refused(pipeline, spoil, message):
    tablet = random_tablet(PixelFormat.MONO8, SHAPE, 1, np.random.default_rng(0))
    with pytest.raises(EngineFault, match=message):
        pipeline.score([spoil(tablet)], 0)


@pytest.mark.parametrize("threads", [1, 7])
@pytest.mark.parametrize("cell", [0, 1, 50, 99])
def test_the_score_is_the_maximum_and_keeps_a_nan(card, threads, cell):
    card.threads, cuda = threads, open_cuda()
    maps = -np.random.default_rng(0).random((3, 100), np.float32)
    maps[1, cell], maps[2, cell] = 7, np.nan
    with cuda.current():
        [kernel], stream = cuda.kernels(compiling.cubin_for(card.capability), score_maps=4), cuda.stream()
        there = [cuda.allocate(maps.nbytes) for _ in range(3)]
        card.view(there[0], maps.nbytes)[:] = maps.view(np.uint8).ravel()
        cuda.launch(kernel, (3, 1, 1), 256, stream, *there, 100)
        cuda.drain()
    assert np.array_equal(card.view(there[2], 12).view(np.float32), maps.max(axis=1), equal_nan=True)


@pytest.mark.toolchain
def test_nvcc_compiles_the_kernels_without_a_warning(tmp_path):
    cubin, strict = (
        tmp_path / "kernels.cubin",
        ("-Werror", "all-warnings", "-Xptxas", "--warn-on-spills,-Werror"),
    )
    run_compiler("nvcc", "-cubin", "-arch=sm_90", *compiling.OPTIONS, *strict, compiling.SOURCE, "-o", cubin)
    assert b"cut_crops" in cubin.read_bytes()


def test_a_card_that_nvrtc_does_not_know_is_named():
    with pytest.raises(EngineFault, match=r"NVRTC cannot compile for this card \(.*architecture"):
        compiling.cubin_for((3, 0))


def test_a_card_whose_crops_are_wrong_gets_no_engine(card, monkeypatch):
    runner, crops = partial(Mirror, SHAPE, (1,)), np.zeros((1, *SHAPE), np.uint8)
    assert GpuEngine("sound", runner, crops, 64).anomaly_maps(crops).shape == (1, 120, 72)
    monkeypatch.setitem(staging._RED_SITES, PixelFormat.BAYER_GB8, (0, 1))
    with pytest.raises(EngineFault, match="crops differ from the CPU's"):
        GpuEngine("red for blue", runner, crops, 64)
