"""How a network wants a crop's bytes scaled: (level - mean) / deviation, for red, green and blue."""

from typing import NamedTuple


class Levels(NamedTuple):
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


IMAGENET = Levels((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
SIGNED = Levels((127.5,) * 3, (127.5,) * 3)
