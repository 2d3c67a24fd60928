"""Time a training step of three converted models beside the originals."""

import copy
from collections.abc import Callable
from typing import Annotated

import torch
import typer
from converted_models import LSTM, ConvNet, Transformer
from timing import median_seconds

import manual_bp
from manual_bp.terminal import console, run_script


def training_step(
    model: torch.nn.Module, loss: torch.nn.Module, batch: list[torch.Tensor], compiled: bool
) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs, labels = batch

    def forward() -> torch.Tensor:
        return loss(model(inputs), labels)

    # Not fullgraph, since torch's own LSTM cannot be traced and runs its fused kernel instead.
    run = torch.compile(forward, dynamic=False) if compiled else forward

    def step() -> None:
        optimizer.zero_grad()
        run().backward()
        optimizer.step()

    return step


def main(
    compiled: Annotated[bool, typer.Option(help="Run both through torch.compile.")] = False,
    device: str = "cpu",
) -> None:
    """Print the time of a step, native and converted."""
    torch.manual_seed(0)
    for native, examples in [
        (ConvNet(64), ConvNet.batch(32, 32)),
        (LSTM(256), LSTM.batch(32, 32)),
        (Transformer(256), Transformer.batch(32, 64)),
    ]:
        batch = [part.to(device) for part in examples]
        converted = manual_bp.convert(copy.deepcopy(native.to(device)))
        steps = {
            "native": training_step(native, torch.nn.CrossEntropyLoss(), batch, compiled),
            "converted": training_step(converted, manual_bp.nn.CrossEntropyLoss(), batch, compiled),
        }
        seconds = median_seconds(steps, rounds=15)
        console.print(
            f"{type(native).__name__:<12} native {seconds['native'] * 1e3:6.1f} ms"
            f"   converted {seconds['converted'] * 1e3:6.1f} ms"
            f"   {seconds['converted'] / seconds['native']:.2f}x"
        )


if __name__ == "__main__":
    run_script(main)
