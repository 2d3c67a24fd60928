"""Find where a NaN began in a step that was not logged, by running its forwards once more."""

import weakref
from collections import OrderedDict, deque
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from manual_bp.watcher import sharding
from manual_bp.watcher.hooks import is_transformed
from manual_bp.watcher.modules import unwrap

# Remembering a micro-batch keeps it alive until the step ends, so the oldest may have to go.
_MOST_CALLS, _MOST_BYTES = 256, 2**28


class Call(NamedTuple):
    args: tuple
    kwargs: dict
    autocast: dict[str, torch.dtype]  # by device type


class Calls:
    """Remembers the arguments of the model's training calls in this step."""

    def __init__(self, model: nn.Module) -> None:
        self._model = weakref.ref(model)
        self._calls: deque[tuple[Call, int]] = deque()  # each with its bytes
        self._bytes = 0
        self._handles = [model.register_forward_pre_hook(self._remember, with_kwargs=True)]
        self._wrappers: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        # This is the one hook on the model itself. Pickles and copies leave it out.
        hooks, key = weakref.ref(model._forward_pre_hooks), self._handles[0].id
        vars(model._forward_pre_hooks).setdefault("unpickled", set()).add(key)
        vars(model._forward_pre_hooks)["__reduce__"] = lambda: _without_watchers(hooks())

    def follow(self, wrapper: nn.Module) -> None:
        """Compiled code remembers nothing, but the calls of torch.compile's wrapper serve too."""
        if wrapper not in self._wrappers and unwrap(wrapper) is self._model():
            self._wrappers.add(wrapper)
            handle = wrapper.register_forward_pre_hook(self._remember, with_kwargs=True)
            self._handles.append(handle)

    def replay(self) -> None:
        """Run the calls again, leaving the buffers and the random state as they are."""
        model = self._model()
        # In a forward, one process on its own could wait for the others for ever.
        if model is None or not self._calls or sharding.is_distributed():
            return
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        with (
            # Whatever these forwards raise over a NaN, the real ones did not.
            suppress(Exception),
            torch.random.fork_rng(gpus),
            torch.enable_grad(),
            torch.compiler.set_stance("force_eager"),
        ):
            for call, _ in list(self._calls):
                with ExitStack() as precision:
                    for device, dtype in call.autocast.items():
                        precision.enter_context(torch.autocast(device, dtype))
                    torch.func.functional_call(model, buffers, call.args, call.kwargs)

    def forget(self) -> None:
        self._calls.clear()
        self._bytes = 0

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()
        self.forget()
        if (model := self._model()) is not None:
            attributes = vars(model._forward_pre_hooks)
            attributes["unpickled"].discard(self._handles[0].id)
            if not attributes["unpickled"]:
                attributes.clear()

    def _remember(self, model: nn.Module, args: tuple, kwargs: dict) -> None:
        if torch.compiler.is_compiling() or not torch.is_grad_enabled() or is_transformed():
            return
        args, kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
        casting = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        call = Call(args, kwargs, {device: torch.get_autocast_dtype(device) for device in casting})
        tensors = filter(torch.is_tensor, tree_leaves((args, kwargs)))
        size = sum(tensor.numel() * tensor.itemsize for tensor in tensors)
        self._calls.append((call, size))
        self._bytes += size
        while len(self._calls) > (1 if self._bytes > _MOST_BYTES else _MOST_CALLS):
            self._bytes -= self._calls.popleft()[1]


def _without_watchers(hooks: Any) -> tuple:
    kept = [(key, hook) for key, hook in hooks.items() if key not in hooks.unpickled]
    return OrderedDict, (), None, None, iter(kept)
