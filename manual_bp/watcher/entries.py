"""List a step's layers, and hand their parameters' gradients to the tally."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from torch import Tensor, nn

from manual_bp.watcher import sharding
from manual_bp.watcher.modules import Owner
from manual_bp.watcher.tally import Tally

GradScale = Callable[[Tensor], float]  # the factor to divide a parameter's gradient by

# In these, row i of the weight belongs to unit i.
_ROW_PER_UNIT = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(slots=True)
class UnitRows:
    """The gradient of a weight that has a row for each unit."""

    name: str
    units: int
    grad: Tensor | None  # this process's rows


@dataclass(slots=True)
class Entry:
    """What is known of a layer before its numbers arrive."""

    name: str
    has_weight: bool = False
    depth: int = 0
    grad_names: list[str] = field(default_factory=list)
    parameters: list[Tensor] = field(default_factory=list)  # none for a stacked layer
    unit_rows: UnitRows | None = None


def gather_entries(
    owners: list[Owner], ran: Collection[int], grads: Tally, grad_scale: GradScale
) -> list[Entry]:
    """`ran` holds the ids of the modules that were called, where that is known."""
    entries, depth = [], 0
    for owner in owners:
        counts_as_depth = id(owner.module()) in ran or not ran
        for entry in (_stacked if owner.stacked else _single)(owner, grads, grad_scale):
            entry.depth = depth
            depth += entry.has_weight and counts_as_depth
            entries.append(entry)
    return entries


def _single(owner: Owner, grads: Tally, grad_scale: GradScale) -> list[Entry]:
    entry = Entry(owner.name)
    for name, parameter in owner.parameters():
        is_weight = parameter.dim() > 1
        entry.has_weight |= is_weight
        entry.parameters.append(parameter)
        if owner.is_watched and name not in owner.tied:
            entry.grad_names.append(name)
            grad = None if parameter.grad is None else sharding.local_part(parameter.grad)
            if grad is not None:
                grads.add(name, grad, grad_scale(parameter), copy=False)
            if is_weight and isinstance(owner.module(), _ROW_PER_UNIT):
                entry.unit_rows = UnitRows(name, parameter.shape[0], grad)
    return [entry]


def _stacked(owner: Owner, grads: Tally, grad_scale: GradScale) -> list[Entry]:
    groups = []
    for wanted, layers in owner.stacked.items():
        entries = [Entry(name) for name in layers]
        for full_name, parameter in owner.parameters():
            name = full_name.rpartition(".")[2]
            if name in wanted or not wanted:
                _add_slices(entries, name, parameter, grads, grad_scale(parameter))
        groups.append(entries)
    # Several groups are the parts of a repeated block, so they take turns.
    return [entry for block in zip(*groups, strict=True) for entry in block]


def _add_slices(
    entries: list[Entry], name: str, parameter: Tensor, grads: Tally, scale: float
) -> None:
    is_weight = parameter.dim() > 2
    names = [f"{entry.name}.{name}" for entry in entries]
    for entry, full_name in zip(entries, names, strict=True):
        entry.has_weight |= is_weight
        entry.grad_names.append(full_name)
    if parameter.grad is not None:
        grads.add_stacked(names, parameter.grad, scale)
        if is_weight:
            for entry, full_name, grad in zip(entries, names, parameter.grad, strict=True):
                entry.unit_rows = UnitRows(full_name, parameter.shape[1], grad)
