"""What the probes share while one subject is checked."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from manual_bp.checker.domain import Domain, find_domain, is_symmetric
from manual_bp.checker.draws import Draws, magnitudes
from manual_bp.checker.isolation import identical
from manual_bp.checker.slopes import finite, rms, rounded_to
from manual_bp.checker.subject import Point, Run, Subject, cast, shifted
from manual_bp.checker.tracing import Recording, is_dense
from manual_bp.checker.trial import Trial, Verdict

TOLERANCE = 5e-5
"""Passes a constant typed to five digits; fails the tanh form of GELU for the exact one."""


class Exam:
    """The example in the best precision that works, and what is known about it so far."""

    def __init__(self, subject: Subject, reference: Callable[..., Any] | None = None) -> None:
        self.subject = subject
        self.reference = None if reference is None else subject.standing_in(reference)
        self.draws = Draws(subject.seed)
        self.notes: list[str] = []
        self.verified: set[str] = set()
        self.faulty: set[str] = set()
        self.blurred: set[str] = set()
        """Names whose slope could not be measured at the example itself."""
        self.writes_upstream = False
        self.rounds_backward = False
        self.tolerance = TOLERANCE
        self.domain = Domain()
        self._negligible: dict[str, float] = {}

        self.given_dtype: torch.dtype = subject.example[subject.wanted[0]].dtype
        self.point = self._best_point()
        self.dtype: torch.dtype = self.point[subject.wanted[0]].dtype
        self.reference_dtype = self.dtype
        self.precision = self.precision_of(subject, self.point)
        """The dtype whose rounding the outputs show, which may be coarser than their own."""
        self.eps: float = torch.finfo(self.precision).eps

    def _best_point(self) -> Point:
        example = self.subject.example
        tidy = {name: v.contiguous() if is_dense(v) else v for name, v in example.items()}
        for point in (cast(tidy, torch.float64), cast(tidy, torch.float32), tidy):
            if self.failure(point) is None:
                return point
        return example

    def failure(self, point: Point) -> Exception | None:
        """What a forward and a backward at this point raise, if anything."""
        try:
            run = self.subject.run(point)
            run.backward(torch.ones_like(run.values()))
        except Exception as error:
            return error
        return None

    def precision_of(self, subject: Subject, point: Point) -> torch.dtype:
        recording = Recording()
        run = subject.run(point, handler=recording)
        ends = {tensor.dtype for tensor in (*run.outputs, *run.leaves.values())}
        declared = max(ends, key=lambda dtype: torch.finfo(dtype).eps)
        # A kernel that we cannot see into may work in float32; a GPU's TF32 rounds as float16.
        may_use_tf32 = run.outputs[0].is_cuda and declared == torch.float32
        hidden = torch.float16 if may_use_tf32 else torch.float32
        suspects = coarser(recording.float_dtypes() | {hidden}, declared)
        steps = {name: self.inward(point[name]) for name in subject.wanted}

        def sample(t: float) -> list[Tensor] | None:
            run = subject.attempt(shifted(point, steps, t))
            return run.outputs if run else None

        return rounded_to(sample, suspects) or declared

    def inward(self, x: Tensor) -> Tensor:
        """A random direction toward zero, or up from it: the least likely to leave a domain."""
        toward_zero = torch.where(x == 0, magnitudes(x), -finite(x))
        return toward_zero * (0.5 + self.draws.uniform(x))

    @cached_property
    def base(self) -> Trial:
        """The trial at the example."""
        trial = Trial(self, self.point, self.subject.run(self.point))
        self.domain = find_domain(self.subject, self.point, trial.claimed, self.draws)
        for name, gradient in trial.claimed.items():
            convention = is_symmetric(self.point[name]) and is_symmetric(gradient)
            if convention and trial.verdict([name]) is Verdict.WRONG:
                self.domain.symmetric.add(name)
        return trial

    @cached_property
    def generic(self) -> Trial:
        """A trial next to the example, where there are no ties and no kinks."""
        return self.near(self.base) or self.base

    @cached_property
    def hand_written(self) -> bool:
        return any(True for _ in self.subject.run(self.point).custom_nodes())

    @cached_property
    def is_random(self) -> bool:
        outputs = self.subject.run(self.point).values()
        others = (self.subject.run(self.point, seed=self.subject.seed + k) for k in (1, 2, 3))
        return any(not identical(run.values(), outputs) for run in others)

    @property
    def unfaulted(self) -> list[str]:
        return [name for name in self.subject.wanted if name not in self.faulty]

    def trust(self, name: str) -> None:
        """Record that a gradient is right at the example, which sets its scale elsewhere."""
        self.verified.add(name)
        self._negligible[name] = max(1e-8, 30 * self.eps) * rms(self.base.claimed[name])

    def negligible(self, name: str) -> float:
        """A gradient so far below the example's that saturation alone may have spoilt it."""
        return self._negligible.get(name, 0.0)

    def accepted(self, point: Point) -> Run | None:
        """The forward at a point of our own making, unless it raises or is newly not finite."""
        # A failed assertion in a CUDA kernel cannot be recovered from, so rehearse on the CPU.
        on_gpu = self.base.outputs.is_cuda
        if on_gpu and self.runs_on_cpu and not self.subject.attempt(_on_cpu(point)):
            return None
        run = self.subject.attempt(point)
        if run is None or not run.outputs:
            return None
        values = run.values()
        if self.base.defined.all():
            return run if len(values) and values.isfinite().all() else None
        return run if values.isfinite().any() else None

    def trial(self, point: Point, tolerance: float = 0.0) -> Trial | None:
        """A trial, unless the forward or the backward refuses the point."""
        if run := self.accepted(point):
            with suppress(Exception):
                return Trial(self, point, run, tolerance)
        return None

    def near(self, trial: Trial, names: Sequence[str] | None = None) -> Trial | None:
        """A trial a hair away. A fault survives the move; a tie or a kink does not."""
        point, step = trial.point, max(1e-3, min(trial.eps**0.25, 0.1))
        names = self.subject.wanted if names is None else names
        moved = shifted(point, {name: self.inward(point[name]) for name in names}, step)
        moved |= {name: self.domain.into(name, moved[name]) for name in names}
        found = self.trial(moved, trial.tolerance)
        if found is None and len(names) > 1:
            return next(filter(None, (self.near(trial, [name]) for name in names)), None)
        return found

    def confirm(self, trial: Trial, name: str) -> bool:
        """Whether the gradient is wrong next to this trial too."""
        near = self.near(trial)
        return near is not None and near.verdict([name], directions=3) is Verdict.WRONG

    def run_reference(self, point: Point) -> Run | None:
        return self.reference.attempt(cast(point, self.reference_dtype)) if self.reference else None

    def reference_gradients(self, point: Point, upstream: Tensor) -> dict[str, Tensor] | None:
        if run := self.run_reference(point):
            with suppress(Exception):
                return run.backward(upstream)
        return None

    @cached_property
    def runs_on_cpu(self) -> bool:
        return self.subject.attempt(_on_cpu(self.point)) is not None


def coarser(dtypes: set[torch.dtype], than: torch.dtype) -> list[torch.dtype]:
    return [dtype for dtype in dtypes if torch.finfo(dtype).eps > torch.finfo(than).eps]


def _on_cpu(point: Point) -> Point:
    return {name: value.cpu() if is_dense(value) else value for name, value in point.items()}
