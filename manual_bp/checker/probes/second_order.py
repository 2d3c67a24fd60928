"""Second derivatives: the backward is itself a function, and can be checked like any other."""

from collections.abc import Iterator

import torch
from torch import Tensor

from manual_bp.checker.evidence import Evidence
from manual_bp.checker.exam import Exam
from manual_bp.checker.report import Finding
from manual_bp.checker.subject import Subject, copied
from manual_bp.checker.trial import Verdict
from manual_bp.checker.wording import cause


def second_derivatives(exam: Exam) -> Iterator[Finding]:
    subject, trial = exam.subject, exam.generic
    upstream = subject.run(trial.point).split(trial.upstream)
    upstreams = {f"upstream{i or ''}": dy for i, dy in enumerate(upstream)}
    inputs = {name: trial.point[name] for name in subject.wanted}
    constants = {name: value for name, value in trial.point.items() if name not in inputs}

    def gradients(**tensors: Tensor) -> tuple[Tensor, ...]:
        xs = [tensors[name] for name in inputs]
        outputs = subject.call(copied(constants | dict(zip(inputs, xs, strict=True))))
        dys = [tensors[name] for name in upstreams]
        found = torch.autograd.grad(outputs, xs, dys, create_graph=True, materialize_grads=True)
        return tuple(dx.to_dense() for dx in found)

    derived = Subject(gradients, (), inputs | upstreams, subject.seed)
    try:
        second = Exam(derived)
        second.tolerance = 1e-3
        first_trial = second.base
    except Exception as error:
        yield Finding("second-order", None, f"Differentiating the backward raises {cause(error)}")
        return
    second.domain.symmetric |= exam.domain.symmetric
    for name in derived.wanted:
        verdict = first_trial.verdict([name], directions=3)
        if verdict is Verdict.WRONG and second.confirm(first_trial, name):
            message = (
                f"The gradients are right, but their own gradient with respect to {name} is not. "
                "Backward must compute with the saved inputs and outputs in differentiable "
                "operations: an intermediate saved by forward, .detach() and once_differentiable "
                f"all cut the graph.\n{Evidence(first_trial, name).worst_entry()}"
            )
            yield Finding("second-order", name, message)
            return
        if verdict is Verdict.UNKNOWN and second.generic.verdict([name]) is Verdict.UNKNOWN:
            yield Finding("inconclusive", name, "Its second derivatives could not be measured.")
