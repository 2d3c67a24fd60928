"""Loops over float32 values, compiled by Numba. Each does the work of several torch operators.

Squares are summed in float64, where none of them overflows or underflows.
"""

import math
from functools import partial

import numpy as np
from numba import njit, types

# The table's columns, as in binning.py. Numba's cache would not notice a change to an import.
_NORM, _ZEROS, _INFS, _NANS, _OCTAVES = range(5)
_MANTISSA_BITS = 23  # so the subnormals span this many octaves, which come first
COLUMNS = _OCTAVES + _MANTISSA_BITS + 254

_BIAS = 127  # a float32's exponent is its octave plus this
_ALL_BUT_THE_SIGN = 0x7FFFFFFF
# Equal exponents in a row would wait for each other's counter. They take turns at several.
_COUNTERS = 4

_Values = types.Array(types.float32, 1, "C", readonly=True)
_Rows = types.Array(types.float32, 2, "C", readonly=True)
# A sum may be taken in any order, and so in vectors. NaN and inf keep their meaning.
_kernel = partial(njit, cache=True, fastmath={"reassoc", "contract"})


@_kernel((_Values, types.float64[::1]))
def bin_values(values: np.ndarray, line: np.ndarray) -> None:
    """Fill a line of zeros as `binning.bin_magnitudes` would."""
    bits, size = values.view(np.uint32), len(values)
    counts = np.zeros((_COUNTERS, 256), np.int64)
    # Narrowing to a byte drops the sign, and leaves the exponent.
    for turn in range(size // _COUNTERS):
        for counter in range(_COUNTERS):
            counts[counter, np.uint8(bits[turn * _COUNTERS + counter] >> _MANTISSA_BITS)] += 1
    for i in range(size - size % _COUNTERS, size):
        counts[0, np.uint8(bits[i] >> _MANTISSA_BITS)] += 1
    for counter in range(1, _COUNTERS):
        for exponent in range(256):
            counts[0, exponent] += counts[counter, exponent]
    for exponent in range(1, 255):
        line[_OCTAVES + _MANTISSA_BITS + exponent - 1] = counts[0, exponent]

    # Exponent 0 stands for zeros and subnormals alike, and 255 for inf and NaN.
    zeros = nans = 0
    if counts[0, 0]:
        for i in range(size):
            zeros += bits[i] & _ALL_BUT_THE_SIGN == 0
    if counts[0, 255]:
        for i in range(size):
            nans += math.isnan(values[i])
    line[_ZEROS], line[_INFS], line[_NANS] = zeros, counts[0, 255] - nans, nans
    if counts[0, 0] > zeros:
        for i in range(size):
            mantissa = bits[i] & _ALL_BUT_THE_SIGN
            if mantissa and not mantissa >> _MANTISSA_BITS:
                highest_bit = (np.float32(mantissa).view(np.int32) >> _MANTISSA_BITS) - _BIAS
                line[_OCTAVES + highest_bit] += 1

    squares = 0.0
    for i in range(size):
        squares += np.float64(values[i]) * np.float64(values[i])
    line[_NORM] = np.log10(squares) / 2


@_kernel((_Rows, types.float64[:, ::1]))
def bin_rows(rows: np.ndarray, table: np.ndarray) -> None:
    for row in range(len(rows)):
        bin_values(rows[row], table[row])


@_kernel((_Values,))
def peak(values: np.ndarray) -> float:
    """The largest magnitude. Compared as integers, they keep their order, and NaN tops inf."""
    bits, largest = values.view(np.int32), np.int32(0)
    for i in range(len(bits)):
        largest = max(largest, np.int32(bits[i] & _ALL_BUT_THE_SIGN))
    return float(np.int32(largest).view(np.float32))


@_kernel((_Rows, types.float32, types.float32))
def share_of_far_columns(rows: np.ndarray, middle: float, far: float) -> float:
    """A column is far if its values are, on average, more than `far` from `middle`."""
    height, width = rows.shape
    distances = np.zeros(width)
    for row in range(height):
        for column in range(width):
            distances[column] += abs(rows[row, column] - middle)
    found = 0
    for distance in distances:
        found += distance > far * height
    return float(np.float32(found / width))  # rounded as the share from torch is


@_kernel((_Values, _Values))
def norm_and_distance(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The norm of `before`, and that of `after - before`."""
    if len(before) != len(after):
        raise ValueError("the optimiser's step changed a weight's size")
    squares = moves = 0.0
    for i in range(len(before)):
        start, move = np.float64(before[i]), np.float64(after[i] - before[i])
        squares += start * start
        moves += move * move
    return math.sqrt(squares), math.sqrt(moves)
