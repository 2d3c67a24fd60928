from contextlib import ExitStack

import pytest

import manual_bp
from manual_bp.watcher import cpu


@pytest.fixture(params=["kernels", "operators"])
def either_way(request, monkeypatch):
    """The CPU's kernels measure a long run, and torch's operators a short one."""
    if request.param == "operators":
        monkeypatch.setattr(cpu, "_kernels", None)
    else:
        pytest.importorskip("numba")


@pytest.fixture
def watch(tmp_path, either_way):
    """`manual_bp.watch` into the test's folder, closed when the test ends."""
    with ExitStack() as watchers:
        yield lambda model, **options: watchers.enter_context(
            manual_bp.watch(model, tmp_path, **options)
        )
