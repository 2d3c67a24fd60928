"""Small models and loops that the watcher's tests share."""

import math
from collections import Counter

import torch
import torch.nn.functional as F
from torch import nn


def mlp(depth=3, activation=nn.Tanh, width=16, gain=1.0):
    layers = []
    for _ in range(depth):
        linear = nn.Linear(width, width)
        nn.init.orthogonal_(linear.weight, gain)
        nn.init.zeros_(linear.bias)
        layers += [linear, activation()]
    return nn.Sequential(*layers[:-1])


def batch(step=0, rows=8, width=16):
    return torch.randn(rows, width, generator=torch.Generator().manual_seed(step))


def loss_of(model, x):
    y = model(x)
    return F.mse_loss(y, torch.ones_like(y))


def train(model, steps, optimiser=None, inputs=batch):
    optimiser = optimiser or torch.optim.SGD(model.parameters(), 0.01)
    for step in range(steps):
        optimiser.zero_grad()
        loss_of(model, inputs(step)).backward()
        optimiser.step()


def true_counts(tensor):
    """Finite, non-zero values by octave, counted one by one in Python's own floats."""
    values = tensor.detach().double().flatten().tolist()
    return Counter(math.frexp(value)[1] - 1 for value in values if value and math.isfinite(value))


def counts(histogram):
    return +Counter(dict(enumerate(histogram.counts, histogram.first_octave)))


def layers(watcher):
    return {layer.name: layer for layer in watcher.snapshot().layers}


def grads(watcher):
    return {name: grad for layer in watcher.snapshot().layers for name, grad in layer.grads.items()}


class Block(nn.Module):
    def __init__(self, branch):
        super().__init__()
        self.branch = branch

    def forward(self, x):
        return x + self.branch(x)
