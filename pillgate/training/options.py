"""What `teach` may be asked for."""

from dataclasses import dataclass
from pathlib import Path

from pillgate.core.errors import BadInput

COMPACT_STEPS = 2000
FALSE_REJECT_RATE = 0.01


@dataclass(frozen=True)
class TeachOptions:
    seed: int = 0
    false_reject_rate: float = FALSE_REJECT_RATE
    steps: int | None = None  # the preset's own, if None
    verifier_steps: int | None = None  # follows `steps`, if None
    preset: str = "compact"
    verifier: bool = True
    mm_per_px: float | None = None
    weights: Path | None = None
    defects: Path | None = None
    forget_defects: bool = False
    # For preset `paper` only.
    teacher: Path | None = None
    natural: Path | None = None
    denoiser: Path | None = None
    window_px: int | None = None

    def __post_init__(self) -> None:
        if self.preset == "paper" and not (self.teacher and self.natural):
            raise BadInput(
                "Preset paper needs --natural, a folder of natural pictures, "
                "and --teacher, the file that `pillgate distil` makes from them."
            )
        if self.preset != "paper" and (self.teacher or self.natural or self.denoiser or self.window_px):
            raise BadInput(
                "--teacher, --natural, --denoiser and --window-px belong to --preset paper. Add that."
            )
