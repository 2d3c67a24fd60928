"""Which steps are logged."""

_GROWTH = 4  # each gap is a quarter of the steps so far,
_LONGEST_GAP = 2000  # up to this


def next_logged(step: int, every: int | None = None, sparser: int = 1) -> int:
    """The logged step that follows `step`, both counted from the first, which is always logged.

    The default logs 14 of 20 steps, 34 of 2,000 and 87 of 100,000: under the 100 histograms per
    tag that TensorBoard keeps. `sparser` multiplies its gaps.
    """
    return step + (every or min(sparser * max(1, step // _GROWTH), _LONGEST_GAP))
