"""Failures that a user can act on. Each message names the cause and the cure."""


class PillgateError(Exception):
    exit_status = 1


class CheckFailed(PillgateError):
    """The input was understood, but the result is not good enough to use."""


class BadInput(PillgateError):
    """A file, key or argument is wrong."""

    exit_status = 2
