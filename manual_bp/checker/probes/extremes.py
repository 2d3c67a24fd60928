"""Special values: ties, zeros and numbers large enough to overflow.

Only a hand-written backward is taken there. PyTorch's own have conventions at such points.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from manual_bp.checker.exam import Exam
from manual_bp.checker.report import Finding
from manual_bp.checker.slopes import FLOAT64_EPS, is_bounded, rms, settle
from manual_bp.checker.subject import Point, cast, shifted
from manual_bp.checker.tracing import Recording, Step, tensors_in
from manual_bp.checker.trial import Trial, Verdict
from manual_bp.checker.variants import Recipe, Variant, redrawn, together_then_alone
from manual_bp.checker.wording import dtype_name, entry, listed, look_at


def at_ties(exam: Exam) -> Iterator[Finding]:
    """Moving all tied entries as one crosses no kink, so every valid subgradient agrees there."""
    constrained = {*exam.domain.signs, *exam.domain.probabilities}
    names = [name for name in exam.subject.wanted if name not in constrained]
    if exam.faulty or not exam.hand_written or exam.eps > FLOAT64_EPS:
        return
    for value in (0.625, 0.0):
        ties = {name: torch.full_like(exam.point[name], value) for name in names}
        trial = exam.trial(exam.point | ties, 1e-2)
        if trial is None or not all(dx.isfinite().all() for dx in trial.claimed.values()):
            continue
        as_one = {name: torch.ones_like(x) for name, x in ties.items()}
        if trial.judge(as_one, trial.claimed) is not Verdict.WRONG:
            continue
        slope = settle(trial.ladder(as_one))[0]
        excused = trial.expected and trial.judge(as_one, trial.expected) is not Verdict.RIGHT
        if slope.blur < 1e-6 and not excused:
            claim = sum(trial.claimed[name].sum().item() for name in names)
            message = (
                f"The gradient is right at ordinary values, but not when every entry of "
                f"{listed(names)} is {value}. Raising them all together is smooth, with slope "
                f"{slope.value:.5g}, yet the gradients sum to {claim:.5g}. Look at comparisons: "
                "an entry that is tied, or on a boundary, must be counted exactly once."
            )
            yield Finding("wrong-region", names[0], message)
            return


def stays_finite(exam: Exam) -> Iterator[Finding]:
    # Float64 hides overflow, and float16 overflows in the best of code.
    dtype = torch.float32 if exam.subject.attempt(cast(exam.point, torch.float32)) else exam.dtype
    reported = set()
    for variant in _special_values(exam, dtype):
        run = exam.accepted(variant.point)
        if run is None or not (values := run.values()).isfinite().all():
            continue
        gradients = {}
        with suppress(Exception):
            gradients = run.backward(exam.draws.weights(values))
        for name, gradient in gradients.items():
            if name in reported or gradient.isfinite().all():
                continue
            if _has_finite_slope(exam, variant.point, name):
                reported.add(name)
                exam.faulty.add(name)
                yield Finding("not-finite", name, _describe(exam, variant, name, gradient))


def _special_values(exam: Exam, dtype: torch.dtype) -> Iterator[Variant]:
    yield Variant(exam.subject.example, "On the example")
    if not exam.hand_written:
        return

    def large(size: float, x: Tensor) -> Tensor:
        return size * exam.draws.weights(x)

    recipes: dict[str, Recipe] = {"zeros": torch.zeros_like, "ones": torch.ones_like}
    if dtype != torch.float16:
        recipes |= {
            "values of size 100": partial(large, 100),
            "values of size 1000": partial(large, 1000),
            "values near 200": lambda x: 200 + exam.draws.normal(x),
            "values near -200": lambda x: -200 + exam.draws.normal(x),
        }
    inputs = [name for name in exam.subject.wanted if name not in exam.subject.state]
    for description, recipe in recipes.items():
        for group in together_then_alone(inputs):
            point = cast(exam.point | redrawn(exam, group, recipe), dtype)
            yield Variant(point, f"With {description} in {listed(group)}")


def _has_finite_slope(exam: Exam, point: Point, name: str) -> bool:
    """Whether the true gradient is finite, and well within the range of the point's dtype."""
    trial = exam.trial(cast(point, exam.dtype))
    if trial is None or (trial.expected and not trial.expected[name].isfinite().all()):
        return False
    limit = torch.finfo(point[name].dtype).max ** 0.5
    # One infinite slope spreads NaN to the other gradients, so all of them must be finite.
    return rms(trial.outputs) < limit and all(
        _is_bounded(trial, names, limit) for names in ([name], exam.subject.wanted)
    )


def _is_bounded(trial: Trial, names: list[str], limit: float) -> bool:
    direction = trial.direction(names)

    def curve(step: float) -> Tensor | None:
        return trial.outputs_at(shifted(trial.point, direction, step))

    return is_bounded(curve, trial.outputs, trial.eps, limit * rms(direction[names[0]]))


def _describe(exam: Exam, variant: Variant, name: str, gradient: Tensor) -> str:
    x, index = variant.point[name], int((~gradient.isfinite()).flatten().nonzero()[0])
    run = exam.subject.run(variant.point)
    run.backward(torch.ones_like(run.values()), recording := Recording())

    def overflows(step: Step) -> bool:
        made = [] if "empty" in step.operation.name else tensors_in(step.result)
        return any(not tensor.isfinite().all() for tensor in made)

    return (
        f"{variant.setting}, in {dtype_name(x.dtype)}, the outputs and their slopes are finite, "
        f"but the gradient for {entry(name, index, x.shape)} = {x.flatten()[index]:.5g} is "
        f"{gradient.flatten()[index]}. Look for 0/0, inf/inf or 0 * inf."
    ) + look_at(recording.first_line(overflows))
