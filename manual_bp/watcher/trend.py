"""How the signal changes along a network's main path."""

import math
from dataclasses import dataclass

import numpy as np

from manual_bp.watcher.branches import LONGEST_BRANCH
from manual_bp.watcher.snapshot import Histogram, Layer, Snapshot

TROUBLE_DECADES = 4.0
# This close to its dtype's smallest number, a value is mostly rounding.
_UNDERFLOW_DECADES = 1.5
# A layer's signal has left the level at which it set out once it is this far from it.
_DRIFT_DECADES = 1.0
# Of the dtype's smallest exponent: 1e-38 in float32, below which a GPU's products soon give zero.
_NEARLY_UNDERFLOWED = 0.85
# An output this many times larger than all later ones is followed by a global pooling.
_POOLED_SIZES = 200


Path = list[tuple[Layer, Histogram]]  # layers with their signals, in order of execution


@dataclass(frozen=True)
class Trend:
    """All changes are in decades, walking backward: negative means that the signal shrinks."""

    slope: float | None  # per weight layer
    change: float  # over the whole depth
    drift_starts: str | None  # the layer from which the signal stays off its starting level
    cut_at: str | None  # the layer from which it is zero all the way to the input
    underflows: bool  # it was at its dtype's limit just before the cut


def signals(snapshot: Snapshot) -> Path:
    """Each layer with its signal. If none has one, the weight gradients stand in."""
    measured = [(layer, layer.signal) for layer in snapshot.layers if layer.signal]
    return measured or [(layer, grad) for layer in snapshot.layers if (grad := layer.weight_grad)]


def measure(snapshot: Snapshot) -> Trend:
    path = [(layer, signal) for layer, signal in signals(snapshot) if signal.finite]
    main = _along(path[_main_path_starts(path, snapshot.bypassed) :])
    if abs(main.change) < TROUBLE_DECADES and not main.cut_at and (tower := _sick_tower(path)):
        return _along(tower)
    return main


def _along(path: Path) -> Trend:
    layers = [layer for layer, _ in path]
    levels = np.array([signal.log10_rms for _, signal in path])
    floors = np.array([signal.log10_floor for _, signal in path])

    silent = next((i for i, level in enumerate(levels) if level > -math.inf), len(levels))
    rounding = levels < floors + _UNDERFLOW_DECADES
    cut_at = layers[silent - 1].name if silent else None
    underflows = 0 < silent < len(levels) and bool(rounding[silent])
    if np.count_nonzero(~rounding) >= 2:
        levels[rounding] = -math.inf

    _undo_pooling(path, levels)
    whole = _main_path(layers, levels)
    body = _body(layers, levels) or whole
    if len(body) < 2:
        return Trend(None, 0.0, None, cut_at, underflows)

    (first, first_level), (last, last_level) = body[0], body[-1]
    slope = (first_level - last_level) / max(1, last.depth - first.depth)
    # One jump at either end is no trend, and a few layers' slope must not be stretched past what
    # was really measured: the smaller of the two figures counts.
    along_trend = slope * max(1, whole[-1][0].depth - whole[0][0].depth)
    measured = max(whole[0][1] - whole[-1][1], first_level - last_level, key=lambda x: x * slope)
    change = min(along_trend, measured, key=abs)

    level_with_start = [abs(level - last_level) < _DRIFT_DECADES for _, level in body]
    drifted = body[max(0, level_with_start.index(True) - 1)][0]
    return Trend(slope, change, drifted.name, cut_at, underflows)


def forward_underflow(snapshot: Snapshot) -> str | None:
    """The first layer whose outputs have all but underflowed. ReLUs behind it only look dead."""
    for layer, signal in signals(snapshot):
        peak = layer.output_peak
        if peak and math.log10(peak) < _NEARLY_UNDERFLOWED * signal.log10_floor:
            return layer.name
    return None


def _sick_tower(path: Path) -> Path:
    """A stretch of layers whose signal falls, or rises, steadily by a troubling amount.

    Beside a healthy path, as in a two-tower model, it would pass for a harmless side branch.
    """
    live = [step for step in path if step[0].has_weight and step[1].log10_rms > -math.inf]
    steps = np.diff([signal.log10_rms for _, signal in live])
    for toward_trouble in steps, -steps:
        # Noise may go a little against the trend.
        ends = [*np.flatnonzero(toward_trouble < -_DRIFT_DECADES / 5).tolist(), len(steps)]
        for start, end in zip([0, *(end + 1 for end in ends)], ends, strict=False):
            run = toward_trouble[start:end]
            # A jump or two, as at a pooling or a small gate, is no trend.
            if run.sum() >= TROUBLE_DECADES and np.sort(run)[:-2].sum() >= TROUBLE_DECADES - 1:
                return live[start : end + 1]
    return []


def _undo_pooling(path: Path, levels: np.ndarray) -> None:
    """A mean over n positions gives each 1/n of the signal, and their sum loses nothing."""
    sizes = np.array([signal.size for _, signal in path], dtype=float)
    ratios = sizes[:-2] / np.maximum.accumulate(sizes[::-1])[::-1][1:-1]
    for last in np.flatnonzero(ratios >= _POOLED_SIZES):
        if levels[last] > -math.inf:
            drop = levels[last + 1] - levels[last]
            levels[: last + 1] += np.clip(drop, 0, math.log10(ratios[last]))


def _main_path_starts(path: Path, bypassed: list[str]) -> int:
    """A network may open with a side branch, such as an adapter. Pass over its weak start."""
    branch = [signal.log10_rms for layer, signal in path if layer.name in bypassed]
    # What holds all of a longer path is the network itself, with something added to its output.
    if not branch or len(branch) == len(path) > 3:
        return 0
    strongest = max(branch)
    return branch.index(strongest) if strongest > -math.inf else len(branch) % len(path)


def _main_path(layers: list[Layer], levels: np.ndarray) -> list[tuple[Layer, float]]:
    """The level of the main path at each weight layer that the signal reaches.

    A layer with a stronger signal both before and after it sits on a side branch, as a query
    projection does: the main path went around it. So the valleys are filled in.
    """
    from_input = np.maximum.accumulate(levels)
    from_output = np.maximum.accumulate(levels[::-1])[::-1]
    filled = zip(layers, np.minimum(from_input, from_output).tolist(), strict=True)
    live = [(layer, level) for layer, level in filled if level > -math.inf]
    weighted = [(layer, level) for layer, level in live if layer.has_weight]
    return weighted if len(weighted) >= 2 else live


def _body(layers: list[Layer], levels: np.ndarray) -> list[tuple[Layer, float]]:
    """The main path without head and stem, whose shapes and scales are their own. May be empty."""
    end = head = max((i for i, layer in enumerate(layers) if layer.has_weight), default=0)
    # Without the head, nothing would fill the valley of a branch just before it. End before that.
    nearby = levels[max(0, head - LONGEST_BRANCH) : head]
    while end and levels[end - 1] < min(levels[head:].max(), nearby.max()) - _DRIFT_DECADES:
        end -= 1
    path = _main_path(layers[:end], levels[:end])
    if len(path) > 2 and path[0][0].depth == layers[0].depth:
        return path[1:]
    return path if len(path) >= 2 and path[0][0].depth < path[-1][0].depth else []
