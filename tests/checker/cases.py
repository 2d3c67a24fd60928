"""Shorthand for writing Functions and example calls."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.autograd import Function


@dataclass(frozen=True)
class Case:
    function: type[Function]
    inputs: Callable[[], tuple]
    kind: str | None = None


def function(forward, backward, name="Layer"):
    """A Function that saves its arguments, and calls `backward(*upstream, *arguments)`."""

    def save_and_forward(ctx, *args):
        ctx.plain = {i: arg for i, arg in enumerate(args) if not torch.is_tensor(arg)}
        ctx.save_for_backward(*(arg if torch.is_tensor(arg) else None for arg in args))
        return forward(*args)

    def restore_and_backward(ctx, *upstream):
        args = [ctx.plain.get(i, saved) for i, saved in enumerate(ctx.saved_tensors)]
        return backward(*upstream, *args)

    methods = {"forward": save_and_forward, "backward": restore_and_backward}
    return type(name, (Function,), {key: staticmethod(value) for key, value in methods.items()})


def normal(*shape):
    return torch.randn(shape, requires_grad=True)


def between(low, high, *shape):
    return torch.empty(shape).uniform_(low, high).requires_grad_()


def leaf(values):
    return torch.as_tensor(values, dtype=torch.float32).clone().requires_grad_()


def positive_definite(n):
    a = torch.randn(n, n)
    return leaf(a @ a.T + n * torch.eye(n))


def kinds(report):
    return [finding.kind for finding in report.findings]
