"""Backward passes, which are the steps where no optimiser owns the parameters."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import ref

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from manual_bp.watcher import sharding
from manual_bp.watcher.compiled import never_compiled

_engine: Any = torch.autograd.Variable._execution_engine

# A hook that was removed still costs its parameter two microseconds in every later pass. So while
# an optimiser may yet turn up, only this many parameters get one. The signals announce passes too.
_SAMPLE = 8


class Passes:
    """Calls `on_end` after each backward pass that reaches the model's parameters."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        self.gradients_were_reset = False  # since `look_for_reset`
        self._on_end = on_end
        self._handles: dict[int, RemovableHandle] = {}
        self._witness: RemovableHandle | None = None
        self._announced: int | None = None  # the id of the pass that is going to call back

    def hook(self, model: nn.Module, sample: bool) -> None:
        """Hook the parameters, or a `sample` of them, that have no hook yet."""
        parameters = list(model.parameters())
        if sample and len(parameters) > _SAMPLE:
            parameters = [p for p in parameters if p.requires_grad] or parameters
            parameters = parameters[:: -math.ceil(len(parameters) / _SAMPLE)]
        for parameter in parameters:
            if id(parameter) in self._handles or nn.parameter.is_lazy(parameter):
                continue
            if parameter.is_floating_point() and not sharding.is_sharded(parameter):
                # A frozen parameter takes no hook, but keeps one, and it may be unfrozen later.
                trainable = parameter.requires_grad
                parameter.requires_grad_(True)
                handle = parameter.register_post_accumulate_grad_hook(self.announce)
                parameter.requires_grad_(trainable)
                self._handles[id(parameter)] = handle

    def look_for_reset(self, model: nn.Module) -> None:
        """Find out whether the next pass adds to these gradients or starts afresh."""
        self._drop_witness()
        self.gradients_were_reset = False
        for parameter in reversed(list(model.parameters())):
            if parameter.requires_grad and not is_reset(parameter):
                self._witness = parameter.register_hook(partial(self._check, ref(parameter)))
                return

    @never_compiled
    def announce(self, *_: object) -> None:
        """Call from inside a backward pass."""
        if (current := torch._C._current_graph_task_id()) != self._announced:
            self._announced = current
            # Queued twice over, to come after DistributedDataParallel's averaging.
            _engine.queue_callback(partial(_engine.queue_callback, self._at_end))

    def close(self) -> None:
        self._drop_witness()
        self._announced = None
        for handle in self._handles.values():
            handle.remove()
        self._handles.clear()

    @never_compiled
    def _at_end(self) -> None:
        if (outer := torch._C._current_autograd_node()) is not None:
            # This pass ran inside another, as under reentrant checkpointing. Wait for that one.
            outer.register_hook(self.announce)
        elif self._announced is not None:
            self._announced = None
            self._on_end()

    @never_compiled
    def _check(self, witness: ref[Tensor], _: Tensor) -> None:
        if (parameter := witness()) is not None and is_reset(parameter):
            self.gradients_were_reset = True

    def _drop_witness(self) -> None:
        if self._witness:
            self._witness.remove()


def is_reset(parameter: Tensor) -> bool:
    return parameter.grad is None or not parameter.grad.any()
