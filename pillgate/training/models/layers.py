"""What the networks of both stages are built from: small layers, and pretrained backbones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.core.errors import BadInput
from pillgate.inference.engines.torch import as_input
from pillgate.training.models.trainer import Trainer

FINE_BACKBONE = "resnet18.a1_in1k"
FINE_STAGES = 1, 2
FINE_CHANNELS = 192
SATURATION = 2.5
USUAL_QUANTILE = 0.97
MARKED_SHARE = 0.06  # of a cell
WORST_CELLS = 6
PLACE_GAIN = 4.0  # so that the codes grow fast enough at the other weights' learning rate


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def smoothed(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, 3, 1, 1)


def levelling_of(good_maps: Tensor) -> Tensor:
    """What lifts each place to the level of the busiest, so that an imprint sets no bar for the rest."""
    usual = smoothed(good_maps.float().quantile(USUAL_QUANTILE, dim=0))
    return usual.amax(dim=(1, 2), keepdim=True) - usual


def marks_loss(odds: Tensor, masks: Tensor) -> Tensor:
    """For log odds that should be high under the synthetic marks, and low everywhere else."""
    under = (masks > MARKED_SHARE).float()
    clear = F.max_pool2d(masks, 3, 1, 1) == 0  # the cells beside a mark may go either way
    # A speck counts nearly as much as a stain, and one high cell is enough to catch either.
    weights = under / (25 * F.avg_pool2d(under, 5, 1, 2)).clamp(min=1) ** 0.75
    missed = (F.softplus(-odds) + F.softplus(-F.max_pool2d(odds, 3, 1, 1))) * weights
    false = F.softplus(odds) * clear
    # A tablet's score is its worst cell, so the worst clear cells count for more.
    worst = false.flatten(1).topk(WORST_CELLS).values
    return 0.25 * missed.sum() / weights.sum().clamp(min=1) + 2 * false.mean() + 0.5 * worst.mean()


class Places(nn.Module):
    """Tells a network where on the aligned tablet each cell lies, so that it can miss what belongs there."""

    def __init__(self, channels: int, grid: tuple[int, int]) -> None:
        super().__init__()
        self.codes = nn.Parameter(torch.zeros(1, channels, *grid))

    def forward(self, features: Tensor) -> Tensor:
        return features + PLACE_GAIN * self.codes.to(features.dtype)


class Normaliser(nn.Module):
    """Gives each channel a mean of 0 and a deviation of 1 over the features that it was fitted to."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(1, channels, 1, 1))
        self.register_buffer("deviation", torch.ones(1, channels, 1, 1))

    def fit(self, features: Tensor) -> None:
        deviation, mean = torch.std_mean(features.float(), (0, 2, 3), keepdim=True)
        self.mean.copy_(mean)
        # A channel that good tablets never excite must not turn rounding into a defect.
        self.deviation.copy_(deviation.clamp(min=max(0.1 * float(deviation.median()), 1e-6)))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.deviation


@contextmanager
def loading(what: str, source: object, cure: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise
    except Exception as error:  # the hub, safetensors and torch each raise their own kinds
        raise BadInput(f"{what} did not load from {source} ({type(error).__name__}). {cure}") from error


def load_backbone(name: str, stages: Sequence[int], weights: Path | None) -> nn.Module:
    """Some stages of a timm model, frozen. `weights` is its file, or has a subfolder of its name."""
    file = weights / name / "model.safetensors" if weights and weights.is_dir() else weights
    cure = f"Download timm/{name} to FOLDER/{name}, and give FOLDER to --weights."
    with loading(f"The weights of {name}", file or "huggingface.co", cure):
        backbone = timm.create_model(
            name,
            pretrained=True,
            pretrained_cfg_overlay={"file": str(file)} if file else None,
            features_only=True,
            out_indices=stages,
        )
    return backbone.eval().requires_grad_(False)


class Features(nn.Module):
    """Layers 1 and 2 of a ResNet-18 at 1/8 scale. With no backbone given, its weights are random.

    An `enlarged` one reads the crop at 1.5 times its size and in stronger colours, for small, faint defects.
    """

    def __init__(self, backbone: nn.Module | None = None, *, enlarged: bool = False) -> None:
        super().__init__()
        self.backbone = backbone or timm.create_model(
            FINE_BACKBONE, features_only=True, out_indices=FINE_STAGES
        )
        self.normaliser, self.enlarged = Normaliser(FINE_CHANNELS), enlarged

    def forward(self, crops: Tensor) -> Tensor:
        return self.of(as_input(crops))

    def of(self, pictures: Tensor) -> Tensor:
        if self.enlarged:
            vivid = SATURATION * pictures - (SATURATION - 1) * pictures.mean(dim=1, keepdim=True)
            fine, coarse = self.backbone(F.interpolate(vivid, scale_factor=1.5, mode="bilinear"))
            scales = F.max_pool2d(fine, 3), F.avg_pool2d(F.interpolate(coarse, scale_factor=2.0), 3)
        else:
            fine, coarse = self.backbone(pictures)
            scales = F.max_pool2d(fine, 2), coarse
        features: Tensor = self.normaliser(torch.cat(scales, dim=1))
        return features


class FineFeatures(Features):
    """Pretrained, and normalised per channel over good tablets."""

    def __init__(
        self, weights: Path | None, good: Tensor, trainer: Trainer, *, enlarged: bool = False
    ) -> None:
        super().__init__(load_backbone(FINE_BACKBONE, FINE_STAGES, weights), enlarged=enlarged)
        self.normaliser.fit(trainer.run(trainer.adopt(self), good[:: 1 + len(good) // 128]))


class Projection(nn.Module):
    """From features to the latent: their principal components, the weak ones partly raised."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.normaliser = Normaliser(FINE_CHANNELS)
        self.components = nn.Conv2d(FINE_CHANNELS, channels, 1, bias=False).requires_grad_(False)

    def fit(self, features: Tensor) -> None:
        """Fit it to defective tablets, or it would drop the very directions that defects take."""
        self.normaliser.fit(features)
        places = self.normaliser(features.float()).permute(0, 2, 3, 1).flatten(0, 2)
        kept = self.components.out_channels
        variances, directions = (each[..., -kept:] for each in torch.linalg.eigh(places.T.cov()))
        weights = directions / variances.clamp(min=1e-3) ** 0.25
        self.components.weight.copy_((weights / (places @ weights).std()).T[..., None, None])

    def forward(self, features: Tensor) -> Tensor:
        latents: Tensor = self.components(self.normaliser(features))
        return latents
