"""`profile.json`: a run's latest verdict and each layer's numbers. Reading it needs no torch."""

import json
from pathlib import Path
from typing import Any

from manual_bp.errors import BadInput

FILE_NAME = "profile.json"
FORMAT = 1


def save(folder: Path, verdict: dict[str, Any], layers: list[dict[str, Any]]) -> None:
    # A reader of a running run must never see half a file.
    draft = folder / f"{FILE_NAME}.draft"
    profile = {"format": FORMAT, "verdict": verdict, "layers": layers}
    draft.write_text(json.dumps(profile, allow_nan=False))
    draft.replace(folder / FILE_NAME)


def load(path: Path) -> dict[str, Any]:
    try:
        profile = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {path}: {error}") from error
    if not isinstance(profile, dict) or not {"format", "verdict", "layers"} <= profile.keys():
        raise BadInput(f"{path} was not written by manual_bp")
    if profile["format"] != FORMAT:
        raise BadInput(f"{path} has format {profile['format']}, which needs a newer manual_bp")
    return profile
