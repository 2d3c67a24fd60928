"""`check`: run the probes in order, and gather what they find."""

import io
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import redirect_stdout
from typing import Any

from manual_bp.checker.exam import Exam
from manual_bp.checker.gradcheck import compare_verdicts, run_gradcheck
from manual_bp.checker.isolation import isolated
from manual_bp.checker.probes import GATES, PROBES
from manual_bp.checker.probes.second_order import second_derivatives
from manual_bp.checker.report import KINDS, Finding, Report
from manual_bp.checker.slopes import COARSE_EPS
from manual_bp.checker.subject import Subject
from manual_bp.checker.wording import cause, dtype_name, listed, raised_at
from manual_bp.errors import BadInput


def check(
    target: Any,
    /,
    *args: Any,
    reference: Callable[..., Any] | None = None,
    order: int = 1,
    ignore: str | Collection[str] = (),
    seed: int = 0,
    kwargs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Report:
    """Check the backward of a Function, a Module or a callable, given one example call.

    Gradients are checked for the tensors that require grad, or for all floating-point tensors
    if none does. Your tensors and random state are left as they were.

    Args:
        target: What to check. `args` and other keywords are passed to it.
        reference: A native implementation to compare the forward and the backward with.
        order: 2 checks second derivatives too.
        ignore: Kinds of finding to leave out, such as "sign" for a gradient reversal.
        seed: The same seed gives the same report.
        kwargs: Keywords for the target whose names `check` uses itself.
    """
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    if unknown := ignored - KINDS.keys():
        raise BadInput(f"cannot ignore {min(unknown)!r}; the kinds are {', '.join(KINDS)}")
    if order not in (1, 2):
        raise BadInput(f"order must be 1 or 2, not {order!r}")
    if not isinstance(seed, int) or not 0 <= seed < 2**63:
        raise BadInput(f"seed must be a whole number from 0 to 2**63 - 1, not {seed!r}")
    with isolated():
        subject = Subject(target, args, {**(kwargs or {}), **keywords}, seed)
        try:
            if obstacle := _obstacle(subject):
                return Report(subject.name, [obstacle], [])
            exam = Exam(subject, reference)
            # A print in the user's code has been seen by now, and would repeat hundreds of times.
            with redirect_stdout(io.StringIO()):
                return _examine(exam, order, ignored)
        finally:
            subject.outside.restore()


def _obstacle(subject: Subject) -> Finding | None:
    """Why there is nothing to measure, if there is not."""
    try:
        outputs = subject.first_run(subject.example).outputs
    except Exception as error:
        return Finding("crash", None, f"On the example, the forward raises {cause(error)}")
    if not subject.wanted:
        return Finding("inconclusive", None, "No input is a floating-point tensor with entries.")
    if not any(y.isfinite().any() for y in outputs):
        return Finding("inconclusive", None, "No output is a finite floating-point number.")
    return None


def _examine(exam: Exam, order: int, ignored: set[str]) -> Report:
    found = sorted(_findings(exam, order), key=lambda finding: list(KINDS).index(finding.kind))
    findings = [finding for finding in found if finding.kind not in ignored]
    if not findings and not exam.verified | exam.faulty:
        findings = [Finding("inconclusive", None, "The ignored finding ended the check early.")]

    notes = list(exam.notes)
    if not findings and (right := exam.unfaulted):
        against = "the reference" if exam.reference else "measured slopes"
        what = listed(right) if len(right) <= 8 else f"{len(right)} tensors"
        notes.insert(0, f"Verified for {what} against {against} in {dtype_name(exam.precision)}.")
        if exam.eps > COARSE_EPS:
            notes.insert(1, "That is coarse: only errors of tens of percent are sure to show.")
    if skipped := sorted({finding.kind for finding in found} & ignored):
        notes.append(f"Found and ignored: {listed(skipped)}.")
    passes = run_gradcheck(exam)
    if passes is not None:
        notes.append(compare_verdicts(exam, passes, found))
    return Report(exam.subject.name, findings, notes, passes)


def _findings(exam: Exam, order: int) -> Iterator[Finding]:
    try:
        for gate in GATES:
            if findings := list(gate(exam)):
                yield from findings
                return
        for probe in PROBES:
            yield from probe(exam)
        if order == 2 and not exam.faulty:
            yield from second_derivatives(exam)
    except BadInput:
        raise
    except Exception as error:
        if not raised_at(error):
            raise
        yield Finding(
            "crash", None, f"The example ran once, but a later call raises {cause(error)}"
        )
    finally:
        if exam.reference:
            exam.reference.outside.restore()
