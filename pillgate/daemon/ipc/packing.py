"""Objects laid out in shared memory. Their arrays lie beside the pickle, so a reader need not copy them."""

import pickle
import struct
from typing import Any

ALIGNMENT = 64
_HEADER = struct.Struct("<Q")  # where the table of its pieces begins


class Packed:
    """It refers to the object's arrays until it has been written."""

    def __init__(self, thing: object) -> None:
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(thing, pickle.HIGHEST_PROTOCOL, buffer_callback=arrays.append)
        self._pieces: list[tuple[int, bytes | memoryview]] = []
        self.size = ALIGNMENT
        places = [self._add(array.raw()) for array in arrays]
        places.append(self._add(pickled))
        self._pieces.append((0, _HEADER.pack(self.size)))
        self._add(pickle.dumps(places))

    def _add(self, piece: bytes | memoryview) -> tuple[int, int]:
        start, end = self.size, self.size + len(piece)
        self._pieces.append((start, piece))
        self.size = end + -end % ALIGNMENT
        return start, end

    def write(self, room: memoryview) -> None:
        for start, piece in self._pieces:
            room[start : start + len(piece)] = piece


def unpack(data: memoryview) -> Any:
    """Its arrays are views of `data`."""
    [table] = _HEADER.unpack_from(data)
    *arrays, pickled = (data[start:end] for start, end in pickle.loads(data[table:]))
    return pickle.loads(pickled, buffers=arrays)
