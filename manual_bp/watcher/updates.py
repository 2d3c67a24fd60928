"""How far an optimiser's step moves each layer's weight, against the weight's own size."""

import math
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from manual_bp.watcher import sharding
from manual_bp.watcher.batches import WaitingRoom
from manual_bp.watcher.collected import Collected

# Outside this range, the squares in a norm underflow or overflow.
_SMALLEST_NORM, _LARGEST_NORM = 1e-12, 1e19


class Updates:
    """Make it before the step, and read it once after. In between it holds the weights' copy."""

    @torch.no_grad()
    def __init__(self, collected: Collected, updated: frozenset[int]) -> None:
        self._sharded = collected.sharded
        self._weights: dict[str, Tensor] = {}
        alike: WaitingRoom[None] = WaitingRoom()
        for entry in collected.entries:
            moving = [p for p in entry.parameters if id(p) in updated and p.grad is not None]
            part = sharding.local_part(max(moving, key=Tensor.numel)) if moving else None
            if part is not None and not part.is_complex():
                self._weights[entry.name] = part
                alike.add(entry.name, part, None)
        self._before = [(layers, stacked) for layers, stacked, _ in alike.empty()]

    @torch.no_grad()
    def ratios(self) -> dict[str, float]:
        """A weight that is all zeros has none, nor one that has left all usual sizes."""
        norms = list(self._take_norms())
        weights: dict[str, float] = defaultdict(float)
        updates: dict[str, float] = defaultdict(float)
        for shard in sharding.gather(norms) if self._sharded else [norms]:
            for layer, weight, update in shard:
                weights[layer] = math.hypot(weights[layer], weight)
                updates[layer] = math.hypot(updates[layer], update)
        return {
            layer: updates[layer] / weight
            for layer, weight in weights.items()
            if _SMALLEST_NORM < weight < _LARGEST_NORM
        }

    def _take_norms(self) -> Iterator[tuple[str, float, float]]:
        """Each layer with the norms of its weight before the step, and of the update."""
        for layers, before in self._before:
            weights = _norms(before)
            torch._foreach_sub_(before.unbind(), [self._weights[layer] for layer in layers])
            yield from zip(layers, weights, _norms(before), strict=True)


def _norms(stacked: Tensor) -> list[float]:
    precision = torch.float32 if stacked.itemsize < 4 else None
    rows = stacked.reshape(len(stacked), -1)
    return torch.linalg.vector_norm(rows, dim=1, dtype=precision).tolist()
