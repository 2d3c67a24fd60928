"""How long manual_bp.check and torch.autograd.gradcheck take over a linear layer."""

import resource
import sys
from functools import partial
from typing import Annotated, Any

import torch
import typer
from timing import median_seconds, seconds
from torch import Tensor
from torch.autograd import Function
from torch.autograd.gradcheck import GradcheckError, gradcheck

from manual_bp.checker import check
from manual_bp.terminal import console, run_script


class Linear(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, wrong: bool) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.wrong = wrong
        return x @ w.T

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None]:
        x, w = ctx.saved_tensors
        return dy @ (w.T if ctx.wrong else w), dy.T @ x, None


def inputs(batch: int, width: int, wrong: bool) -> tuple[Any, ...]:
    x = torch.randn(batch, width, dtype=torch.float64, requires_grad=True)
    return x, torch.randn(width, width, dtype=torch.float64, requires_grad=True), wrong


def ours(batch: int, width: int, wrong: bool) -> None:
    report = check(Linear, *inputs(batch, width, wrong))
    assert [finding.kind for finding in report.findings] == ["transposed"] * wrong, report


def theirs(batch: int, width: int, wrong: bool) -> None:
    # fast_mode can pass the wrong layer, and when it does not it builds the Jacobian anyway.
    try:
        passed = gradcheck(Linear.apply, inputs(batch, width, wrong), fast_mode=not wrong)
    except GradcheckError:
        passed = False
    assert passed != wrong


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main(
    rounds: Annotated[int, typer.Option(min=1, help="Timings to take the median of.")] = 3,
) -> None:
    """Time both checkers on one CPU thread."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    ours(4, 4, wrong=True)  # The first backward of a process imports parts of torch.

    # Before gradcheck has run, since the peak covers the whole life of the process.
    for wrong in (True, False):
        time = seconds(partial(ours, 128, 1024, wrong))
        label = f"{'wrong' if wrong else 'right'} 128x1024"
        console.print(
            f"{label:<16}{'check':<22}{time:8.3f} s, process peak {peak_gigabytes():.2f} GB"
        )

    for wrong in (True, False):
        rival = "gradcheck" if wrong else "gradcheck fast_mode"
        rivals = {"check": partial(ours, 32, 128, wrong), rival: partial(theirs, 32, 128, wrong)}
        times = median_seconds(rivals, rounds)
        for name, time in times.items():
            label = f"{'wrong' if wrong else 'right'} 32x128"
            console.print(
                f"{label:<16}{name:<22}{time:8.3f} s, {time / times['check']:.3g} x check"
            )
    console.print("On right code, gradcheck's fast_mode is quicker: it takes one direction, once.")


if __name__ == "__main__":
    run_script(main)
