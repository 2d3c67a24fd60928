import re

import pytest


def test_the_walks_end_at_the_layers_gradients(command, summaries):
    shown = command("lab", "walk").stdout
    number = r" +(-?\d+\.\d{4})"
    crossings = re.findall(rf"^ ([a-z ]+?){number * 3} *$", shown, re.MULTILINE)
    assert len(crossings) == 4 + 9
    for _, arrives, factor, leaves in crossings:
        assert float(leaves) == pytest.approx(float(arrives) * float(factor), rel=1e-3)
    ends = [float(leaves) for name, *_, leaves in crossings if name == "its weight on plum"]
    assert ends == pytest.approx(summaries()["walk"]["gradients"], abs=1e-4)

    for factor in (0.9, 1.1):
        powers = " ".join(f"{factor**n:.3g}" for n in (10, 100, 1000))
        assert f"{factor} {powers}" in " ".join(shown.split())
