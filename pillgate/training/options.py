"""What `teach` may be asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pillgate.core.errors import BadInput

COMPACT_STEPS = 2400
FALSE_REJECT_RATE = 0.01
VERIFIER_MS = 1.5  # of one core, for each good tablet on average
_PAPER_ONLY = "teacher", "natural", "denoiser", "window_px", "width", "small_autoencoder"


@dataclass(frozen=True)
class TeachOptions:
    seed: int = 0
    false_reject_rate: float = FALSE_REJECT_RATE
    steps: int | None = None  # the preset's own, if None
    verifier_steps: int | None = None  # follows `steps`, if None
    preset: str = "compact"
    verifier: bool = True
    mm_per_px: float | None = None
    crop_mm_per_px: float | None = None
    verifier_ms: float = VERIFIER_MS
    weights: Path | None = None
    defects: Path | None = None
    forget_defects: bool = False
    # For preset `paper` only.
    teacher: Path | None = None
    natural: Path | None = None
    denoiser: Path | None = None
    window_px: int | None = None
    width: int | None = None
    small_autoencoder: bool = False
    device: str = "auto"
    product: str = ""  # otherwise that of the recipe which is replaced
    cameras: Sequence[str] = ()  # each as NAME=SEES[,MM_PER_PX], for pictures that were not captured
    faces: int | None = None  # 1 if the two are alike, and 2 if they differ; else the pictures tell

    def __post_init__(self) -> None:
        given = [name for name in _PAPER_ONLY if getattr(self, name)]
        if given and self.preset != "paper":
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in given)
            raise BadInput(f"These belong to --preset paper: {flags}. Add that, or leave them out.")
        if self.teacher and self.width:
            raise BadInput("The file of --teacher has its own width. Leave out --width.")
        if self.denoiser and self.small_autoencoder:
            raise BadInput(
                "A --denoiser knows only Stable Diffusion's latents. Leave out --small-autoencoder."
            )
