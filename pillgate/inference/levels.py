"""How a network wants a crop's bytes scaled: (level - mean) / deviation, for red, green and blue."""

from typing import NamedTuple


class Levels(NamedTuple):
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


# ImageNet's three colours averaged, with a whole mean: int8 then holds a crop's bytes without rounding them.
IMAGENET = Levels((114.0,) * 3, (57.6,) * 3)
SIGNED = Levels((127.5,) * 3, (127.5,) * 3)
