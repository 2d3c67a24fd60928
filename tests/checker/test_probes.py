"""Faults that one ordinary call does not show."""

import numpy as np
import pytest
import torch
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from manual_bp.checker import check
from tests.checker.cases import between, function, kinds, leaf, normal


def only_finding(report):
    (finding,) = report.findings
    return finding


def test_a_setting_of_one_does_not_hide_its_absence():
    forgetful = function(
        lambda x, alpha: (alpha * x).sin(), lambda dy, x, a: (dy * (a * x).cos(), None)
    )
    finding = only_finding(check(forgetful, normal(5), 1.0))
    assert finding.kind == "scale"
    assert "a factor of 0.7 (arg1)" in finding.message


def test_a_power_of_two_does_not_hide_its_absence():
    squaring = function(torch.pow, lambda dy, x, p: (dy * p * x, None))
    assert "with arg1=1.4" in only_finding(check(squaring, between(1, 2, 5), 2.0)).message


def test_a_half_does_not_pass_for_its_complement():
    confused = function(lambda x, p: x / (1 - p), lambda dy, x, p: (dy / p, None))
    assert kinds(check(confused, normal(5), 0.5)) == ["scale"]


@pytest.mark.parametrize("hidden", [True, False])
def test_a_mask_that_hides_nothing_or_everything_is_mixed(hidden):
    forgetful = function(
        lambda x, mask: x.sin().where(mask, x),
        lambda dy, x, mask: (dy if hidden else dy * x.cos(), None),
    )
    report = check(forgetful, normal(5), torch.full((5,), not hidden))
    assert "both True and False" in only_finding(report).message


def test_one_zero_among_ordinary_values_is_tried():
    dividing = function(torch.prod, lambda dy, x: (dy * x.prod() / x).nan_to_num())
    finding = only_finding(check(dividing, normal(4)))
    assert finding.kind == "wrong-region"
    assert "arg0[0] is exactly 0" in finding.message


def test_an_upstream_gradient_of_zero_is_tried():
    normalising = function(torch.sin, lambda dy, x: dy / dy.norm() * x.cos() * dy.norm())
    assert kinds(check(normalising, normal(5))) == ["not-finite"]


def test_a_gradient_that_is_always_none_is_missing_even_if_the_example_is_flat():
    assert kinds(check(function(torch.relu, lambda dy, x: None), between(-2, -1, 5))) == [
        "missing-gradient"
    ]


def test_a_clipped_upstream_gradient_is_found():
    clipped = function(torch.sin, lambda dy, x: dy.clamp(-10, 10) * x.cos())
    assert kinds(check(clipped, normal(5))) == ["missing-upstream"]


def test_a_batch_of_one_is_tried():
    squeezing = function(lambda x: x.sum(1), lambda dy, x: dy.squeeze()[:, None].expand_as(x))
    finding = only_finding(check(squeezing, normal(3, 4)))
    assert finding.kind == "crash"
    assert "shape [1, 4]" in finding.message


def test_a_write_is_found_even_if_it_changes_nothing_on_the_example():
    in_backward = function(torch.relu, lambda dy, x: dy.masked_fill_(x <= 0, 0))
    assert kinds(check(in_backward, between(1, 2, 5))) == ["mutates"]


def test_a_forward_may_write_only_into_what_it_marks_dirty():
    def doubling(marks):
        class Double(Function):
            @staticmethod
            def forward(ctx, x):
                x.mul_(2)
                if marks:
                    ctx.mark_dirty(x)
                return x if marks else x.clone()

            @staticmethod
            def backward(ctx, dy):
                return 2 * dy

        return Double

    assert check(doubling(marks=True), normal(3, 2))
    finding = only_finding(check(doubling(marks=False), normal(3, 2)))
    assert (finding.kind, finding.argument) == ("mutates", "x")
    assert "x.mul_(2)" in finding.message


def test_running_statistics_may_change():
    def normalise(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True)

    assert check(normalise, normal(6, 2), torch.zeros(2), torch.ones(2))


