"""Recurrent layers, and backpropagation through time.

Every step starts with two Linear layers, one on the input and one on the previous state:

    u_t = x_t @ w_x.T + b_x
    v_t = h_(t-1) @ w_h.T + b_h

Unrolled, that is a deep stack whose layers share their weights. The backward walks from the last
step to the first, and at each h_t two paths meet: dy_t from the output, and dh from step t + 1.
"""

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn.functional import linear

from manual_bp.layers.activations import relu_slope, sigmoid_slope, tanh_slope
from manual_bp.layers.context import Context, first_order_only


def linear_gradients(
    ctx: Context, du: Tensor, dv: Tensor, x: Tensor, w_x: Tensor, h_before: Tensor
) -> tuple[Tensor | None, ...]:
    """dx, dw_x, db_x, dw_h and db_h. To a weight that all steps share, time is just more batch."""
    needs = ctx.needs_input_grad
    dx = du @ w_x if needs[0] else None
    dw_x = du.flatten(0, 1).T @ x.flatten(0, 1) if needs[1] else None
    db_x = du.sum((0, 1)) if needs[2] else None
    dw_h = dv.flatten(0, 1).T @ h_before.flatten(0, 1) if needs[3] else None
    db_h = dv.sum((0, 1)) if needs[4] else None
    return dx, dw_x, db_x, dw_h, db_h


def states_before(h_0: Tensor, y: Tensor) -> Tensor:
    """The state that each step started from: the outputs, one step late."""
    return torch.cat([h_0[None], y[:-1]])


class RNN(Function):
    """The plain recurrent layer, with tanh or ReLU as its activation f.

    Forward:     y_t = h_t = f(u_t + v_t),  u_t = Linear(x_t),  v_t = Linear(h_(t-1))

    Derivation:  Going back one step crosses f and then w_h. It is the same w_h every time, so
                 over many steps the signal vanishes or explodes like a power of that matrix.

    Backward:    du_t = dv_t = (dy_t + dh_t) * f'
                 dh_(t-1) = dv_t @ w_h

    Shapes:      x: (T, N, I); w_x: (H, I); w_h: (H, H); b_x, b_h: (H,) or None; h_0: (N, H);
                 y: (T, N, H)
    """

    @staticmethod
    def forward(
        ctx: Context,
        x: Tensor,
        w_x: Tensor,
        b_x: Tensor | None,
        w_h: Tensor,
        b_h: Tensor | None,
        h_0: Tensor,
        relu: bool,
    ) -> Tensor:
        f = torch.relu if relu else torch.tanh
        h, states = h_0, []
        for u in linear(x, w_x, b_x):
            h = f(u + linear(h, w_h, b_h))
            states.append(h)
        y = torch.stack(states)
        ctx.save_for_backward(x, w_x, w_h, h_0, y)
        ctx.relu = relu
        return y

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w_x, w_h, h_0, y = ctx.saved_tensors
        slopes = relu_slope(y) if ctx.relu else tanh_slope(y)
        dh, dus = torch.zeros_like(h_0), []
        for t in reversed(range(len(y))):
            dus.append((dy[t] + dh) * slopes[t])
            dh = dus[-1] @ w_h
        du = torch.stack(dus[::-1])
        return *linear_gradients(ctx, du, du, x, w_x, states_before(h_0, y)), dh, None


