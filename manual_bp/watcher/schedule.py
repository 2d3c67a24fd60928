"""Which steps are logged."""

_GAP_SHARE = 0.4  # of the steps so far
_LONGEST_GAP = 2000


def next_logged(step: int, every: int | None = None, sparser: int = 1) -> int:
    """The logged step that follows `step`, both counted from the first, which is always logged.

    The default logs 10 of 20 steps, 24 of 2,000 and 74 of 100,000: under the 100 histograms per
    tag that TensorBoard keeps. `sparser` multiplies its gaps.
    """
    return step + (every or min(sparser * max(1, int(_GAP_SHARE * step)), _LONGEST_GAP))
