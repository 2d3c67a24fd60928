"""Three ordinary torch.nn models, each with a way to draw a batch of inputs and class labels."""

import torch
from torch import Tensor, nn

CLASSES = 10


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.add = torch.add  # `convert` can swap an attribute, but not a `+` inside forward.
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.relu(self.add(x, self.branch(x)))


class ConvNet(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(3, width // 2, 3, padding=1),
            ResidualBlock(width // 2),
            nn.MaxPool2d(2),
            nn.Conv2d(width // 2, width, 1),
            ResidualBlock(width),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(width, CLASSES),
        )

    @staticmethod
    def batch(size: int, length: int) -> tuple[Tensor, Tensor]:
        return torch.randn(size, 3, length, length), torch.randint(CLASSES, (size,))


class SequenceModel(nn.Module):
    """Predicts a class for every token."""

    def __init__(self, width: int, body: nn.Module) -> None:
        super().__init__()
        self.embedding = nn.Embedding(CLASSES, width)
        self.body = body
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens: Tensor) -> Tensor:
        states = self.body(self.embedding(tokens))
        return self.head(states[0] if isinstance(states, tuple) else states).flatten(0, 1)

    @staticmethod
    def batch(size: int, length: int) -> tuple[Tensor, Tensor]:
        tokens = torch.randint(CLASSES, (size, length))
        return tokens, tokens.roll(1, dims=1).flatten()


class LSTM(SequenceModel):
    def __init__(self, width: int) -> None:
        super().__init__(width, nn.LSTM(width, width, num_layers=2, batch_first=True))


class Transformer(SequenceModel):
    def __init__(self, width: int) -> None:
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True)
        super().__init__(width, nn.TransformerEncoder(layer, num_layers=2))
