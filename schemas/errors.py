"""Failures that a user can act on."""


class JobmeterError(Exception):
    """The message names the cause and the fix, and is shown without a traceback."""
