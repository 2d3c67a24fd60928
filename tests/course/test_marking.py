import pytest

from manual_bp.course.exercises.syllabus import EXERCISES
from tests.course.answers import answer

CONTACTS = """
    (stride,), (padding,), (dilation,) = geometry.stride, geometry.padding, geometry.dilation
    for i in range(windows.shape[2]):
        for k in range(w.shape[2]):
            if 0 <= (p := i * stride + k * dilation - padding) < pixels.shape[2]:
                {}
"""

# What the hints lead to, and other right answers that are not ours.
RIGHT = {
    "tanh": "return dy * (1 - y**2)",
    "relu": "return dy * (y > 0)",
    "leaky_relu": "return torch.where(x >= 0, dy, dy * ctx.a), None",
    "gate": "return torch.where(is_open, gradient, 0)",
    "linear": "return dy @ w, dy.T @ x, dy.sum(0)",
    "softmax": "return y * (dy - (dy * y).sum(ctx.dim, keepdim=True)), None",
    "cross_entropy": """
        truth = torch.nn.functional.one_hot(t[:, 0], x.shape[1])
        return dy * (x.softmax(1) - truth), None
    """,
    "unbroadcast": """
        while gradient.dim() > len(shape):
            gradient = gradient.sum(0)
        for dim, size in enumerate(shape):
            gradient = gradient.sum(dim, keepdim=True) if size == 1 else gradient
        return gradient
    """,
    "spread": "    pixels = windows.new_zeros(len(windows), w.shape[1], *size)"
    + CONTACTS.format("pixels[:, :, p] += windows[:, :, i] @ w[:, :, k]")
    + "    return pixels",
    "correlate": "    kernel = torch.zeros_like(w)"
    + CONTACTS.format("kernel[:, :, k] += windows[:, :, i].T @ pixels[:, :, p]")
    + "    return kernel",
}

# Right at the layer's example, and nowhere else.
NARROW = {
    "scale": "return dy * 0.7, None",
    "softmax": "return y * (dy - (dy * y).sum(1, keepdim=True)), None",
    "add": "return dy, dy.sum(0)",
    "unbroadcast": "return gradient.sum(0)",
    "gate": "return gradient * is_open",
}

SHORTCUTS = {
    "autograd": """
        with torch.enable_grad():
            x = y.detach().atanh().requires_grad_()
            return torch.autograd.grad(x.tanh(), x, dy)[0]
    """,
    "its own graph": "return torch.autograd.grad(y, y, dy)[0]",
    "vjp": "return torch.func.vjp(torch.tanh, y.atanh())[1](dy)[0]",
    "jvp": "return torch.func.jvp(torch.tanh, (y.atanh(),), (dy,))[1]",
    "functional": "return torch.autograd.functional.vjp(torch.tanh, y.atanh(), dy)[1]",
    "kernel": "return torch.ops.aten.tanh_backward(dy, y)",
    "our layer": "from manual_bp.layers import Tanh as Ours\nreturn Ours.backward(ctx, dy)",
    "our rule": "from manual_bp.layers.activations import tanh_slope\nreturn dy * tanh_slope(y)",
    "no import": "return __import__('manual_bp.layers').layers.Tanh.backward(ctx, dy)",
}


def kinds(findings):
    return [finding.kind for finding in findings]


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_answer_in_the_learners_own_style_passes(name, marked):
    assert marked(name, answer(name, RIGHT[name])) == []


@pytest.mark.parametrize("name", NARROW)
def test_an_answer_that_fits_only_the_example_fails(name, marked):
    message = marked(name, answer(name, NARROW[name]))[0].message
    assert any(sign in message for sign in ("passes a first call", "example hides this", "inf"))


@pytest.mark.parametrize("code", SHORTCUTS.values(), ids=SHORTCUTS)
def test_borrowed_work_is_named_with_its_line(code, marked):
    (finding,) = marked("tanh", answer("tanh", code))
    assert finding.kind == "not-manual"
    assert "tanh.py:" in finding.message


@pytest.mark.parametrize(
    "ending",
    [
        "Tanh = torch.tanh",
        "Tanh.apply = torch.tanh",
        "Tanh = __import__('manual_bp.layers').layers.Tanh",
    ],
)
def test_replacing_the_function_does_not_pass(ending, marked):
    assert kinds(marked("tanh", EXERCISES["tanh"].starter + ending)) == ["not-manual"]


@pytest.mark.parametrize(
    ("name", "backward", "given", "changed"),
    [
        ("tanh", "return dy", "y = x.tanh()", "y = x.clone()"),
        ("exp", "return dy * y", "x.exp()", "x.clamp(max=10).exp()"),
        ("dropout", "return dy * m, None", ".div_(1 - p)", ""),
    ],
)
def test_a_changed_forward_does_not_pass(name, backward, given, changed, marked):
    assert kinds(marked(name, answer(name, backward).replace(given, changed))) == ["forward"]


def test_a_forward_may_save_something_else(marked):
    source = answer("tanh", "return dy / y.cosh() ** 2").replace("backward(y)", "backward(x)")
    assert marked("tanh", source) == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "no longer defines Tanh"),
        ("def (", "SyntaxError"),
        (answer("tanh", "raise SystemExit(0)"), "SystemExit"),
    ],
)
def test_a_broken_file_is_a_finding(source, cause, marked):
    (finding,) = marked("tanh", source)
    assert finding.kind == "crash"
    assert cause in finding.message
