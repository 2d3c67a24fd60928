"""Side-by-side timing for the benchmarks."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch


def seconds(work: Callable[[], object], calls: int = 1) -> float:
    """The mean time of a call, with any work it left queued on the GPU."""
    _wait_for_gpu()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    _wait_for_gpu()
    return (time.perf_counter() - start) / calls


def median_seconds(
    rivals: Mapping[str, Callable[[], object]], rounds: int = 5, seconds_per_round: float = 0.05
) -> dict[str, float]:
    """Each rival's median time per call. They take turns, so that noise falls on all alike."""
    for warm_up in rivals.values():
        warm_up()
    calls = {name: max(1, int(seconds_per_round / seconds(work))) for name, work in rivals.items()}
    times = [
        {name: seconds(work, calls[name]) for name, work in rivals.items()} for _ in range(rounds)
    ]
    return {name: statistics.median(turn[name] for turn in times) for name in rivals}


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
