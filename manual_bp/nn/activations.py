"""Activations."""

import torch
from torch import Tensor

from manual_bp import functional


class Sigmoid(torch.nn.Sigmoid):
    def forward(self, input: Tensor) -> Tensor:
        return functional.sigmoid(input)


class Tanh(torch.nn.Tanh):
    def forward(self, input: Tensor) -> Tensor:
        return functional.tanh(input)


class ReLU(torch.nn.ReLU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.relu(input, self.inplace)


class LeakyReLU(torch.nn.LeakyReLU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.leaky_relu(input, self.negative_slope, self.inplace)


class PReLU(torch.nn.PReLU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.prelu(input, self.weight)


class ELU(torch.nn.ELU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.elu(input, self.alpha, self.inplace)


class SELU(torch.nn.SELU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.selu(input, self.inplace)


class Hardtanh(torch.nn.Hardtanh):
    def forward(self, input: Tensor) -> Tensor:
        return functional.hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(torch.nn.ReLU6, Hardtanh):
    pass


class Softplus(torch.nn.Softplus):
    def forward(self, input: Tensor) -> Tensor:
        return functional.softplus(input, self.beta, self.threshold)


class SiLU(torch.nn.SiLU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.silu(input, self.inplace)


class GELU(torch.nn.GELU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.gelu(input, self.approximate)


class Mish(torch.nn.Mish):
    def forward(self, input: Tensor) -> Tensor:
        return functional.mish(input, self.inplace)


class GLU(torch.nn.GLU):
    def forward(self, input: Tensor) -> Tensor:
        return functional.glu(input, self.dim)


class Softmax(torch.nn.Softmax):
    def forward(self, input: Tensor) -> Tensor:
        return functional.softmax(input, self.dim)


class LogSoftmax(torch.nn.LogSoftmax):
    def forward(self, input: Tensor) -> Tensor:
        return functional.log_softmax(input, self.dim)
