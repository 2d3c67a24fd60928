import json

import pytest


@pytest.fixture
def summaries(tmp_path):
    """The summary.json of every run so far, by folder name. NaN and inf are not JSON."""
    return lambda: {
        path.parent.name: json.loads(path.read_text(), parse_constant=pytest.fail)
        for path in sorted(tmp_path.glob("runs/*/summary.json"))
    }
