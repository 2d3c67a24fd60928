"""Hear of every optimiser step and every use of a GradScaler, without being told of either."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from itertools import count
from traceback import walk_stack
from typing import Any, Protocol

from torch.amp import GradScaler
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from manual_bp.watcher.compiled import never_compiled


class Listener(Protocol):
    def before_step(self, optimiser: Optimizer) -> None:
        """The gradients are ready and the parameters not yet changed."""

    def after_step(self, optimiser: Optimizer) -> None: ...

    def after_scale(self, scaler: GradScaler) -> None: ...

    def after_unscale(self, optimiser: Optimizer) -> None: ...

    def before_scaler_update(self) -> None: ...


_listeners: list[Listener] = []
_installed = ExitStack()


def subscribe(listener: Listener) -> None:
    if not _listeners:
        _install()
    _listeners.append(listener)


def unsubscribe(listener: Listener) -> None:
    _listeners.remove(listener)
    if not _listeners:
        _installed.close()


def is_nested() -> bool:
    """Whether the step that is under way was called by another optimiser's."""
    wrapper = Optimizer.profile_hook_step(is_nested).__code__
    return sum(frame.f_code is wrapper for frame, _ in walk_stack(sys._getframe())) > 1


def _install() -> None:
    def before_step(optimiser: Optimizer, args: tuple, kwargs: dict) -> tuple[tuple, dict] | None:
        # args[0] is the optimiser itself.
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            return _tell("before_step", optimiser)

        calls = count()

        def closure_then_tell() -> Any:
            loss = closure()
            if next(calls) == 0:  # L-BFGS calls it many times
                _tell("before_step", optimiser)
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": closure_then_tell}
        return (args[0], closure_then_tell, *args[2:]), kwargs

    _installed.enter_context(register_optimizer_step_pre_hook(before_step))
    _installed.enter_context(
        register_optimizer_step_post_hook(lambda optimiser, *_: _tell("after_step", optimiser))
    )
    # GradScaler has no hooks, and a step that it skips never reaches the optimiser's.
    _wrap("scale", after=lambda scaler, *_, **__: _tell("after_scale", scaler))
    _wrap("unscale_", after=lambda _, optimizer: _tell("after_unscale", optimizer))
    _wrap("update", before=lambda *_, **__: _tell("before_scaler_update"))


@never_compiled
def _tell(event: str, *args: Any) -> None:
    for listener in tuple(_listeners):
        getattr(listener, event)(*args)


def _wrap(
    name: str, before: Callable[..., None] | None = None, after: Callable[..., None] | None = None
) -> None:
    original = getattr(GradScaler, name)

    @wraps(original)
    def wrapper(scaler: GradScaler, *args: Any, **kwargs: Any) -> Any:
        if before and scaler.is_enabled():
            before(scaler, *args, **kwargs)
        result = original(scaler, *args, **kwargs)
        if after and scaler.is_enabled():
            after(scaler, *args, **kwargs)
        return result

    setattr(GradScaler, name, wrapper)
    _installed.callback(setattr, GradScaler, name, original)
