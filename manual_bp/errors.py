"""The error for mistakes that are the user's to mend."""


class BadInput(ValueError):
    """A bad call or file. Commands print its message as one line and exit with status 2."""
