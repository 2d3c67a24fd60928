"""One recurrent layer in one direction. `manual_bp.nn` stacks and reverses them.

Inputs have shape (T, N, I) and states (N, H). The weights are laid out as in torch.nn.
"""

from torch import Tensor

from manual_bp import layers
from manual_bp.functional.arguments import ShapeError, expect_dims, expect_shape
from manual_bp.functional.calling import call_product


def rnn_layer(
    input: Tensor,
    h_0: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
    nonlinearity: str = "tanh",
) -> Tensor:
    """A plain RNN's state after each step."""
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    _check(1, input, h_0, w_ih, w_hh, b_ih, b_hh)
    y = call_product(layers.RNN, input, w_ih, b_ih, w_hh, b_hh, h_0, nonlinearity == "relu")
    return y.clone()  # The backward needs y, and the next layer may work in place.


def gru_layer(
    input: Tensor,
    h_0: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    """A GRU's state after each step."""
    _check(3, input, h_0, w_ih, w_hh, b_ih, b_hh)
    return call_product(layers.GRU, input, w_ih, b_ih, w_hh, b_hh, h_0)


def lstm_layer(
    input: Tensor,
    h_0: Tensor,
    c_0: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """An LSTM's state after each step, and its last cell."""
    _check(4, input, h_0, w_ih, w_hh, b_ih, b_hh)
    expect_shape("c_0", c_0, h_0.shape)
    return call_product(layers.LSTM, input, w_ih, b_ih, w_hh, b_hh, h_0, c_0)


def _check(
    gates: int, x: Tensor, h_0: Tensor, w_ih: Tensor, w_hh: Tensor, *biases: Tensor | None
) -> None:
    expect_dims("a recurrent layer's input", x, 3)
    steps, batch, features = x.shape
    if steps == 0:
        raise ShapeError("a recurrent layer's input needs at least one step")
    width = w_hh.shape[-1]
    expect_shape("w_hh", w_hh, (gates * width, width))
    expect_shape(f"for {features} input features, w_ih", w_ih, (gates * width, features))
    expect_shape("h_0", h_0, (batch, width))
    for bias in biases:
        expect_shape("a recurrent layer's bias", bias, (gates * width,))
