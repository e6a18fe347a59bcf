"""EfficientAD's patch description network (PDN), and the files that hold a static teacher."""

from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from pillgate.inference.engines.base import IMAGENET, Levels
from pillgate.training.models.layers import loading

WIDTH, CHANNELS = 256, 384
STRIDE_PX = 4
BORDER_CELLS = 4  # unpadded convolutions lose this many on each side
BORDER_PX = STRIDE_PX * BORDER_CELLS

SOURCE_NOTE = "source"  # every file that `distil` makes has it
_PUBLISHED_LEVELS = Levels((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))  # torchvision's
_SMALL_CONVOLUTIONS = 4


class PatchNetwork(nn.Sequential):
    """PDN-M, or PDN-S. Each output describes one patch of 33 x 33 pixels."""

    def __init__(self, channels: int = CHANNELS, width: int = WIDTH, small: bool = False) -> None:
        super().__init__(
            *(nn.Conv2d(3, width, 4), nn.ReLU(), nn.AvgPool2d(2)),
            *(nn.Conv2d(width, 2 * width, 4), nn.ReLU(), nn.AvgPool2d(2)),
            *(() if small else (nn.Conv2d(2 * width, 2 * width, 1), nn.ReLU())),
            *(nn.Conv2d(2 * width, 2 * width, 3), nn.ReLU()),
            nn.Conv2d(2 * width, channels, 4),
            *(() if small else (nn.ReLU(), nn.Conv2d(channels, channels, 1))),
        )
        self.channels, self.width, self.small = channels, width, small


def initialise(network: nn.Module) -> None:
    """torch's default weights would leave almost no signal after six layers."""
    *hidden, last = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    for layer in hidden:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    nn.init.normal_(last.weight, std=0.005)  # so that its first outputs are small


def load_teacher(path: Path) -> PatchNetwork:
    """From `distil`, or EfficientAD's published PDN-M or PDN-S, whatever that file calls its layers."""
    cure = "Make one with `pillgate distil`, or name EfficientAD's PDN weights, saved as a state dict."
    with loading("The static teacher", path, cure):
        weights, is_ours = _read(path)
        names = [name.removesuffix(".weight") for name in weights if name.endswith(".weight")]
        # Each implementation numbers its layers in order. safetensors sorts them as text, with 10 before 3.
        names.sort(key=lambda name: (len(name), name))
        channels, width = (len(weights[f"{names[at]}.bias"]) for at in (-1, 0))
        teacher = PatchNetwork(channels, width, small=len(names) == _SMALL_CONVOLUTIONS).requires_grad_(False)
        layers = [layer for layer in teacher if isinstance(layer, nn.Conv2d)]
        for layer, name in zip(layers, names, strict=True):
            layer.load_state_dict({part: weights[f"{name}.{part}"] for part in ("weight", "bias")})
    if not is_ours:
        _take_our_levels(layers[0])
    return teacher


def _read(path: Path) -> tuple[dict[str, Tensor], bool]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            is_ours = SOURCE_NOTE in (file.metadata() or {})
        return safetensors.torch.load_file(path), is_ours
    except safetensors.SafetensorError:
        return torch.load(path, map_location="cpu", weights_only=True), False  # it runs no code of the file's


def _take_our_levels(first: nn.Conv2d) -> None:
    """Folds the other normalisation into the first convolution. That is exact, since it has no padding."""
    mean, deviation = torch.tensor(IMAGENET)[..., None, None]
    their_mean, their_deviation = torch.tensor(_PUBLISHED_LEVELS)[..., None, None]
    assert first.bias is not None
    first.bias.add_((first.weight * (mean - their_mean) / their_deviation).sum(dim=(1, 2, 3)))
    first.weight.mul_(deviation / their_deviation)
