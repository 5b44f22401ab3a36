"""The way out of a shortcut, from any depth."""


class Declined(Exception):
    """This call must be traced. The message says why, and names the culprit."""
