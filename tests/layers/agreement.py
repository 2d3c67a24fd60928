"""Run ours and torch's on the same arguments, and compare outputs and gradients."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from manual_bp import functional
from manual_bp.nn import native_nodes


class Operations(TorchDispatchMode):
    """Records the name of every operation that runs."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.append(str(operation))
        return operation(*args, **kwargs or {})


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def cast(tree, dtype=None, device=None):
    """Fresh leaves with the same values."""

    def copy(x):
        wanted = dtype if x.is_floating_point() else None
        return x.detach().to(device, wanted, copy=True).requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, copy, tree)


def upstream(y):
    """Uneven gradients, the same in every dtype. All ones would let a wrong softmax pass."""
    values = torch.randn(y.shape, generator=torch.Generator().manual_seed(y.numel()))
    return values.bfloat16().to(y)


def results(function, /, *args, **kwargs):
    """The outputs, and the gradients of the arguments and of any parameters."""
    leaves = tensors((args, kwargs))
    if isinstance(function, torch.nn.Module):
        leaves += function.parameters()
    leaves = [x for x in leaves if x.requires_grad]
    with torch.random.fork_rng():
        outputs = tensors(function(*args, **kwargs))
    ends = [y for y in outputs if y.requires_grad]
    gradients = torch.autograd.grad(
        ends, leaves, [upstream(y) for y in ends], materialize_grads=True
    )
    return {"outputs": outputs, "gradients": list(gradients)}


def assert_same(ours, theirs, /, *args, **kwargs):
    got = results(ours, *cast(args), **cast(kwargs))
    expected = results(theirs, *cast(args), **cast(kwargs))
    torch.testing.assert_close(got, expected, equal_nan=True)
    assert native_nodes(*got["outputs"]) == []
    return got


def faces(name):
    """Our function of this name, and torch's."""
    theirs = getattr(torch.nn.functional, name, None) or getattr(torch, name)
    return getattr(functional, name), theirs


def assert_stands_in(name, /, *args, **kwargs):
    return assert_same(*faces(name), *args, **kwargs)


def assert_within(got, expected, share):
    """Each tensor's error is at most this share of its largest value."""
    for mine, true in zip(tensors(got), tensors(expected), strict=True):
        true = true.detach().double()
        torch.testing.assert_close(
            mine.double(), true, rtol=0, atol=share * true.abs().max().item()
        )
