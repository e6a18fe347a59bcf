"""The published shapes, and the whole way from teaching to an engine with tiny random networks."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel

from pillgate.core.errors import BadInput
from pillgate.core.progress import silently
from pillgate.imaging.files import write_picture
from pillgate.inference.engines.openvino import OpenVinoEngine
from pillgate.inference.recipe import load_recipe, save_recipe
from pillgate.training import export
from pillgate.training.dataset import load_dataset
from pillgate.training.models.diffusion import paper as stage2
from pillgate.training.models.student_teacher import distillation as distilling
from pillgate.training.models.student_teacher import paper as stage1
from pillgate.training.models.student_teacher import pdn
from pillgate.training.models.trainer import Trainer, packed
from pillgate.training.options import TeachOptions
from pillgate.training.train import train_recipe
from tests.inference.gpu.networks import (
    assert_tensorrt_rtx_builds,
    assert_the_fp16_graph_is_sound,
    assert_torch_runs_it,
)
from tests.kit import tablet, turned

pytestmark = pytest.mark.slow

TINY = 8, 8, 8, 8


def tiny_denoiser(widths=TINY):
    blocks = {
        "down_block_types": ("DownBlock2D",) * len(widths),
        "up_block_types": ("UpBlock2D",) * len(widths),
    }
    return UNet2DConditionModel(
        block_out_channels=widths,
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=8,
        attention_head_dim=2,
        **blocks,
    )


def save_backbone(folder, name):
    (folder / name).mkdir(parents=True)
    (folder / name / "model.safetensors").write_bytes(packed(timm.create_model(name).state_dict()))


@pytest.fixture(scope="module")
def natural(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("natural"), np.random.default_rng(0)
    for number in range(6):
        write_picture(
            folder / f"{number}.png",
            np.kron(rng.integers(0, 256, (12, 16, 3), np.uint8), np.ones((12, 12, 1), np.uint8)),
        )
    return folder


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    save_backbone(folder, "resnet18.a1_in1k")
    AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=TINY,
        norm_num_groups=4,
    ).save_pretrained(folder / stage2.AUTOENCODER)
    tiny_denoiser().save_pretrained(folder / "unet")
    (folder / "teacher.safetensors").write_bytes(
        packed(pdn.PatchNetwork(channels=8, width=8).state_dict(), {"source": "random"})
    )
    return folder


def test_stage_1_has_the_published_layers():
    with torch.device("meta"):
        detector = stage1.PaperDetector(pdn.PatchNetwork(), 224, 224)
        picture = torch.empty(1, 3, 256, 256)

    def layers(network):
        return [
            (layer.out_channels, layer.kernel_size[0])
            for layer in network
            if isinstance(layer, torch.nn.Conv2d)
        ]

    assert layers(detector.teacher) == [(256, 4), (512, 4), (512, 1), (512, 3), (384, 4), (384, 1)]
    assert layers(detector.student) == [(256, 4), (512, 4), (512, 1), (512, 3), (768, 4), (768, 1)]
    assert layers(detector.trainable) == [(32, 4)] * 2 + [(64, 4)] * 3 + [(64, 8)] + [(64, 4)] * 6 + [
        (64, 3),
        (384, 3),
    ]
    assert detector.teacher(picture).shape == detector.trainable(picture).shape == (1, 384, 56, 56)
    assert sum(each.numel() for each in detector.parameters()) == pytest.approx(20.7e6, rel=0.005)


def test_a_window_gives_the_same_features_as_the_whole_picture():
    network, picture = pdn.PatchNetwork(channels=8, width=4), torch.randn(1, 3, 256, 256)
    assert torch.allclose(network(picture[..., 20:84, 40:104]), network(picture)[..., 5:13, 10:18], atol=1e-5)


def test_augmentation_changes_a_picture_by_at_most_a_fifth():
    torch.manual_seed(0)
    picture = torch.rand(1, 8, 8, 3) * 100 + 100
    changes = [float((stage1.augmented(picture) / picture - 1).abs().max()) for _ in range(50)]
    assert 0.15 < max(changes) <= 0.2001


def test_distilling_brings_the_teacher_towards_its_source(natural, weights, tmp_path):
    out, options = (
        tmp_path / "teacher.safetensors",
        distilling.DistilOptions("resnet18.a1_in1k", 60, 2, 48, 3e-3, 0, 16, weights),
    )
    done = distilling.distil(natural, out, options, silently)
    assert done.correlation > abs(done.correlation_before) + 0.05
    assert pdn.load_teacher(out).channels == 24

    out.write_text("somebody's notes")
    with pytest.raises(BadInput, match="is not a teacher"):
        distilling.distil(natural, out, options, silently)


@pytest.fixture(scope="module")
def recipe(natural, weights, tmp_path_factory):
    """Both stages, taught from local weights."""
    folder = tmp_path_factory.mktemp("paper")
    for number in range(32):
        write_picture(
            folder / "good" / f"{number}.png", turned(tablet(seed=number % 2), 11 * number)[::6, ::6]
        )
    options = TeachOptions(
        0,
        0.02,
        3,
        1,
        preset="paper",
        weights=weights,
        teacher=weights / "teacher.safetensors",
        natural=natural,
        denoiser=weights / "unet",
        window_px=64,
    )
    dataset, trainer = load_dataset(folder / "good", silently), Trainer(0, silently)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage2, "SAMPLING_TIMES", (400, 200))
        patch.setattr(
            export, "LARGEST_ONNX_BYTES", 10_000_000
        )  # the verifier is larger, as a real one may be
        save_recipe(
            train_recipe(dataset, {}, options, np.random.default_rng(0), trainer)[0], folder / "recipe"
        )
        yield load_recipe(folder / "recipe")


@pytest.fixture
def crops(recipe):
    return recipe.reference.crops[:: recipe.reference.stride]


def test_both_stages_run_on_the_cpu_engine(recipe, crops):
    assert recipe.stage2.onnx_data and not recipe.stage1.onnx_data
    for network in (recipe.stage1, recipe.stage2):
        engine = OpenVinoEngine(network, crops.shape[1:], "f32", 1)
        maps = engine.anomaly_maps(crops)
        assert maps.shape == (len(crops), crops.shape[1] // 8, crops.shape[2] // 8)
        assert np.abs(maps - network.maps).max() < 0.02 * network.maps.max()
        assert np.array_equal(engine.anomaly_maps(crops[1:2])[0], maps[1])


@pytest.mark.parametrize(("stage", "batch_sizes"), [("stage1", (1, 4)), ("stage2", (1,))])
@pytest.mark.toolchain
def test_tensorrt_rtx_builds_it(recipe, stage, batch_sizes):
    assert_tensorrt_rtx_builds(getattr(recipe, stage), batch_sizes)


@pytest.mark.parametrize("stage", ["stage1", "stage2"])
@pytest.mark.parametrize("check", [assert_the_fp16_graph_is_sound, assert_torch_runs_it])
def test_it_keeps_its_maps(recipe, crops, stage, check):
    check(getattr(recipe, stage), crops)


def test_the_picture_reaches_the_denoiser_only_through_ar():
    torch.manual_seed(0)
    denoiser = stage2.GuidedDenoiser(tiny_denoiser()).eval()
    noisy, time, hints = torch.randn(1, 4, 6, 11), torch.tensor([300]), torch.randn(2, 1, 4, 6, 11)

    def hint_matters():
        return not torch.equal(*(denoiser(noisy, time, hint) for hint in hints))

    assert not hint_matters()  # a pretrained denoiser starts undisturbed
    for join in denoiser.joins:
        torch.nn.init.normal_(join.weight)
        assert hint_matters()
        torch.nn.init.zeros_(join.weight)


def test_what_the_preset_lacks_is_named(weights, tmp_path):
    with pytest.raises(BadInput, match="Leave out --width"):
        TeachOptions(preset="paper", teacher=tmp_path, width=64)
    with pytest.raises(BadInput, match="Leave out --small-autoencoder"):
        TeachOptions(preset="paper", denoiser=tmp_path, small_autoencoder=True)
    with pytest.raises(BadInput, match="belong to --preset paper: --denoiser"):
        replace(TeachOptions(0, 0.02), denoiser=tmp_path)
    with pytest.raises(BadInput, match="Make one with"):
        pdn.load_teacher(weights / "resnet18.a1_in1k/model.safetensors")
    with pytest.raises(BadInput, match="Download stabilityai/sd-vae-ft-mse"):
        stage2.load_autoencoder(tmp_path)
    tiny_denoiser(TINY[:2]).save_pretrained(tmp_path / "unet")
    with pytest.raises(BadInput, match="four scales"):
        stage2.load_denoiser(tmp_path / "unet")
