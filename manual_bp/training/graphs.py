"""Replay the training step as a CUDA graph.

A deep, narrow stack is bound by launching its kernels, not by running them. A graph launches them
all at once. Python does not run on replay, so the logged step is a second graph, which holds the
kernels that the watcher's hooks launched while it was captured.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from manual_bp.training.step import Outcome, Step

Runner = Callable[[bool], Outcome]


def fastest_runner(step: Step) -> tuple[Runner, str]:
    """A way to run `step`, and words that say which it is."""
    if step.device.type != "cuda":
        return step, "eager"
    try:
        return captured(step), "replayed as a CUDA graph"
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return step, f"eager, since the step cannot be captured in a CUDA graph ({cause})"


def captured(step: Step) -> Runner:
    graphs: dict[bool, tuple[torch.cuda.CUDAGraph, Outcome]] = {}
    with step.rehearsal(), _side_stream() as stream:
        # Libraries and the optimiser allocate on first use, which a capture must not see.
        step(True)
        with _waits_forbidden():
            step(False)
        for logged in (True, False):
            graph = torch.cuda.CUDAGraph()
            # The graphs can share memory, as each one's results are read before the other runs.
            pool = graphs[True][0].pool() if graphs else None
            with torch.cuda.graph(graph, pool=pool, stream=stream):
                graphs[logged] = graph, step(logged)

    def replay(logged: bool) -> Outcome:
        graph, outcome = graphs[logged]
        graph.replay()
        return outcome

    return replay


@contextmanager
def _side_stream() -> Iterator[torch.cuda.Stream]:
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            yield stream
    finally:
        torch.cuda.synchronize()


@contextmanager
def _waits_forbidden() -> Iterator[None]:
    """A layer that waits for the device raises here, which is cleaner than a broken capture."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
