"""What the forward hook sees of one step: the order of the layers, and their outputs."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from manual_bp.watcher import compiled, units
from manual_bp.watcher.branches import LONGEST_BRANCH, Branches
from manual_bp.watcher.hooks import float_tensors, hookable
from manual_bp.watcher.modules import Modules, Owner, Selection


class Trace:
    """Also arranges for `on_signal` to get each watched layer's name and signal."""

    def __init__(self, selection: Selection, on_signal: Callable[[str, Tensor], None]) -> None:
        self.peaks = units.Peaks()
        self.saturation = units.Saturation()
        self.stacked_peaks: list[tuple[list[str], Tensor]] = []
        self.stacked_saturated: list[tuple[list[str], Tensor]] = []
        self._selection, self._on_signal = selection, on_signal
        self._ran: dict[int, None] = {}  # the modules' ids, as an ordered set
        self._reached: list[int] = []  # by the signals of compiled code
        self._latest_layer: str | None = None
        self._first_outputs: dict[str, Node] = {}
        self._early_nodes: dict[int, Node] = {}  # of all modules, until the first layers have run

    @cached_property
    def modules(self) -> Modules:
        return self._selection.find()

    def order(self) -> list[int]:
        return list(self._ran or dict.fromkeys(reversed(self._reached)))

    def bypassed(self, branches: Branches) -> list[str]:
        return branches.bypassed(self._first_outputs, self._early_nodes.values())

    def add_output(self, module: nn.Module, args: tuple, output: Any) -> None:
        key = id(module)
        if self._latest_layer and args and key in self.modules.leaves:
            self.saturation.add(self._latest_layer, args[0])
        if owner := self.modules.owners.get(key):
            self._ran[key] = None
            self._latest_layer = owner.last_layer
            if owner.is_watched:
                for tensor in float_tensors(output):
                    self._listen(owner.name, tensor)
        if len(self._first_outputs) <= LONGEST_BRANCH and key in self.modules.members:
            self._note_node(key, owner, output)

    def add_compiled_signal(self, module_key: compiled.Key, signal: Tensor) -> bool:
        """Returns whether the signal is one of this model's."""
        key = self._by_module_key.get(module_key)
        if key is not None:
            self._reached.append(key)
            if (owner := self.modules.owners[key]).is_watched:
                self._on_signal(owner.name, signal)
        return key is not None

    @cached_property
    def _by_module_key(self) -> dict[compiled.Key | None, int]:
        modules = {key: owner.module() for key, owner in self.modules.owners.items()}
        return {compiled.module_key(one): key for key, one in modules.items() if one is not None}

    def _listen(self, name: str, output: Tensor) -> None:
        hooked = hookable(output)
        if node := hooked.grad_fn:
            node.register_prehook(partial(_pass_on, self._on_signal, name, hooked.output_nr))
        if torch.is_grad_enabled() and output.layout is torch.strided:
            self.peaks.add(name, output)

    def _note_node(self, key: int, owner: Owner | None, output: Any) -> None:
        if node := next((hookable(tensor).grad_fn for tensor in float_tensors(output)), None):
            if owner and owner.is_watched:
                self._first_outputs[owner.name] = node
            if self._first_outputs:
                self._early_nodes[key] = node


@compiled.never_compiled
def _pass_on(
    on_signal: Callable[[str, Tensor], None],
    name: str,
    index: int,
    gradients: Sequence[Tensor | None],
) -> None:
    # Only a plain backward() trains. autograd.grad serves penalties, attacks and saliency maps.
    is_training = torch.autograd._is_checkpoint_valid()
    # An output that the loss does not use gets None.
    if (signal := gradients[index]) is not None and is_training:
        on_signal(name, signal)
