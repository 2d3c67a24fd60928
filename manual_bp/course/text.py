"""Showing what a learner wrote."""

from manual_bp.terminal import console


def printable(text: object) -> str:
    """The text with its control characters spelt out, so that it cannot steer the terminal."""
    spelt = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))
    return spelt.encode(console.encoding, "backslashreplace").decode(console.encoding)
