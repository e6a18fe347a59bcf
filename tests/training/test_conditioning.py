import torch

from pillgate.training import quantisation as conditioning
from pillgate.training.models.layers import Features


def uneven_features():
    torch.manual_seed(0)
    features = Features().eval().requires_grad_(False)
    for norm in features.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.weight.uniform_(-3, 0).exp_()
    return features, torch.randint(256, (4, 32, 64, 3), dtype=torch.uint8)


def test_conditioning_evens_the_channels_out_and_barely_changes_the_features():
    features, crops = uneven_features()

    def unevenness():
        peaks = features.backbone(torch.randn(4, 3, 32, 64))[0].amax(dim=(0, 2, 3))
        return peaks.quantile(0.9) / peaks.quantile(0.1)

    before, was_uneven = features(crops), unevenness()
    conditioning.condition(features, crops)
    assert (features(crops) - before).std() < 0.03 * before.std()
    assert unevenness() < was_uneven / 2


def test_conditioned_weights_lose_nothing_in_8_bits():
    features, crops = uneven_features()
    conditioning.condition(features, crops)
    weights = features.backbone.layer1[0].conv2.weight
    steps = weights / weights.abs().amax(dim=(1, 2, 3), keepdim=True) * 127
    is_whole = (steps - steps.round()).abs().amax(dim=(1, 2, 3)) < 1e-3
    assert is_whole.float().mean() > 0.8  # the faintest filters take coarser steps
