"""`profile.json`: the latest verdict with each layer's numbers, for readers without TensorBoard."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from manual_bp.errors import BadInput
from manual_bp.watcher.snapshot import Histogram, Snapshot
from manual_bp.watcher.verdict import Verdict

FILE_NAME = "profile.json"
FORMAT = 1


def save(folder: Path, snapshot: Snapshot, verdict: Verdict) -> None:
    layers = [
        {
            "name": layer.name,
            "signal": _summary(layer.signal),
            "grad": _summary(layer.weight_grad),
            "dead_units": layer.dead_units,
            "saturated_units": layer.saturated_units,
            "update_ratio": _number(layer.update_ratio),
        }
        for layer in snapshot.layers
    ]
    profile = {"format": FORMAT, "verdict": asdict(verdict), "layers": layers}
    # A reader of a running run must never see half a file.
    draft = folder / f"{FILE_NAME}.draft"
    draft.write_text(json.dumps(profile, allow_nan=False))
    draft.replace(folder / FILE_NAME)


def load(path: Path) -> tuple[Verdict, list[dict[str, Any]]]:
    try:
        profile = json.loads(path.read_bytes())
        if profile["format"] == FORMAT:
            return Verdict(**profile["verdict"]), profile["layers"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInput(f"cannot read {path}: {error}") from error
    raise BadInput(f"{path} has format {profile['format']}, which needs a newer manual_bp")


def _summary(histogram: Histogram | None) -> dict[str, float | None] | None:
    return histogram and {
        "log10_rms": _number(histogram.log10_rms),
        "size": histogram.size,
        "zeros": histogram.zeros,
        "nans": histogram.nans,
        "infs": histogram.infs,
    }


def _number(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
