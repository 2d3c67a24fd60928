"""The checker's own random numbers: the same on every device, and apart from the user's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manual_bp.checker.slopes import finite


class Draws:
    """Each method that takes a tensor returns float64 of that shape, on that device."""

    def __init__(self, seed: int) -> None:
        # An offset, or our draws would repeat those of a forward seeded with the same number.
        self.generator = torch.Generator().manual_seed(seed + 7919)

    def uniform(self, like: Tensor) -> Tensor:
        drawn = torch.rand(like.shape, generator=self.generator, device="cpu")
        return drawn.to(like.device, torch.float64)

    def normal(self, like: Tensor) -> Tensor:
        drawn = torch.randn(like.shape, generator=self.generator, device="cpu")
        return drawn.to(like.device, torch.float64)

    def weights(self, like: Tensor) -> Tensor:
        """Either sign, and sizes from 0.5 to 1.5, so that no entry is left out."""
        centred = 2 * self.uniform(like) - 1
        return centred + torch.full_like(centred, 0.5).copysign(centred)

    def integers(self, below: int, shape: Sequence[int]) -> Tensor:
        return torch.randint(below, tuple(shape), generator=self.generator, device="cpu")


def magnitudes(x: Tensor) -> Tensor:
    """The natural unit for a step in each entry: its own size, unless that is next to nothing."""
    sizes = finite(x.double()).abs()
    sample = sizes.reshape(-1)[:: max(1, x.numel() // 997)]
    typical = sample[sample > 0].median().nan_to_num(1.0).item()
    return torch.where(sizes == 0, typical, sizes.clamp(min=0.05 * typical)) * x.isfinite()
