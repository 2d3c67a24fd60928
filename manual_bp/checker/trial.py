"""One backward, set against the truth at one point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from manual_bp.checker.draws import magnitudes
from manual_bp.checker.slopes import COARSE_EPS, Slope, finite, ladder, norm, rms, settle
from manual_bp.checker.subject import Point, Run, shifted
from manual_bp.checker.tracing import Handler, Recording, tensors_in

if TYPE_CHECKING:
    from manual_bp.checker.exam import Exam

Direction = dict[str, Tensor]


class Verdict(Enum):
    RIGHT = "right"
    WRONG = "wrong"
    UNKNOWN = "unknown"


class Trial:
    """A point, a random upstream gradient, and the gradients that the backward claims for them.

    A backward claims the slope of `upstream . outputs` along every direction at once, so one
    random direction tests the whole Jacobian without building it.
    """

    def __init__(self, exam: Exam, point: Point, run: Run, tolerance: float = 0.0) -> None:
        self.exam, self.subject, self.point = exam, exam.subject, point
        self.shapes = [y.shape for y in run.outputs]
        self.eps = max(exam.eps, *(torch.finfo(x.dtype).eps for x in run.leaves.values()))
        self._tolerance = max(tolerance, 3 * self.eps ** (2 / 3))
        values = run.values()
        self.defined = values.isfinite()
        self.outputs = finite(values)
        self.upstream = exam.draws.weights(values) * self.defined
        self.level = norm(self.upstream * self.outputs)
        self.claimed = run.backward(self.upstream)
        self._units: Direction = {}

    @property
    def tolerance(self) -> float:
        return max(self._tolerance, self.exam.tolerance)

    def backward(self, upstream: Tensor, handler: Handler | None = None) -> dict[str, Tensor]:
        return self.subject.run(self.point).backward(upstream, handler)

    @cached_property
    def expected(self) -> dict[str, Tensor] | None:
        """The reference's gradients, where there is one and it takes this point."""
        return self.exam.reference_gradients(self.point, self.upstream)

    def unit(self, name: str) -> Tensor:
        if name not in self._units:
            self._units[name] = magnitudes(self.point[name])
        return self._units[name]

    def direction(self, names: Sequence[str], uphill: bool = False) -> Direction:
        """A random direction, in which every entry moves in proportion to its size.

        Uphill, the claimed terms add up instead of cancelling, and so stand out of the noise.
        """
        direction = {}
        for name in names:
            v = self.exam.draws.weights(self.point[name]) * self.unit(name)
            if uphill:
                v = v.where(v * self.claimed[name] >= 0, -v)
            direction[name] = self.exam.domain.along(name, v)
        return direction

    def outputs_at(self, point: Point, handler: Handler | None = None) -> Tensor | None:
        run = self.subject.attempt(point, handler=handler)
        if run is None or [y.shape for y in run.outputs] != self.shapes:
            return None
        values = run.values().where(self.defined, 0.0)
        return values if values.sum().isfinite() else None

    def ladder(self, direction: Direction) -> Iterator[tuple[Slope, Tensor]]:
        def curve(step: float) -> Tensor | None:
            return self.outputs_at(shifted(self.point, direction, step))

        return ladder(curve, self.outputs, self.upstream, self.eps)

    def expected_slope(self, direction: Direction) -> Slope | None:
        """The slope according to the reference."""
        if self.expected is None:
            return None
        value, size = _along(self.expected, direction)
        rounding = max(2 * self.eps, 1e-12) * (self.level + size)
        return Slope(value, max(size, abs(value)), rounding, rounding)

    def judge(self, direction: Direction, gradients: dict[str, Tensor] | None = None) -> Verdict:
        """Compare the claimed slope along a direction with the reference's, or else a measured one.

        Given `gradients`, measure those instead.
        """
        claimed = gradients or self.claimed
        # NaN and inf are for another probe to judge.
        direction = {name: v * claimed[name].isfinite() for name, v in direction.items()}
        claim, claimed_size = _along(claimed, direction)
        negligible = sum(self.exam.negligible(name) * norm(v) for name, v in direction.items())

        def excess(slope: Slope) -> float:
            allowed = self.tolerance * max(slope.size, claimed_size) + negligible
            return abs(claim - slope.value) - allowed

        def agrees(slope: Slope) -> bool:
            return excess(slope) <= slope.rounding

        slope = None if gradients else self.expected_slope(direction)
        slope = slope or settle(self.ladder(direction), enough=agrees)[0]
        error = slope.rounding if agrees(slope) else slope.error
        if excess(slope) > 3 * error:
            lost = slope.size <= 10 * slope.rounding and excess(slope) < self._lost_inside
            return Verdict.WRONG if slope.blur < 0.2 and not lost else Verdict.UNKNOWN
        if not any(v.any() for v in direction.values()):
            return Verdict.UNKNOWN
        if error <= 0.2 * slope.size:
            return Verdict.RIGHT
        # A gradient of zero has no size of its own, so the outputs lend it theirs.
        flat = error <= min(200 * self.eps ** (2 / 3), 0.1) * self.level
        if flat and claimed_size <= 30 * _along(self._backward_noise, direction)[1]:
            return Verdict.RIGHT
        return Verdict.UNKNOWN

    @cached_property
    def _backward_noise(self) -> dict[str, Tensor]:
        """How the gradients change when only the roundings in the backward do."""
        again = self.backward(0.7 * self.upstream)
        return {name: dx / 0.7 - self.claimed[name] for name, dx in again.items()}

    @cached_property
    def _lost_inside(self) -> float:
        """A slope that the forward may round away inside, as exp(x) - 1 does for a tiny x."""
        self.subject.run(self.point, handler=(recording := Recording()))
        made = [t for t in tensors_in([step.result for step in recording]) if t.is_floating_point()]
        largest = max((rms(tensor.detach()) for tensor in made), default=0.0)
        return 3 * self.eps ** (2 / 3) * largest * norm(self.upstream)

    def verdict(self, names: Sequence[str], directions: int = 1) -> Verdict:
        """Wrong if any of several random directions is wrong; otherwise right if any is right."""
        best = Verdict.UNKNOWN
        for turn in range(directions * (2 if self.eps > COARSE_EPS else 1)):
            verdict = self.judge(self.direction(names, uphill=turn % 2 == 1))
            if verdict is Verdict.WRONG:
                return verdict
            best = verdict if verdict is Verdict.RIGHT else best
        return best

    def differing(
        self, a: dict[str, Tensor], b: dict[str, Tensor], tolerance: float = 0.0
    ) -> list[str]:
        """The names whose gradients in `a` and `b` differ by more than rounding explains."""

        def differs(name: str) -> bool:
            unit = self.unit(name) * b[name].isfinite()
            gap = norm(((a[name] - b[name]) * unit).where(unit > 0, 0.0))
            size = norm(finite(b[name]) * unit)
            return not gap <= max(tolerance, self.tolerance) * size + 30 * self.eps * self.level

        return [name for name in a if differs(name)]


def _along(gradients: dict[str, Tensor], direction: Direction) -> tuple[float, float]:
    """The slope that gradients claim along a direction, and its size without cancellation."""
    terms = [finite(gradients[name]) * v for name, v in direction.items()]
    return sum(t.sum().item() for t in terms), sum(norm(t) ** 2 for t in terms) ** 0.5
