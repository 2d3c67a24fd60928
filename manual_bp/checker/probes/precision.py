"""Whether the backward keeps up with the dtypes that the forward honours."""

from collections.abc import Iterator

import torch
from torch import Tensor

from manual_bp.checker.exam import Exam, coarser
from manual_bp.checker.report import Finding
from manual_bp.checker.slopes import finite, norm, rms, rounded_to
from manual_bp.checker.subject import cast, shifted
from manual_bp.checker.tracing import Recording, tensors_in
from manual_bp.checker.trial import Verdict
from manual_bp.checker.wording import cause, dtype_name, look_at


def other_dtypes(exam: Exam) -> Iterator[Finding]:
    for dtype in dict.fromkeys([torch.float64, torch.float32, exam.given_dtype]):
        given = dtype == exam.given_dtype
        point = exam.subject.example if given else cast(exam.point, dtype)
        error = exam.failure(point)
        if error is None or not exam.subject.attempt(point):
            continue
        if given or exam.precision_of(exam.subject, point) == dtype:
            message = (
                f"The forward works in {dtype_name(dtype)}, but the backward only in "
                f"{dtype_name(exam.dtype)}. Give new tensors the dtype of the upstream gradient. "
                f"It raises {cause(error)}"
            )
            yield Finding("dtype", None, message)
            return


def backward_rounding(exam: Exam) -> Iterator[Finding]:
    """Look for rounding noise in the gradients, from a dtype that the outputs show no trace of."""
    trial, recording = exam.generic, Recording()
    exam.subject.run(trial.point, handler=recording).backward(trial.upstream, recording)
    suspects = coarser(recording.float_dtypes(), exam.precision)
    if not suspects or not exam.hand_written:
        return
    steps = {name: exam.inward(trial.point[name]) for name in exam.subject.wanted}
    growth = exam.inward(trial.upstream)

    def sample(t: float) -> list[Tensor] | None:
        run = exam.subject.attempt(shifted(trial.point, steps, t))
        return list(run.backward(trial.upstream + t * growth).values()) if run else None

    # A gradient that is truly zero is all noise, so weigh it against the outputs.
    floors = [rms(trial.outputs) / (rms(trial.unit(name)) or 1.0) for name in steps]
    if dtype := rounded_to(sample, suspects, [floor / 100 for floor in floors]):
        exam.rounds_backward = True
        exam.tolerance = max(exam.tolerance, 10 * torch.finfo(dtype).eps)
        line = recording.first_line(lambda s: any(t.dtype == dtype for t in tensors_in(s.result)))
        message = (
            f"The outputs are as precise as {dtype_name(exam.precision)} allows, but the gradient "
            f"shows the rounding of {dtype_name(dtype)}. Keep the dtype of the inputs throughout."
        )
        yield Finding("dtype", None, message + look_at(line))


def as_given(exam: Exam) -> Iterator[Finding]:
    """Raising the precision may have led around the code that the example's own dtype takes."""
    if exam.dtype == exam.given_dtype:
        return
    dtypes = {name: exam.subject.example[name].dtype for name in exam.subject.wanted}
    point = exam.subject.example | {n: exam.generic.point[n].to(d) for n, d in dtypes.items()}
    if not (trial := exam.trial(point, tolerance=0.05)):
        return
    precise = exam.subject.run(cast(point, exam.dtype)).backward(trial.upstream)
    for name in exam.unfaulted:
        gap, size = norm(finite(trial.claimed[name] - precise[name])), norm(finite(precise[name]))
        if (
            gap > 0.1 * size
            and trial.verdict([name]) is Verdict.WRONG
            and exam.confirm(trial, name)
        ):
            message = (
                f"The gradient for {name} is right in {dtype_name(exam.dtype)}, but wrong in the "
                f"example's own {dtype_name(exam.given_dtype)}, by "
                f"{gap / max(size, gap):.0%}."
            )
            yield Finding("dtype", name, message)
