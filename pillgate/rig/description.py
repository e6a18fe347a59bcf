"""The line that the rig models, as a rig file describes it."""

from pydantic import Field

from pillgate.config.base import Section


class Shadow(Section):
    mm: float = Field(default=0, ge=0, le=10, description="How far it reaches beyond the tablet.")
    depth: float = Field(default=0.3, ge=0, le=1, description="The share of the light that it takes.")
    towards_deg: float = Field(
        default=55, ge=-360, le=360, description="Where it falls in the picture: 0 is right, and 90 is down."
    )


class Surface(Section):
    """Texture and shadows are always there. Powder and film come after calibrating and teaching."""

    texture_levels: float = Field(default=0, ge=0, le=30, description="The belt's standard deviation.")
    shadow: Shadow = Shadow()
    powder_per_cm2: float = Field(default=0, ge=0, le=200, description="Pale grains of 0.1 to 0.3 mm.")
    film_levels: float = Field(default=0, ge=0, le=100, description="How much paler the belt has become.")


CLEAN = Surface()
