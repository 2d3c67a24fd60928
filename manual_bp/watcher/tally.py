"""Collect a step's tensors, bin them in few launches, and fetch the results in one go."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from manual_bp.watcher import binning
from manual_bp.watcher.snapshot import DECADES_PER_OCTAVE, Histogram, SignedHistogram

Poolable = TypeVar("Poolable", Histogram, SignedHistogram)

# Values binned at once: as many as stay in a CPU's cache, or as keep a GPU busy.
_CPU_BATCH, _GPU_BATCH = 2**18, 2**23


@dataclass(slots=True)
class Binned:
    """Rows that are binned, with their tables still on the device."""

    names: list[str]
    log10_floor: float
    magnitudes: Tensor
    signed: Tensor | None


class Tally:
    """Tensors added under the same name are pooled into one histogram."""

    def __init__(self, signed: bool = False) -> None:
        self._signed = signed
        self._binned: list[Binned] = []
        self._waiting: dict[tuple, list[tuple[str, Tensor]]] = defaultdict(list)
        self._waiting_values = 0

    def add(self, name: str, tensor: Tensor, scale: float = 1.0, copy: bool = True) -> None:
        """Count `tensor / scale`. Pass `copy=False` if it cannot change before `take`."""
        if tensor.layout != torch.strided:
            self._add_sparse(name, tensor, scale)
        elif tensor.numel() >= _batch_size(tensor) // 8:
            self.add_stacked([name], tensor[None], scale)
        elif tensor.numel():
            # Small tensors wait for others of their shape, to share the launches.
            tensor = tensor.detach()
            group = self._waiting[tensor.shape, tensor.dtype, tensor.device, scale]
            group.append((name, tensor.clone() if copy else tensor))
            self._waiting_values += tensor.numel()
            if self._waiting_values >= 2 * _batch_size(tensor):
                self._bin_waiting()

    def add_stacked(self, names: Sequence[str], stacked: Tensor, scale: float = 1.0) -> None:
        """Count `stacked[i] / scale` under `names[i]`."""
        rows = stacked.detach().reshape(len(names), -1)
        batch = _batch_size(rows)
        rows_at_once = max(1, batch // rows.shape[1])
        for start in range(0, len(names), rows_at_once):
            some = slice(start, start + rows_at_once)
            for part in rows[some].split(batch, dim=1):
                self._binned.append(self._bin(list(names[some]), part, scale))

    def take(self) -> list[Binned]:
        """Bin whatever still waits, and hand everything over."""
        self._bin_waiting()
        binned, self._binned = self._binned, []
        return binned

    def _bin_waiting(self) -> None:
        waiting, self._waiting = self._waiting, defaultdict(list)
        self._waiting_values = 0
        for (*_, scale), group in waiting.items():
            names, tensors = zip(*group, strict=True)
            self.add_stacked(names, torch.stack(tensors), scale)

    def _bin(self, names: list[str], rows: Tensor, scale: float) -> Binned:
        rows = rows.abs() if rows.is_complex() else rows
        floor = binning.octaves(rows.dtype).start * DECADES_PER_OCTAVE - math.log10(scale)
        rows = rows if rows.dtype == torch.float64 else rows.float()
        rows = rows if scale == 1 else rows / scale
        signed = binning.bin_signed(rows) if self._signed else None
        return Binned(names, floor, binning.bin_magnitudes(rows), signed)

    def _add_sparse(self, name: str, tensor: Tensor, scale: float) -> None:
        values = tensor.detach().to_sparse_coo().coalesce().values()
        self.add(name, values, scale)
        # The entries that are not stored are zeros: bin one, and count it for them all.
        if absent := tensor.numel() - values.numel():
            zero = self._bin([name], values.new_zeros(1, 1), scale)
            zero.magnitudes[:, 1:] *= absent
            if zero.signed is not None:
                zero.signed[:, 1:] *= absent
            self._binned.append(zero)


def read_magnitudes(binned: list[Binned]) -> dict[str, Histogram]:
    found: list[tuple[str, Histogram]] = []
    for parts, table in _fetch((part, part.magnitudes) for part in binned):
        floors = [part.log10_floor for part in parts for _ in part.names]
        found += zip(_names(parts), binning.read_magnitudes(table, floors), strict=True)
    return pool(found)


def read_signed(binned: list[Binned]) -> dict[str, SignedHistogram]:
    found: list[tuple[str, SignedHistogram]] = []
    for parts, table in _fetch((part, part.signed) for part in binned if part.signed is not None):
        found += zip(_names(parts), binning.read_signed(table), strict=True)
    return pool(found)


def pool(histograms: Iterable[tuple[str, Poolable]]) -> dict[str, Poolable]:
    pooled: dict[str, Poolable] = {}
    for name, histogram in histograms:
        pooled[name] = pooled[name] + histogram if name in pooled else histogram
    return pooled


def _fetch(tables: Iterable[tuple[Binned, Tensor]]) -> Iterator[tuple[list[Binned], np.ndarray]]:
    """Bring tables to the host, with one copy for all that are alike."""
    alike = defaultdict(list)
    for part, table in tables:
        alike[table.device, table.shape[1]].append((part, table))
    for group in alike.values():
        yield [part for part, _ in group], torch.cat([table for _, table in group]).cpu().numpy()


def _names(parts: list[Binned]) -> list[str]:
    return [name for part in parts for name in part.names]


def _batch_size(tensor: Tensor) -> int:
    return _CPU_BATCH if tensor.is_cpu else _GPU_BATCH
