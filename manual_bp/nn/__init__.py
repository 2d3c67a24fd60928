"""torch.nn's modules over `manual_bp.functional`. Each inherits all but its forward from torch's."""

from manual_bp.nn.activations import ReLU, Sigmoid, Tanh
from manual_bp.nn.losses import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MSELoss,
    NLLLoss,
)
from manual_bp.nn.native import native_nodes
from manual_bp.nn.normalization import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    LayerNorm,
    RMSNorm,
)
from manual_bp.nn.products import Bilinear, Linear

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Bilinear",
    "CrossEntropyLoss",
    "GroupNorm",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "LayerNorm",
    "Linear",
    "MSELoss",
    "NLLLoss",
    "RMSNorm",
    "ReLU",
    "Sigmoid",
    "Tanh",
    "native_nodes",
]
