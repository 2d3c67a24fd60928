"""PyTorch's own operations and modules, with example calls. All of them are right."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from tests.checker.cases import between, leaf, normal, positive_definite


def one():
    return (normal(3, 4),)


def two():
    return normal(3, 4), normal(3, 4)


def unit():
    return (between(0.05, 0.95, 3, 4),)


def square():
    return (normal(3, 3),)


def symmetric():
    return (positive_definite(3),)


def tied():
    return (leaf([[0, 1, 1, 1, -2], [0, 0, 0, 3, 3]]),)


def image():
    return (normal(2, 2, 5, 5),)


def with_labels():
    return normal(4, 5), torch.tensor([1, 0, 4, 2])


def causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


ELEMENTWISE = [
    *(torch.exp, torch.sin, torch.tan, torch.tanh, torch.sigmoid, torch.erf, torch.abs),
    *(torch.floor, torch.sinc, torch.reciprocal, torch.lgamma, torch.frac, F.relu, F.gelu),
    *(F.silu, F.mish, F.elu, F.softplus, F.hardswish, F.logsigmoid, F.hardshrink, F.tanhshrink),
]
ON_THE_UNIT_INTERVAL = [torch.log, torch.sqrt, torch.acos, torch.logit, torch.erfinv]
BINARY = [
    *(torch.mul, torch.div, torch.atan2, torch.hypot, torch.maximum, torch.logaddexp),
    *(torch.remainder, torch.cdist, F.cosine_similarity, F.mse_loss, F.smooth_l1_loss),
]

OPERATIONS = {
    **{op.__name__: (op, one) for op in ELEMENTWISE},
    **{op.__name__: (op, unit) for op in ON_THE_UNIT_INTERVAL},
    **{op.__name__: (op, two) for op in BINARY},
    "softmax": (partial(torch.softmax, dim=1), one),
    "log_softmax": (partial(torch.log_softmax, dim=1), one),
    "logsumexp": (partial(torch.logsumexp, dim=1), one),
    "cumprod": (partial(torch.cumprod, dim=1), one),
    "prod": (torch.prod, one),
    "std_mean": (torch.std_mean, one),
    "norm": (torch.linalg.vector_norm, one),
    "normalize": (F.normalize, one),
    "view": (lambda x: x.view(-1), one),
    "masked": (lambda x: x[x > 0], tied),
    "rfft": (torch.fft.rfft, one),
    "dropout": (F.dropout, one),
    "gumbel_softmax": (F.gumbel_softmax, one),
    "layer_norm": (lambda x, w: F.layer_norm(x, w.shape, w), two),
    "batch_norm": (lambda x: F.batch_norm(x, None, None, training=True), one),
    "pow": (torch.pow, lambda: (*unit(), *one())),
    "bce": (F.binary_cross_entropy, lambda: (*unit(), *unit())),
    "sort": (torch.sort, tied),
    "amax": (partial(torch.amax, dim=1), tied),
    "median": (partial(torch.median, dim=1), tied),
    "topk": (partial(torch.topk, k=2), tied),
    "matmul": (torch.matmul, lambda: (normal(2, 3, 4), normal(4, 4))),
    "inverse": (torch.linalg.inv, square),
    "det": (torch.linalg.det, square),
    "matrix_exp": (torch.matrix_exp, square),
    "tril": (torch.tril, square),
    "qr": (torch.linalg.qr, square),
    "svdvals": (torch.linalg.svdvals, one),
    "solve": (torch.linalg.solve, lambda: (*symmetric(), normal(3))),
    "cholesky": (torch.linalg.cholesky, symmetric),
    "eigvalsh": (torch.linalg.eigvalsh, square),
    "logdet": (torch.logdet, symmetric),
    "cross_entropy": (F.cross_entropy, with_labels),
    "embedding": (F.embedding, lambda: (torch.tensor([3, 0, 1]), normal(5, 2))),
    "scatter": (torch.scatter, lambda: (normal(5), 0, torch.tensor([3, 0, 1]), normal(3))),
    "conv2d": (F.conv2d, lambda: (*image(), normal(3, 2, 3, 3), normal(3))),
    "max_pool2d": (partial(F.max_pool2d, kernel_size=2), image),
    "interpolate": (partial(F.interpolate, scale_factor=1.5, mode="bilinear"), image),
    "grid_sample": (F.grid_sample, lambda: (*image(), between(-1, 1, 2, 2, 2, 2))),
    "attention": (causal_attention, lambda: tuple(normal(1, 2, 4, 3) for _ in range(3))),
}


def convnet():
    layers = [nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(3, 2))


def sequences():
    return (torch.randn(3, 2, 4),)


MODULES = {
    "convnet": (convnet, lambda: (torch.randn(4, 2, 5, 5),)),
    "lstm": (partial(nn.LSTM, 4, 3), sequences),
    "transformer": (partial(nn.TransformerEncoderLayer, 4, 2, 8), sequences),
    "weight_norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)), sequences),
    "sparse_embedding": (partial(nn.Embedding, 5, 2, sparse=True), lambda: (torch.tensor([1, 3]),)),
}
