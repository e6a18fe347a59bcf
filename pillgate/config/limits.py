"""The `limits` section of the configuration: what a calibration must reach, and how far it may drift."""

from typing import Self

from pydantic import Field, model_validator

from pillgate.config.base import Section


class Limits(Section):
    level_low: float = Field(
        default=0.70, ge=0.3, le=0.9, description="The card's brightest place, as a share of full scale."
    )
    level_high: float = Field(default=0.85, ge=0.4, le=0.95, description="The most for that.")
    clipped: float = Field(default=0.001, ge=0, le=0.02, description="The share of the card that may clip.")
    evenness: float = Field(
        default=0.7, ge=0.4, le=0.98, description="The dimmest light across the belt, over the brightest."
    )
    colour: float = Field(default=0.02, ge=0.005, le=1, description="The card's colour cast, once balanced.")
    gain_db: float = Field(default=12, ge=0, le=48, description="The most gain that `calibrate` may choose.")
    blur_px: float = Field(default=1, ge=0.1, le=5, description="Belt travel in one exposure, at top speed.")
    flicker: float = Field(default=0.01, ge=0.001, le=0.1, description="The light's swing about its mean.")
    stray: float = Field(default=0.02, ge=0.001, le=0.3, description="The light left with the lamps off.")
    warm_up: float = Field(default=0.005, ge=0.001, le=0.1, description="The light's change in 5 minutes.")
    warm_up_watch_s: float = Field(
        default=60, ge=1, le=300, description="How long that is measured for; it is tried 15 times."
    )
    dark_level: float = Field(default=16, ge=1, le=64, description="With the lens capped, of 255.")
    dead_pixels: float = Field(default=0.002, ge=0, le=0.01, description="Their share of the sensor.")
    dust: float = Field(default=0.1, ge=0.02, le=0.5, description="The light that dust on the lens may take.")
    flatness: float = Field(default=0.02, ge=0.005, le=0.1, description="The card's error, once corrected.")
    edge_px: float = Field(default=3, ge=1, le=10, description="A printed edge's width, from 10 to 90%.")
    scale: float = Field(default=0.01, ge=0.002, le=0.05, description="Aspect, skew and distortion.")
    target_pitch_mm: float = Field(
        default=5, ge=1, le=40, description="From one square of the printed target to the next."
    )
    gate_doubt_mm: float = Field(
        default=1, ge=0.2, le=10, description="Of the measured distance to the gate, or to a later camera."
    )

    light_warning: float = Field(
        default=0.05, ge=0.005, le=0.25, description="While running: a change of brightness or colour."
    )
    light_fault: float = Field(default=0.1, ge=0.01, le=0.25, description="The same, to stop passing.")
    focus_warning: float = Field(
        default=0.25, ge=0.05, le=2, description="While running: how much wider tablets' edges are."
    )
    focus_fault: float = Field(default=0.5, ge=0.1, le=2, description="The same, to stop passing.")
    score_warning: float = Field(
        default=0.4, ge=0.1, le=0.9, description="While running: good scores' way to the threshold, or to 0."
    )
    score_fault: float = Field(default=0.6, ge=0.2, le=0.9, description="The same, to stop passing.")
    film_warning: float = Field(
        default=3, ge=1, le=30, description="While running: the levels that a film adds to the belt."
    )
    powder_warning: float = Field(
        default=20, ge=1, le=200, description="The same, for grains on a square cm."
    )
    faint_object: float = Field(
        default=6,
        ge=4,
        le=60,
        description="Warn if the belt could hide an 8 mm object of this contrast; stop at 1.5 times it.",
    )
    faint_outline: float = Field(
        default=10, ge=6, le=60, description="The same, for a clear object's edge; stop at twice it."
    )

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        pairs = [(f"{kind}_warning", f"{kind}_fault") for kind in ("light", "focus", "score")]
        for lower, upper in [("level_low", "level_high"), *pairs]:
            if getattr(self, lower) >= getattr(self, upper):
                raise ValueError(f"limits.{lower} must be under limits.{upper}. Correct one of them")
        return self
