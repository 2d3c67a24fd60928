"""How far an optimiser's step moves each layer's weight, against the weight's own size."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from manual_bp.watcher import sharding
from manual_bp.watcher.binning import log10_norms, with_float64
from manual_bp.watcher.collected import Collected

_STACKED_VALUES = 2**18


class Updates:
    """Make it before the step, and read it after. In between it holds a copy of the weights."""

    @torch.no_grad()
    def __init__(self, collected: Collected, updated: frozenset[int]) -> None:
        self._sharded = collected.sharded
        alike = defaultdict(list)
        for entry in collected.entries:
            moving = [p for p in entry.parameters if id(p) in updated and p.grad is not None]
            part = sharding.local_part(max(moving, key=Tensor.numel)) if moving else None
            if part is not None and not part.is_complex():
                alike[part.shape, part.dtype, part.device].append((entry.name, part))
        self._groups = []
        for group in alike.values():
            size = max(1, _STACKED_VALUES // group[0][1].numel())
            for start in range(0, len(group), size):
                layers, parts = zip(*group[start : start + size], strict=True)
                self._groups.append((layers, parts, _rows(parts)))

    def ratios(self) -> dict[str, float]:
        """A weight that is all zeros has none."""
        norms = self._log10_norms()
        updates: dict[str, float] = defaultdict(float)
        weights: dict[str, float] = defaultdict(float)
        for shard in sharding.gather(norms) if self._sharded else [norms]:
            for layer, (update, weight) in shard.items():
                updates[layer] = math.hypot(updates[layer], 10 ** min(update, 308))
                weights[layer] = math.hypot(weights[layer], 10 ** min(weight, 308))
        return {layer: updates[layer] / weight for layer, weight in weights.items() if weight > 0}

    @torch.no_grad()
    def _log10_norms(self) -> dict[str, tuple[float, float]]:
        """By layer, the norms of the update and of the weight before it."""
        norms = []
        for _, parts, before in self._groups:
            before = before.to(torch.promote_types(before.dtype, torch.float32))
            norms.append(torch.stack([log10_norms(before - _rows(parts)), log10_norms(before)], 1))
        return {
            layer: (update, weight)
            for (layers, _, _), pairs in zip(self._groups, norms, strict=True)
            for layer, (update, weight) in zip(layers, pairs.tolist(), strict=True)
        }


def _rows(parts: tuple[Tensor, ...]) -> Tensor:
    return with_float64(torch.stack(parts)).reshape(len(parts), -1)
