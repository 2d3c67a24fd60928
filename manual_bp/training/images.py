"""Classification data as images, for a convolutional network."""

import math
from dataclasses import replace

from manual_bp.errors import BadInput
from manual_bp.training import data
from manual_bp.training.data import Data


def load(source: str) -> Data:
    """What `data.load` reads, with each row as a grey image of shape (1, side, side)."""
    rows = data.load(source)
    side = math.isqrt(rows.features)
    if side**2 != rows.features:
        raise BadInput(
            f"cannot use the data {source}: its examples must be square grey images, "
            f"and {rows.features} values make no square"
        )
    x, held_out_x = (part.unflatten(1, (1, side, side)) for part in (rows.x, rows.held_out_x))
    return replace(rows, x=x, held_out_x=held_out_x)
