"""A whole training run of a deep tanh stack: ours with default logging, the peers with none.

Run as: python labs/benchmarks/training.py [DEPTHxWIDTHxBATCH ...] [--only NAME] [--steps N]
Every contestant has a process of its own, the same starting weights, float32 and plain SGD.
"""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import peers
import torch
import typer
from timing import seconds

from manual_bp.stacks import RECIPES, Stack
from manual_bp.terminal import console, print_table, run_script
from manual_bp.training.data import Data
from manual_bp.training.loop import train
from manual_bp.training.runs import Run
from manual_bp.training.step import Plan

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SIZES = ["100x128x128", "1000x64x128", "10000x64x128", "50x1024x512"]
OURS = {"ours": "auto", "ours, a Function per layer": "layers"}
RUN_SECONDS = 10
LAB_STEPS = 100  # ours runs no fewer, as in the lab: what its logging costs depends on the length


def build(size: list[int], engine: str) -> tuple[Stack, Data]:
    depth, width, batch = size
    torch.manual_seed(0)
    x, y = torch.randn(8 * batch, width), torch.randint(10, (8 * batch,))
    model = Stack(RECIPES["orthogonal"], depth, width, width, 10, engine)
    return model.to(DEVICE), Data(x, y, x[:1], y[:1], 10).to(DEVICE)


def time_ours(name: str, size: list[int], steps: int | None) -> tuple[float, float]:
    """Seconds per step, closing the log included, and seconds of start-up."""
    model, data = build(size, engine=OURS[name])

    def run(steps: int) -> tuple[float, float]:
        plan, start = Plan(steps, size[2], optimiser="sgd"), time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            taken = train(
                model, peers.RATE, data, plan, Run("benchmark", "ours", Path(folder))
            ).seconds
        return taken, time.perf_counter() - start - taken

    count = steps or LAB_STEPS
    taken, start_up = run(count)
    while not steps and taken < RUN_SECONDS:
        count = round(count * 1.3 * RUN_SECONDS / taken)
        taken, _ = run(count)
    return taken / count, start_up


def time_peer(name: str, size: list[int], steps: int | None) -> tuple[float, float]:
    model, data = build(size, engine="walk")
    start = time.perf_counter()
    run = peers.PEERS[name](model, data.x[: size[2]], data.y[: size[2]])
    run(1)
    start_up = time.perf_counter() - start
    count = steps or 1 + int(RUN_SECONDS / seconds(partial(run, 2)) * 2)
    return seconds(partial(run, count)) / count, start_up


def measure(name: str, size: list[int], steps: int | None) -> tuple[float, float, float]:
    per_step, start_up = (time_ours if name in OURS else time_peer)(name, size, steps)
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    on_gpu = DEVICE.type == "cuda" and "JAX" not in name
    return per_step, start_up, torch.cuda.max_memory_allocated() if on_gpu else host_bytes


def main(
    sizes: Annotated[list[str] | None, typer.Argument()] = None,
    only: Annotated[list[str] | None, typer.Option(help="Repeatable: a name's start.")] = None,
    steps: Annotated[int | None, typer.Option(help="In place of ten seconds' worth.")] = None,
) -> None:
    console.print(f"torch {torch.__version__} on {DEVICE}, {torch.get_num_threads()} threads")
    for text in sizes or SIZES:
        size = [int(number) for number in text.split("x")]
        found = {}
        for name in *OURS, *peers.available(size[0], DEVICE):
            if name == "ours" or not only or name.startswith(tuple(only)):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    found[name] = process.submit(measure, name, size, steps).result()
        ours = found["ours"][0]
        print_table(
            (text, "ms per step", "over ours", "start-up s", "peak GB"),
            (
                (
                    name,
                    f"{step * 1e3:.1f}",
                    f"{step / ours:.2f}",
                    f"{start:.1f}",
                    f"{peak / 1e9:.2f}",
                )
                for name, (step, start, peak) in found.items()
            ),
        )


if __name__ == "__main__":
    run_script(main)
