"""The forward against a native implementation. Each Trial compares the backward by itself."""

from collections.abc import Iterator
from itertools import chain

import torch

from manual_bp.checker.exam import Exam
from manual_bp.checker.report import Finding
from manual_bp.checker.slopes import finite, rms
from manual_bp.checker.subject import Run, Subject, cast
from manual_bp.checker.variants import Variant, other_values
from manual_bp.checker.wording import cause, entry
from manual_bp.errors import BadInput


def matches_reference(exam: Exam) -> Iterator[Finding]:
    reference = exam.reference
    if reference is None:
        return
    exam.reference_dtype = _dtype_for(exam, reference)
    precision = exam.precision_of(reference, cast(exam.point, exam.reference_dtype))
    exam.eps = max(exam.eps, torch.finfo(precision).eps)
    for variant in chain([Variant(exam.point, "on the example")], other_values(exam)):
        if difference := _difference(exam, variant):
            if exam.is_random:
                exam.reference = None
                exam.notes.append("The reference draws other random numbers, so it was not used.")
            else:
                yield Finding("forward", None, f"They differ {variant.setting}: {difference}.")
            return


def _dtype_for(exam: Exam, reference: Subject) -> torch.dtype:
    for dtype in (exam.dtype, torch.float32, exam.given_dtype):
        try:
            reference.first_run(cast(exam.point, dtype))
        except Exception as error:
            failure = cause(error)
        else:
            return dtype
    raise BadInput(f"on the example, the reference raises {failure}")


def _difference(exam: Exam, variant: Variant) -> str | None:
    ours, theirs = exam.subject.run(variant.point), exam.run_reference(variant.point)
    on_example = variant.point is exam.point
    if theirs is None:
        return None
    if _shapes(ours) != _shapes(theirs):
        return f"the outputs have shapes {_shapes(ours)}, and the reference's {_shapes(theirs)}"
    tolerance = max(1e-6, min(100 * exam.eps, 4 * exam.eps**0.75))
    for i, (y, expected) in enumerate(zip(ours.outputs, theirs.outputs, strict=True)):
        y, expected = y.detach().double(), expected.detach().to(y.device, torch.float64)
        # Outputs that cancel to nearly nothing are as uncertain as the inputs that made them.
        inputs = 0.0 if on_example and rms(expected) > 1e-12 else _largest_input(ours)
        floor = tolerance * rms(expected) + 100 * exam.eps * inputs
        close = torch.isclose(y, expected, tolerance, floor, equal_nan=True)
        wrong = ~close if on_example else ~close & expected.isfinite()
        if wrong.any():
            worst = int((wrong * (1e-300 + finite(y - expected).abs())).argmax())
            name = entry(f"output{i}" if len(ours.outputs) > 1 else "output", worst, y.shape)
            return f"{name} is {y.flatten()[worst]:.8g}, should be {expected.flatten()[worst]:.8g}"
    return None


def _shapes(run: Run) -> list[list[int]]:
    return [list(y.shape) for y in run.outputs]


def _largest_input(run: Run) -> float:
    return max(1.0, *(rms(x.detach()) for x in run.leaves.values()))