def test_a_saved_intermediate_must_survive_the_backward():
    class Sine(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = x.cos()
            return x.sin()

        @staticmethod
        def backward(ctx, dy):
            return ctx.slope.mul_(dy)

    finding = only_finding(check(Sine, normal(4)))
    assert finding.kind == "mutates"
    assert "ctx.slope.mul_(dy)" in finding.message


def test_none_for_an_unused_output_must_be_handled():
    class Both(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return 2 * x, 3 * x

        @staticmethod
        def backward(ctx, first, second):
            return 2 * first + 3 * second

    assert "only output 0 is used" in only_finding(check(Both, normal(3))).message


def test_backward_takes_a_gradient_for_each_output():
    class Top(Function):
        @staticmethod
        def forward(ctx, x):
            return tuple(x.max(0))

        @staticmethod
        def backward(ctx, dy):
            raise AssertionError("never reached")

    assert kinds(check(Top, normal(3))) == ["arity"]


def test_the_examples_own_dtype_is_checked_too():
    def backward(dy, x):
        return dy * x.cos() if x.dtype == torch.float64 else dy * x.sin()

    assert kinds(check(function(torch.sin, backward), normal(5))) == ["dtype"]


def test_a_strided_input_is_tried():
    def backward(dy, x):
        return dy * x.as_strided(x.shape, (1,)).cos()

    finding = only_finding(check(function(torch.sin, backward), normal(5)))
    assert (finding.kind, finding.argument) == ("layout", "arg0")


def test_nan_on_the_example_is_found_in_plain_autograd():
    assert kinds(check(lambda x: torch.where(x > 0, x.sqrt(), 0), leaf([-1, 2]))) == ["not-finite"]


def test_one_wrong_entry_among_many_is_located():
    def backward(dy, x):
        dx = (dy * x.cos()).contiguous()
        dx.view(-1)[1234 % x.numel()] = 0
        return dx

    finding = only_finding(check(function(torch.sin, backward), between(0, 1, 50, 100)))
    assert finding.kind == "wrong-region"
    assert "arg0[12, 34]" in finding.message


def test_a_forward_that_cannot_be_repeated_is_inconclusive():
    generator = np.random.default_rng(0)
    report = check(lambda x: x + generator.normal(), normal(4))
    assert kinds(report) == ["inconclusive"]


@pytest.mark.parametrize(
    ("target", "x"),
    [
        (torch.argmax, torch.randn(3)),
        (torch.neg, torch.arange(3)),
        (torch.log, -torch.ones(3)),
        (torch.sin, torch.zeros(0)),
    ],
)
def test_nothing_to_measure_is_not_ok(target, x):
    assert kinds(check(target, x)) == ["inconclusive"]


def test_a_slope_far_below_the_noise_is_not_called_right():
    def offset(x):
        assert x.dtype == torch.float32
        return x.sin() + 1e7

    assert kinds(check(function(offset, lambda dy, x: 9 * dy * x.cos()), normal(4))) == [
        "inconclusive"
    ]


def test_a_single_biased_coin_is_not_tossed_twice():
    def coin():
        return torch.rand(()) > 0.1

    skipping = function(lambda x: x * coin(), lambda dy, x: dy * coin())
    assert kinds(check(skipping, normal(4))) == ["fresh-randomness"]


class SavesItsSlope(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x.cos())
        return x.sin()

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.saved_tensors[0]


class OnceDifferentiable(SavesItsSlope):
    backward = staticmethod(once_differentiable(SavesItsSlope.backward))


@pytest.mark.parametrize("target", [SavesItsSlope, OnceDifferentiable])
def test_second_derivatives_are_checked_on_request(target):
    assert check(target, normal(4))
    assert kinds(check(target, normal(4), order=2)) == ["second-order"]


def test_right_second_derivatives_pass():
    product = function(lambda a, b: a.sin() * b, lambda dy, a, b: (dy * a.cos() * b, dy * a.sin()))
    assert check(product, normal(4), normal(4), order=2)
    assert check(torch.relu, normal(4), order=2)
