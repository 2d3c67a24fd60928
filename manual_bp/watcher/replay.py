"""Find where a NaN began in a step that was not logged, by running its forward once more."""

import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from manual_bp.watcher import sharding
from manual_bp.watcher.hooks import is_transformed


class LastCall:
    """Remembers the arguments of the model's latest training call."""

    def __init__(self, model: nn.Module) -> None:
        self._model = weakref.ref(model)
        self._call: tuple[tuple, dict, str, torch.dtype | None] | None = None
        self._handle = model.register_forward_pre_hook(self._remember, with_kwargs=True)
        # This is the one hook on the model itself. Pickles and copies leave it out.
        hooks, key = weakref.ref(model._forward_pre_hooks), self._handle.id
        vars(model._forward_pre_hooks).setdefault("unpickled", set()).add(key)
        vars(model._forward_pre_hooks)["__reduce__"] = lambda: _without_watchers(hooks())

    def replay(self) -> None:
        """Run the call again, leaving the buffers and the random state as they are."""
        model = self._model()
        # In a forward, one process on its own could wait for the others for ever.
        if model is None or self._call is None or sharding.is_distributed():
            return
        args, kwargs, device, precision = self._call
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        with (
            # Whatever this forward raises over a NaN, the real one did not.
            suppress(Exception),
            torch.random.fork_rng(range(torch.cuda.device_count() * (device == "cuda"))),
            torch.enable_grad(),
            torch.autocast(device, precision, enabled=precision is not None),
            torch.compiler.set_stance("force_eager"),
        ):
            torch.func.functional_call(model, buffers, args, kwargs)

    def forget(self) -> None:
        self._call = None

    def close(self) -> None:
        self._handle.remove()
        self.forget()
        if (model := self._model()) is not None:
            attributes = vars(model._forward_pre_hooks)
            attributes["unpickled"].discard(self._handle.id)
            if not attributes["unpickled"]:
                attributes.clear()

    def _remember(self, model: nn.Module, args: tuple, kwargs: dict) -> None:
        if not torch.compiler.is_compiling() and torch.is_grad_enabled() and not is_transformed():
            device = "cuda" if torch.cuda.is_initialized() else "cpu"
            autocast = torch.is_autocast_enabled(device)
            args, kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
            self._call = (
                args,
                kwargs,
                device,
                torch.get_autocast_dtype(device) if autocast else None,
            )


def _without_watchers(hooks: Any) -> tuple:
    kept = [(key, hook) for key, hook in hooks.items() if key not in hooks.unpickled]
    return OrderedDict, (), None, None, iter(kept)
