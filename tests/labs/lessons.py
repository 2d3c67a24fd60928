"""What the tests of the deep labs share."""

import re
from contextlib import contextmanager

import pytest
import torch

from manual_bp import nn
from tests.boards import read_events


def words(shown):
    """The output without the terminal's line breaks."""
    return " ".join(shown.stdout.split())


def outcomes(shown):
    """For each claim that a lab made, whether it held."""
    assert shown.returncode == 0, shown.stderr
    verdicts = re.findall("(Confirmed|NOT confirmed by this run):", words(shown))
    return [verdict == "Confirmed" for verdict in verdicts]


def pictures(folder):
    """Those that are both in the folder and in TensorBoard."""
    tags = read_events(folder).Tags()["images"]
    return {png.stem for png in folder.glob("*.png") if f"0 lesson/{png.stem}" in tags}


def losses(folder):
    return [point.value for point in read_events(folder).Scalars("3 training/loss")]


@contextmanager
def our_backwards_only():
    """Fail unless some backward pass runs, and every one holds only hand-derived Functions."""
    native, backward = [], torch.Tensor.backward

    def inspect_then_backward(loss):
        native.append(nn.native_nodes(loss))
        backward(loss)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "backward", inspect_then_backward)
        yield
    assert native
    assert not any(native)


def assert_refused(refused, cause, folder):
    assert refused.returncode == 2
    (line,) = refused.stderr.splitlines()
    assert cause in line
    assert not list(folder.glob("runs/*"))
