"""The probes. Each takes the Exam and yields what it finds."""

from collections.abc import Callable, Iterator

from manual_bp.checker.exam import Exam
from manual_bp.checker.probes import consistency, effects, extremes, gradients, precision, returns
from manual_bp.checker.probes.reference import matches_reference
from manual_bp.checker.report import Finding

Probe = Callable[[Exam], Iterator[Finding]]

# After a finding by one of these, nothing further can be measured.
GATES: list[Probe] = [
    returns.count_and_shapes,
    effects.repeatable,
    matches_reference,
    effects.fresh_randomness,
]

PROBES: list[Probe] = [
    effects.forward_writes,
    effects.backward_writes,
    effects.kept_on_ctx,
    precision.other_dtypes,
    precision.backward_rounding,
    gradients.at_the_example,
    gradients.other_upstreams,
    gradients.zero_upstream,
    gradients.at_other_values,
    gradients.at_repeated_indices,
    gradients.at_other_sizes,
    extremes.at_ties,
    extremes.at_one_zero,
    extremes.stays_finite,
    precision.as_given,
    consistency.two_forwards,
    consistency.grad_subsets,
    consistency.unused_outputs,
    consistency.input_layouts,
    consistency.upstream_layouts,
    gradients.all_verified,
]