class LSTM(Function):
    """Long short-term memory: a cell c beside the state h, and three gates around it.

    Forward:     i, f, g, o = sigmoid, sigmoid, tanh, sigmoid of the quarters of u_t + v_t
                 c_t = f * c_(t-1) + i * g
                 y_t = h_t = o * tanh(c_t)

    Derivation:  c_t is a fork, into h_t and into c_(t+1). In each product a factor's gradient is
                 the other factor times what arrives. From cell to cell the signal meets only f,
                 with no matrix and no squashing: while f is near 1, it travels far.

    Backward:    dh_t += dy_t
                 dc_t += dh_t * o * (1 - tanh(c_t)^2)
                 di, df, dg, do = dc_t * g, dc_t * c_(t-1), dc_t * i, dh_t * tanh(c_t)
                 du_t = dv_t = [di, df, dg, do] * their activations' slopes
                 dc_(t-1), dh_(t-1) = dc_t * f, dv_t @ w_h

    Shapes:      x: (T, N, I); w_x: (4H, I); w_h: (4H, H); b_x, b_h: (4H,) or None;
                 h_0, c_0: (N, H); returns y: (T, N, H) and the last c
    """

    @staticmethod
    def forward(
        ctx: Context,
        x: Tensor,
        w_x: Tensor,
        b_x: Tensor | None,
        w_h: Tensor,
        b_h: Tensor | None,
        h_0: Tensor,
        c_0: Tensor,
    ) -> tuple[Tensor, Tensor]:
        h, c, states, steps = h_0, c_0, [], []
        for u in linear(x, w_x, b_x):
            i, f, g, o = (u + linear(h, w_h, b_h)).chunk(4, dim=1)
            i, f, g, o = i.sigmoid(), f.sigmoid(), g.contiguous().tanh(), o.sigmoid()
            c_before, c = c, f * c + i * g
            tanh_c = c.tanh()
            h = o * tanh_c
            states.append(h)
            steps.append(torch.stack([i, f, g, o, c_before, tanh_c]))
        y = torch.stack(states)
        ctx.save_for_backward(x, w_x, w_h, states_before(h_0, y), *steps)
        return y, c

    @staticmethod
    @first_order_only
    def backward(ctx: Context, dy: Tensor, dc: Tensor) -> tuple[Tensor | None, ...]:
        x, w_x, w_h, h_before, *steps = ctx.saved_tensors
        dh, dus = torch.zeros_like(dc), []
        for t in reversed(range(len(steps))):
            i, f, g, o, c_before, tanh_c = steps[t]
            dh = dh + dy[t]
            dc = dc + dh * o * tanh_slope(tanh_c)
            du_i = dc * g * sigmoid_slope(i)
            du_f = dc * c_before * sigmoid_slope(f)
            du_g = dc * i * tanh_slope(g)
            du_o = dh * tanh_c * sigmoid_slope(o)
            dus.append(torch.cat([du_i, du_f, du_g, du_o], dim=1))
            dc, dh = dc * f, dus[-1] @ w_h
        du = torch.stack(dus[::-1])
        return *linear_gradients(ctx, du, du, x, w_x, h_before), dh, dc


class GRU(Function):
    """The gated recurrent unit: a gate z blends the old state with a new candidate n.

    Forward:     r = sigmoid(u_r + v_r),  z = sigmoid(u_z + v_z),  for the thirds of u_t and v_t
                 n = tanh(u_n + r * v_n)
                 y_t = h_t = z * h_(t-1) + (1 - z) * n

    Derivation:  h_(t-1) is a fork: straight into h_t through z, which is the signal's open road,
                 and into v_t. Only v_n passes the gate r, so only there do du and dv differ.

    Backward:    dh_t += dy_t
                 du_n = dh_t * (1 - z) * (1 - n^2),  dv_n = du_n * r
                 du_z = dv_z = dh_t * (h_(t-1) - n) * z * (1 - z)
                 du_r = dv_r = du_n * v_n * r * (1 - r)
                 dh_(t-1) = dh_t * z + dv_t @ w_h

    Shapes:      x: (T, N, I); w_x: (3H, I); w_h: (3H, H); b_x, b_h: (3H,) or None; h_0: (N, H);
                 y: (T, N, H)
    """

    @staticmethod
    def forward(
        ctx: Context,
        x: Tensor,
        w_x: Tensor,
        b_x: Tensor | None,
        w_h: Tensor,
        b_h: Tensor | None,
        h_0: Tensor,
    ) -> Tensor:
        h, states, steps = h_0, [], []
        for u in linear(x, w_x, b_x):
            u_r, u_z, u_n = u.chunk(3, dim=1)
            v_r, v_z, v_n = linear(h, w_h, b_h).chunk(3, dim=1)
            r, z = (u_r + v_r).sigmoid(), (u_z + v_z).sigmoid()
            n = (u_n + r * v_n).tanh()
            h = z * h + (1 - z) * n
            states.append(h)
            steps.append(torch.stack([r, z, n, v_n]))
        y = torch.stack(states)
        ctx.save_for_backward(x, w_x, w_h, states_before(h_0, y), *steps)
        return y

    @staticmethod
    @first_order_only
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w_x, w_h, h_before, *steps = ctx.saved_tensors
        dh, dus, dvs = torch.zeros_like(dy[0]), [], []
        for t in reversed(range(len(steps))):
            r, z, n, v_n = steps[t]
            dh = dh + dy[t]
            du_n = dh * (1 - z) * tanh_slope(n)
            du_z = dh * (h_before[t] - n) * sigmoid_slope(z)
            du_r = du_n * v_n * sigmoid_slope(r)
            dus.append(torch.cat([du_r, du_z, du_n], dim=1))
            dvs.append(torch.cat([du_r, du_z, du_n * r], dim=1))
            dh = dh * z + dvs[-1] @ w_h
        du, dv = torch.stack(dus[::-1]), torch.stack(dvs[::-1])
        return *linear_gradients(ctx, du, dv, x, w_x, h_before), dh
