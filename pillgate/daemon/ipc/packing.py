"""Objects laid out in shared memory. Their arrays lie beside the pickle, so a reader need not copy them."""

import copyreg
import io
import pickle
import struct
from typing import Any

import numpy as np

ALIGNMENT = 64
_HEADER = struct.Struct("<Q")  # where the table of its pieces begins


def _reduced(array: np.ndarray) -> Any:
    """NumPy's own way pickles each array's dtype whole, which takes longer than copying a tablet's pixels."""
    if array.dtype.kind not in "biuf":
        return array.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    return np.ndarray, (array.shape, array.dtype.str, pickle.PickleBuffer(array.ravel().data))


class _Pickler(pickle.Pickler):
    dispatch_table = copyreg.dispatch_table | {np.ndarray: _reduced}


class Packed:
    """It refers to the object's arrays until it has been written."""

    def __init__(self, thing: object) -> None:
        arrays: list[pickle.PickleBuffer] = []
        _Pickler(pickled := io.BytesIO(), pickle.HIGHEST_PROTOCOL, buffer_callback=arrays.append).dump(thing)
        self._pieces: list[tuple[int, bytes | memoryview]] = []
        self.size = ALIGNMENT
        places = [self._add(array.raw()) for array in arrays]
        places.append(self._add(pickled.getvalue()))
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
