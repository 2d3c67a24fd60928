"""Notice a NaN in a step that is not logged, at the price of looking at one layer."""

import math
import weakref
from itertools import islice

from torch import Tensor

from manual_bp.watcher import sharding


class Sentinel:
    """Looks at the first layer's gradients: a NaN from anywhere flows back into them."""

    def __init__(self, parameters: list[Tensor], sharded: bool) -> None:
        self._parameters = [weakref.ref(parameter) for parameter in parameters]
        self._votes_on = parameters[0].device if sharded else None

    def is_tripped(self) -> bool:
        parameters = (p for reference in self._parameters if (p := reference()) is not None)
        grads = (parameter.grad for parameter in parameters if parameter.grad is not None)
        parts = [sharding.local_part(grad) for grad in islice(grads, 2)]
        tripped = not all(_is_finite(part) for part in parts if part is not None)
        return sharding.any_process(tripped, self._votes_on) if self._votes_on else tripped


def _is_finite(grad: Tensor) -> bool:
    # A sum is the quickest look, but it can overflow on finite values.
    return math.isfinite(abs(grad.sum().item())) or bool(grad.to_dense().isfinite().all())
