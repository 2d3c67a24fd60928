"""The CPU's short cut. There a look at the values costs no wait, and most tensors are ordinary.

A float32's octave is one of its bytes, so binning it comes down to counting bytes.
"""

import math
import threading
from collections.abc import Iterator
from functools import lru_cache
from itertools import compress
from operator import add
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from manual_bp.watcher.batches import is_small
from manual_bp.watcher.snapshot import Histogram, used_spans

_MANTISSA_BITS = np.array(23, np.uint32)
_BIAS = 127  # the exponent byte is the octave plus this
_SAFE_TO_SQUARE = range(_BIAS - 45, _BIAS + 50)
_BYTES_OF_FOUR_BANDS = tuple(range(256)) * 4

# The count of byte 0, the next byte that occurs, and the counts from that to the last that does.
Counts = tuple[int, int, list[int]]


def applies(tensor: Tensor) -> bool:
    is_plain = type(tensor) is Tensor and not tensor._is_zerotensor()
    return is_plain and tensor.is_cpu and tensor.dtype is torch.float32


def histogram(tensor: Tensor, log10_floor: float) -> Histogram | None:
    """None if there is a value that its exponent cannot tell."""
    values = _as_array(tensor).ravel("K")
    return _complete(values, _count_long(values), log10_floor)


def histograms(rows: Tensor, log10_floor: float) -> list[Histogram] | None:
    """One for each row, or None as above."""
    values = _as_array(rows)
    counted = _count_short(values) if is_small(rows[0]) else map(_count_long, values)
    pairs = zip(values, counted, strict=True)
    found = [one for row, counts in pairs if (one := _complete(row, counts, log10_floor))]
    return found if len(found) == len(values) else None


def _complete(values: np.ndarray, counts: Counts, log10_floor: float) -> Histogram | None:
    zeros, first, octaves = counts
    last = first + len(octaves) - 1
    # Byte 255 stands for inf and NaN alike, and byte 0 for zeros and subnormals.
    if last == 255 or (zeros and zeros != np.count_nonzero(values == 0)):
        return None
    if not octaves:
        return Histogram.of_zeros(zeros, log10_floor)
    if last not in _SAFE_TO_SQUARE:
        values = values.astype(np.float64)
    norm = math.log10(values.dot(values)) / 2
    return Histogram(first - _BIAS, octaves, zeros, 0, 0, values.size, norm, log10_floor)


def _count_short(rows: np.ndarray) -> Iterator[Counts]:
    """Each row gets 256 bins of its own, so that one call counts them all."""
    bins = 256 * len(rows)
    offsets = np.arange(0, bins, 256, dtype=np.min_scalar_type(-bins))[:, None]
    indices = _exponents(rows, np.empty(rows.shape, np.uint8)) + offsets
    table = torch.from_numpy(indices.ravel()).bincount(minlength=bins).numpy().reshape(-1, 256)
    zeros, others = table[:, 0].tolist(), table[:, 1:]
    for zero, row, start, stop in zip(zeros, others, *used_spans(others), strict=True):
        yield zero, start + 1, row[start:stop].tolist()


def _count_long(values: np.ndarray) -> Counts:
    """Pillow takes half of bincount's time: in four bands, equal bytes share no counter."""
    pixels, picture = _scratch(values.size, threading.get_ident())
    _exponents(values, pixels[: values.size])
    bands = picture.histogram()
    used = set(compress(_BYTES_OF_FOUR_BANDS, bands)) - {0}  # the bytes that any band counted
    first, stop = min(used, default=1), max(used, default=0) + 1
    octaves = bands[first:stop]
    for band in 256, 512, 768:
        octaves = list(map(add, octaves, bands[band + first : band + stop]))
    return values.size - sum(octaves), first, octaves


def _exponents(values: np.ndarray, out: np.ndarray) -> np.ndarray:
    # Narrowing to a byte drops the sign bit.
    return np.right_shift(values.view(np.uint32), _MANTISSA_BITS, out, casting="unsafe")


@lru_cache(maxsize=32)
def _scratch(size: int, thread: int) -> tuple[np.ndarray, Image.Image]:
    """Bytes to fill, and a picture that shares their memory. Each `thread` gets its own."""
    width = math.ceil(size / 4)
    pixels = np.zeros(4 * width, np.uint8)
    return pixels, Image.frombuffer("RGBA", (width, 1), pixels, "raw", "RGBA", 0, 1)


def _as_array(tensor: Tensor) -> np.ndarray:
    """The same memory. `Tensor.numpy` would forbid ever resizing it, which FSDP must do."""
    return np.from_dlpack(_Export(tensor))


class _Export:
    """`Tensor.__dlpack__` without its checks, which take as long as counting 10,000 values."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self._tensor)
