import pytest

from manual_bp.layers.table import LAYERS


def test_lists_every_layer(command):
    listed = [line.split()[0] for line in command("explain").stdout.splitlines()]
    assert listed == list(LAYERS)


@pytest.mark.parametrize("name", LAYERS)
def test_shows_derivation_shapes_and_source(command, name):
    result = command("explain", name)
    assert result.returncode == 0
    for part in (
        "Forward:",
        "Derivation:",
        "Backward:",
        "Shapes:",
        "def forward(",
        "def backward(",
    ):
        assert result.stdout.count(part) == 1


def test_shows_the_shared_rules_that_a_layer_calls(command):
    text = command("explain", "layer_norm").stdout
    assert "def standardize_gradient(" in text
    assert "def unbroadcast(" in text
    assert "def gate(" not in text


@pytest.mark.parametrize(
    ("spelling", "function"),
    [
        ("LayerNorm", "LayerNorm"),
        ("log-softmax", "LogSoftmax"),
        ("BatchNorm2d", "BatchNorm"),
        ("CrossEntropyLoss", "CrossEntropy"),
        ("attention", "Attention"),
        ("MultiheadAttention", "Attention"),
        ("BCEWithLogitsLoss", "BinaryCrossEntropyWithLogits"),
    ],
)
def test_takes_other_spellings(command, spelling, function):
    assert command("explain", spelling).stdout.startswith(f"{function}: ")


@pytest.mark.parametrize(("name", "advice"), [("sofmax", "did you mean softmax"), ("?", "lists")])
def test_an_unknown_layer_is_one_line(command, name, advice):
    result = command("explain", name)
    assert result.returncode == 2
    assert advice in result.stderr
    assert result.stderr.count("\n") == 1
