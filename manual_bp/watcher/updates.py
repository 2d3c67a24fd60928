"""How far an optimiser's step moves each layer's weight, against the weight's own size."""

import math
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from manual_bp.watcher import sharding
from manual_bp.watcher.binning import with_float64
from manual_bp.watcher.collected import Collected

# Below this, the squares in a float32 norm may have underflowed.
_SMALLEST_NORM = 1e-15


class Updates:
    """Make it before the step, and read it once after. In between it holds the weights' copy."""

    @torch.no_grad()
    def __init__(self, collected: Collected, updated: frozenset[int]) -> None:
        self._sharded = collected.sharded
        alike: dict[tuple, dict[str, Tensor]] = defaultdict(dict)
        for entry in collected.entries:
            moving = [p for p in entry.parameters if id(p) in updated and p.grad is not None]
            part = sharding.local_part(max(moving, key=Tensor.numel)) if moving else None
            if part is not None and part.layout is torch.strided and not part.is_complex():
                alike[part.shape, part.dtype, part.device][entry.name] = part
        self._groups = [(group, torch.stack([*group.values()])) for group in alike.values()]

    @torch.no_grad()
    def ratios(self) -> dict[str, float]:
        """A weight that is all zeros has none."""
        norms = list(self._take_norms())
        weights: dict[str, float] = defaultdict(float)
        updates: dict[str, float] = defaultdict(float)
        for shard in sharding.gather(norms) if self._sharded else [norms]:
            for layer, weight, update in shard:
                weights[layer] = math.hypot(weights[layer], weight)
                updates[layer] = math.hypot(updates[layer], update)
        return {layer: updates[layer] / weight for layer, weight in weights.items() if weight > 0}

    def _take_norms(self) -> Iterator[tuple[str, float, float]]:
        """Each layer with the norms of its weight before the step, and of the update."""
        for group, before in self._groups:
            weights = _norms(before)
            torch._foreach_sub_(before.unbind(), [*group.values()])
            yield from zip(group, weights, _norms(before), strict=True)


def _norms(stacked: Tensor, precision: torch.dtype = torch.float32) -> list[float]:
    # Row by row first: one float32 sum over a large weight would be off by percents.
    rows = stacked.flatten(2) if stacked.dim() > 2 else stacked.reshape(len(stacked), 1, -1)
    precision = torch.promote_types(precision, stacked.dtype)
    by_row = torch.linalg.vector_norm(rows, dim=2, dtype=precision)
    norms = torch.linalg.vector_norm(by_row, dim=1).tolist()
    if precision != torch.float64 and any(0 < n < _SMALLEST_NORM or n == math.inf for n in norms):
        return _norms(with_float64(stacked), torch.float64)
    return norms
