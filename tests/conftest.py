import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from hypothesis import settings

from manual_bp.watcher import cpu

if not torch.cuda.is_available():
    # Triton then runs its kernels on the CPU. It reads this when it is first imported.
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def cpu_kernels():
    """As in any long run. They would otherwise take over in the middle of some test."""
    cpu.load_kernels_if_due(torch.empty(2**23))
    # A GPU machine may lack Numba, and can still run its tests.
    assert cpu.kernels_for(torch.empty(1)) or not find_spec("numba")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `manual-bp ARGS` in a scratch folder, and in this process to spare torch's import."""
    from manual_bp.cli.app import main

    monkeypatch.chdir(tmp_path)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["manual-bp", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(args, stop.value.code or 0, *capsys.readouterr())

    return run
