"""Right Functions that a careless checker would reject (model-labelled)."""

import torch
from torch.nn import functional as F

from tests.checker.cases import Case, between, function, leaf, normal, positive_definite

RIGHT = {}


def right(name, inputs, forward, backward):
    RIGHT[name] = Case(function(forward, backward, name), inputs)


def median_backward(dy, x):
    return torch.zeros_like(x).scatter(-1, x.median(-1, keepdim=True).indices, dy[..., None])


def shared_median_backward(dy, x):
    tied = x == x.median()
    return dy * tied / tied.sum()


def eigenvalues_backward(dy, a):
    vectors = torch.linalg.eigh(a).eigenvectors
    return vectors * dy @ vectors.T


def soft_targets_backward(dy, x, target):
    return dy * (x.softmax(1) - target), -dy * x.log_softmax(1)


def cancelled_shift_backward(dy, x, shift):
    dx = dy - x.softmax(1) * dy.sum(1, keepdim=True)
    return dx, dx.sum(1, keepdim=True)


def in_dtype(dtype, compute):
    return lambda *tensors: compute(*(t.to(dtype) for t in tensors)).to(tensors[0].dtype)


def only_float32(x):
    if x.dtype != torch.float32:
        raise TypeError("float32 only")
    return x.sin()


# fmt: off
right("Median", lambda: (leaf([[1, 2, 2, 2, 5], [0, 0, 0, 0, 0]]),),
      lambda x: x.median(-1).values, median_backward)
right("Minimum", lambda: (leaf([0, 1, 2]), leaf([0, 1, 3])),
      torch.minimum, lambda dy, a, b: (dy * (a <= b), dy * (a > b)))
right("Hinge", lambda: (leaf([1, -1, 0.5, 2]), torch.tensor([1.0, -1, 1, -1])),
      lambda x, t: (1 - t * x).relu().sum(), lambda dy, x, t: (-dy * t * (t * x < 1), None))
right("Atanh", lambda: (leaf([-0.99999, 0.0, 0.3, 0.999]),),
      torch.atanh, lambda dy, x: dy / (1 - x * x))
right("Entropy", lambda: (leaf([0.2, 0.3, 0.5]),),
      lambda p: -torch.xlogy(p, p).sum(), lambda dy, p: -dy * (p.log() + 1))
right("Eigenvalues", lambda: (positive_definite(4),),
      torch.linalg.eigvalsh, eigenvalues_backward)
right("SoftTargets", lambda: (normal(3, 4), leaf(torch.randn(3, 4).softmax(1))),
      lambda x, target: -(target * x.log_softmax(1)).sum(), soft_targets_backward)
right("Permute", lambda: (normal(5, 2), torch.tensor([3, 0, 4, 1, 2])),
      lambda x, order: x[order], lambda dy, x, order: (dy[order.argsort()], None))
right("Sign", lambda: (leaf([-1, 0, 2]),),
      torch.sign, lambda dy, x: None)
right("HugeRoot", lambda: (between(1e20, 1e21, 4),),
      lambda x: x ** (1 / 3), lambda dy, x: dy * x ** (-2 / 3) / 3)
right("NaiveSoftplus", lambda: (normal(3, 4),),
      lambda x: (1 + x.exp()).log(), lambda dy, x: dy * x.sigmoid())
right("HalfTanh", lambda: (normal(6, 8),),
      in_dtype(torch.half, torch.tanh), in_dtype(torch.half, lambda dy, x: dy / x.cosh() ** 2))
right("Float32Sine", lambda: (normal(3, 4),),
      only_float32, lambda dy, x: dy * x.cos())
right("RoundedSelu", lambda: (normal(3, 4),),
      F.selu, lambda dy, x: dy * 1.0507 * torch.where(x > 0, 1, 1.67326 * x.clamp(max=0).exp()))
right("ConstantSoftTargets", lambda: (normal(3, 4), torch.randn(3, 4).softmax(1)),
      lambda x, target: -(target * x.log_softmax(1)).sum(), soft_targets_backward)
right("PlanarAngle", lambda: (normal(5, 2),),
      lambda x: (x[:, 0] * x[:, 1]).sin(),
      lambda dy, x: (dy * (x[:, 0] * x[:, 1]).cos())[:, None] * x[:, [1, 0]])
right("LearntCeiling", lambda: (normal(3, 4), leaf(0.8)),
      lambda x, top: x.relu().minimum(top),
      lambda dy, x, top: (dy * ((x > 0) & (x < top)), (dy * (x >= top)).sum()))
right("TinyGrowth", lambda: (leaf(1e-20 * torch.randn(4)),),
      lambda x: x.exp() - 1, lambda dy, x: dy * x.exp())
right("RaisedFloat32", lambda: (normal(6),),
      in_dtype(torch.float, lambda x: x.sinh() + 1000), lambda dy, x: dy * x.cosh())
right("GainOfOne", lambda: (normal(6), 1.0),
      lambda x, gain: x.sin(), lambda dy, x, gain: (gain * dy * x.cos(), None))
right("ClampedMedian", lambda: (leaf([3, -1, -2]),),
      lambda x: x.clamp(min=0).median(),
      lambda dy, x: shared_median_backward(dy, x.clamp(min=0)) * (x >= 0))
right("CancelledShift", lambda: (normal(3, 4), normal(3, 1)),
      lambda x, shift: (x + shift).log_softmax(1), cancelled_shift_backward)
# fmt: on
