"""The gradient against the truth: at the example, and at calls that the example does not cover."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import torch

from manual_bp.checker import variants
from manual_bp.checker.diagnoses import diagnose
from manual_bp.checker.evidence import Evidence
from manual_bp.checker.exam import Exam
from manual_bp.checker.probes.returns import backward_failure
from manual_bp.checker.report import Finding
from manual_bp.checker.trial import Trial, Verdict
from manual_bp.checker.variants import Variant
from manual_bp.checker.wording import dtype_name

LOOSE = 1e-3
"""The tolerance away from the example, where a guard such as x + 1e-8 may rightly show."""


def at_the_example(exam: Exam) -> Iterator[Finding]:
    wrong: dict[str, Trial] = {}
    for name in exam.subject.wanted:
        trial = exam.base
        verdict = trial.verdict([name], directions=3)
        if verdict is not Verdict.RIGHT:
            nearby = exam.generic.verdict([name], directions=3)
            if nearby is Verdict.RIGHT:
                exam.blurred.add(name)
            # Ties and zeros would mislead the diagnosis.
            if verdict is Verdict.UNKNOWN or _has_coincidences(exam):
                trial = exam.generic
            verdict = nearby
        if verdict is Verdict.RIGHT:
            exam.trust(name)
        elif verdict is Verdict.WRONG:
            wrong[name] = trial
    exam.faulty.update(wrong)
    for name, trial in wrong.items():
        yield diagnose(Evidence(trial, name))


def _has_coincidences(exam: Exam) -> bool:
    samples = [exam.point[name].reshape(-1)[:256] for name in exam.subject.wanted]
    return any((x == 0).any() or len(x.unique()) < len(x) for x in samples)


def other_upstreams(exam: Exam) -> Iterator[Finding]:
    """A backward is linear in the upstream gradient, however large or small that is."""
    if exam.precision == torch.float16 or exam.rounds_backward or exam.reference:
        return
    trial = exam.generic
    for factor in (2.0**10, 2.0**-20):
        scaled = {name: dx / factor for name, dx in trial.backward(factor * trial.upstream).items()}
        for name in trial.differing(scaled, trial.claimed, tolerance=0.05):
            if name not in exam.faulty:
                exam.faulty.add(name)
                message = (
                    f"The gradient for {name} is right for upstream gradients near 1, but does not "
                    f"follow when they are multiplied by {factor:.3g}. Look for a clip."
                )
                yield Finding("missing-upstream", name, message)


def zero_upstream(exam: Exam) -> Iterator[Finding]:
    """A ReLU or a mask further on sends back exact zeros, which random numbers never are."""
    trial = exam.generic
    gradients = trial.backward(torch.zeros_like(trial.upstream)) if exam.hand_written else {}
    for name, dx in gradients.items():
        if name in exam.unfaulted and (trial.claimed[name].isfinite() & ~dx.isfinite()).any():
            exam.faulty.add(name)
            message = (
                f"When the upstream gradient is zero, as behind a ReLU that is off, the gradient "
                f"for {name} should be zero too, but is not finite. Look for a division by the "
                "upstream gradient or by its size, or for its logarithm."
            )
            yield Finding("not-finite", name, message)


def at_other_values(exam: Exam) -> Iterator[Finding]:
    yield from _compare(exam, chain(variants.other_values(exam), variants.other_settings(exam)))


def at_other_sizes(exam: Exam) -> Iterator[Finding]:
    if exam.faulty:
        return
    for variant in variants.other_sizes(exam):
        error = exam.failure(variant.point) if exam.accepted(variant.point) else None
        # Resizing can make a matrix singular, which a backward may refuse.
        refused = isinstance(error, torch.linalg.LinAlgError | AssertionError | NotImplementedError)
        if error and not refused and (finding := backward_failure(exam.subject, variant.point)):
            preamble = f"The example works, but not the same call {variant.setting}. "
            yield replace(finding, message=preamble + finding.message)
            return
        yield from _compare(exam, [variant])
    yield from _compare(exam, variants.unequal_sizes(exam))


def at_repeated_indices(exam: Exam) -> Iterator[Finding]:
    yield from _compare(exam, variants.repeated_indices(exam))


def _compare(exam: Exam, calls: Iterable[Variant]) -> Iterator[Finding]:
    for variant in calls if exam.unfaulted else ():
        trial = exam.trial(variant.point, LOOSE)
        if trial is None or not exam.unfaulted:
            continue
        # One direction through all the inputs settles the usual case, that all is right.
        together = trial.verdict(exam.unfaulted)
        for name in exam.unfaulted:
            if together is not Verdict.WRONG and name in exam.verified:
                continue
            verdict = trial.verdict([name], directions=2)
            if verdict is Verdict.RIGHT:
                exam.verified.add(name)
            elif verdict is Verdict.WRONG and exam.confirm(trial, name):
                evidence = Evidence(trial, name, variant.setting)
                # Of two writes to one index either may win, so PyTorch itself credits both.
                if not (variants.repeats_more(variant.point, exam.point) and evidence.only_surplus):
                    exam.faulty.add(name)
                    yield diagnose(evidence)


def all_verified(exam: Exam) -> Iterator[Finding]:
    for name in exam.unfaulted:
        if name not in exam.verified:
            message = (
                f"No slope along {name} could be measured: at every step size the outputs, in "
                f"{dtype_name(exam.precision)}, are too noisy, jump or are not finite. Try an "
                "example further inside the domain, or pass a native implementation as reference=."
            )
            yield Finding("inconclusive", name, message)
