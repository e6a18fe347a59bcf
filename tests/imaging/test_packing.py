import numpy as np
import pytest
from harvesters.util import pfnc

from pillgate.imaging.pixels import WIRE_FORMATS, PixelFormat, mosaic

ROWS, WIDTH = 6, 16


def packed(name, levels):
    """As the pixel format naming convention lays them out, one bit at a time."""
    bits = int("".join(filter(str.isdigit, name)))
    if name.endswith("Packed") and bits > 8:
        first, second, low = levels[:, ::2], levels[:, 1::2], (1 << bits - 8) - 1
        triples = first >> bits - 8, (first & low) | (second & low) << 4, second >> bits - 8
        return np.stack(triples, axis=2).astype(np.uint8).reshape(len(levels), -1)
    room = bits if bits == 8 or name.endswith("p") else 16
    return np.packbits((levels[..., None] >> np.arange(room) & 1).reshape(len(levels), -1), 1, "little")


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("name", WIRE_FORMATS)
def test_every_format_gives_its_highest_eight_bits(name, padding):
    wire, bits = WIRE_FORMATS[name], int("".join(filter(str.isdigit, name)))
    levels = np.random.default_rng(0).integers(1 << bits, size=wire.pixel_format.shape(ROWS, WIDTH))
    sent = packed(name, (levels[..., ::-1] if name.startswith("BGR") else levels).reshape(ROWS, -1))
    data = np.pad(sent, ((0, 0), (0, padding)), constant_values=255).ravel()
    wire.unpack(data[: len(data) - padding], padding, pixels := np.empty(levels.shape, np.uint8))
    assert (pixels == levels >> bits - 8).all()
    assert name.startswith(("BGR", wire.pixel_format.removesuffix("8")))


@pytest.mark.parametrize(
    "name", ["Mono10", "Mono12", "Mono10p", "Mono12p", "Mono12Packed", "BayerGB12Packed"]
)
def test_harvesters_reads_the_same_bytes_the_same_way(name):
    bits = int("".join(filter(str.isdigit, name)))
    levels = np.random.default_rng(0).integers(1 << bits, size=(ROWS, WIDTH))
    assert (pfnc.Dictionary.get_proxy(name).expand(packed(name, levels).ravel()) == levels.ravel()).all()


@pytest.mark.parametrize("pixel_format", PixelFormat)
def test_rows_read_from_the_last_have_the_upside_down_format(pixel_format):
    picture = np.random.default_rng(0).integers(256, size=(4, 4, 3))
    assert (mosaic(picture, pixel_format)[::-1] == mosaic(picture[::-1], pixel_format.upside_down)).all()
