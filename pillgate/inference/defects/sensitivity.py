"""How small a synthetic spot a recipe catches, as `teach` measured it."""

from pydantic import BaseModel, ConfigDict

CAUGHT_SHARE = 0.9


class SpotSeries(BaseModel):
    """Spots of one contrast, at rising sizes."""

    model_config = ConfigDict(frozen=True)

    name: str
    contrast_levels: int  # of 255, on average
    sizes_px: list[float]  # diameters, in the picture
    caught: list[float]  # the share at each
    smallest_px: float | None  # from which 9 in 10 are caught; None if not even the largest are
    smallest_mm: float | None


class SmallestDefect(BaseModel):
    model_config = ConfigDict(frozen=True)

    synthetic: bool = True  # real defects may be harder to catch
    spots_a_size: int
    series: list[SpotSeries]  # dark ones, strongest first; then pale ones

    def summary(self) -> str:
        sizes = ", ".join(f"{_size(one)} if {one.name}" for one in self.series)
        return f"{sizes}; caught 9 times in 10. These are synthetic spots, so try real defects too"


def _size(series: SpotSeries) -> str:
    if series.smallest_px is None:
        return "none of those tried"
    return f"{series.smallest_mm:g} mm" if series.smallest_mm else f"{series.smallest_px:g} px"
