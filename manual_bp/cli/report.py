"""`manual-bp report`: a watched run's verdict and depth profile, without a browser."""

from pathlib import Path
from typing import Annotated, Any

import typer

from manual_bp import profiles
from manual_bp.errors import BadInput
from manual_bp.terminal import console, print_table

_BAR_LENGTH = 12


def report(
    run: Annotated[Path, typer.Argument(help="A run's folder, or a log dir with runs in it.")],
    rows: Annotated[int, typer.Option(min=2, help="The most layers to list.")] = 20,
) -> None:
    """Print the verdict and depth profile of a finished or running run."""
    if not run.is_dir():
        raise BadInput(f"there is no folder {run}")
    paths = sorted(run.rglob(profiles.FILE_NAME))
    if not paths:
        raise BadInput(f"{run} holds no run that has logged a step")
    for path in paths:
        profile = profiles.load(path)
        console.print(str(path.parent), style="bold")
        console.print(profile["verdict"]["text"], end="\n\n")
        _print_layers(profile["layers"], rows, profile["verdict"]["layer"])


def _print_layers(layers: list[dict[str, Any]], most: int, trouble: str | None) -> None:
    picked = {round(i * (len(layers) - 1) / (most - 1)) for i in range(most)}
    shown = [layer for i, layer in enumerate(layers) if i in picked or layer["name"] == trouble]
    levels = [level for layer in layers if (level := _level(layer)) is not None]
    # At least the four decades that make a verdict, so that a level profile looks level.
    top = max(levels, default=0)
    span = max(4.0, top - min(levels, default=0))

    def bar(level: float | None) -> str:
        return (
            ""
            if level is None
            else "#" * round(_BAR_LENGTH - (top - level) / span * (_BAR_LENGTH - 1))
        )

    print_table(
        ("layer", "signal RMS", "", "grad RMS", "dead", "saturated", "update"),
        (
            (
                layer["name"],
                _rms(layer["signal"]),
                bar(_level(layer)),
                _rms(layer["grad"]),
                _optional(layer["dead_units"], ".0%"),
                _optional(layer["saturated_units"], ".0%"),
                _optional(layer["update_ratio"], ".0e"),
            )
            for layer in shown
        ),
    )


def _level(layer: dict[str, Any]) -> float | None:
    return layer["signal"] and layer["signal"]["log10_rms"]


def _rms(tensor: dict[str, Any] | None) -> str:
    if tensor is None:
        return "-"
    if tensor["log10_rms"] is None:
        return "NaN" if tensor["nans"] else "inf" if tensor["infs"] else "0"
    return f"{10 ** min(tensor['log10_rms'], 308):.1e}"


def _optional(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
