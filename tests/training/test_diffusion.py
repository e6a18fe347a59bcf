import pytest
import torch
from torch import nn
from torch.nn import functional as F

from pillgate.training.models.diffusion.blocks import (
    Contrast,
    ScaleFusion,
    Sela,
    denoised,
    mixed_distance,
    noised,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_noising_keeps_the_variance_and_can_be_undone():
    latents, noise = torch.randn(2, 3, 4, 64, 64)
    times = torch.tensor([0, 400, 999])
    noisy = noised(latents, noise, times)
    assert noisy.std(dim=(1, 2, 3)) == pytest.approx(1, abs=0.05)
    first, _, last = F.cosine_similarity(noisy.flatten(1), latents.flatten(1))
    assert first > 0.99 and last < 0.15
    assert torch.allclose(denoised(noisy, noise, times), latents, atol=1e-3)


@pytest.mark.parametrize("share", [0, 0.85, 1])
def test_the_distance_mixes_euclidean_and_cosine(share):
    seen, redrawn = torch.randn(2, 2, 16, 5, 7)
    expected = share * (seen - redrawn).norm(dim=1) / 4 + (1 - share) * (
        1 - F.cosine_similarity(seen, redrawn)
    )
    assert torch.allclose(mixed_distance(seen, redrawn, share)[:, 0], expected, atol=1e-5)


def test_sela_hears_the_whole_picture_only_through_its_channel_branch():
    sela, features = Sela(16), torch.randn(1, 16, 9, 9)
    changed = features.clone()
    changed[..., 0, 0] += 9

    def far_corner_moves():
        return not torch.allclose(sela(features)[..., 8, 8], sela(changed)[..., 8, 8], atol=1e-6)

    assert far_corner_moves()
    nn.init.zeros_(sela.semantic_channel[2].weight)
    assert not far_corner_moves()


def test_sf_compares_at_four_scales_and_learns_their_weights():
    fusion = ScaleFusion(nn.Conv2d(3, 8, 4, stride=4), (8, 12, 16, 20))
    redrawn = torch.randn(1, 3, 64, 176)
    shapes = [tuple(scale.shape[1:]) for scale in fusion.features(redrawn)]
    assert shapes == [(8, 16, 44), (12, 8, 22), (16, 4, 11), (20, 1, 1)]

    seen, marked = redrawn.clone(), torch.zeros(1, 1, 16, 44)
    seen[..., 20:24, 100:104] += 5
    marked[..., 5, 25] = 1
    maps = fusion(seen, redrawn)
    assert maps.argmax() == marked.argmax()
    assert fusion(redrawn, redrawn).max() < 1e-3
    Contrast()(maps, marked).backward()
    assert fusion.scale_logits.grad.argmin() == 0  # so small a mark asks for more of the finest scale
