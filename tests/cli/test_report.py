import pytest
from torch import nn

import manual_bp
from tests.watcher.models import mlp, train


def test_a_running_run_is_reported(command, tmp_path):
    model = nn.Sequential()
    model.add_module("[red]:x:", mlp(90, nn.Sigmoid))
    with manual_bp.watch(model, tmp_path / "runs" / "mine") as watcher:
        train(model, 1)
        reported = command("report", "runs")

    assert reported.returncode == 0
    assert "vanishing at step 0" in reported.stdout
    rows = [line.split() for line in reported.stdout.splitlines() if line.startswith(" [red]:x:.")]
    assert rows[0][:2] == ["[red]:x:.0", "0"]
    last = watcher.snapshot().layers[-1]
    assert float(rows[-1][1]) == pytest.approx(10**last.signal.log10_rms, rel=0.05)
    assert watcher.verdict().layer in [row[0] for row in rows]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "no run"),
        ('{"format": 1, "verd', "cannot read"),
        ("[]", "not written by"),
        ('{"format": 2, "verdict": 0, "layers": 0}', "newer"),
    ],
)
def test_bad_runs(command, tmp_path, contents, cause):
    if contents:
        (tmp_path / "profile.json").write_text(contents)
    reported = command("report", ".")
    assert reported.returncode == 2
    assert cause in reported.stderr
