"""The errors that a command prints as one line, each with its exit status."""


class Failure(Exception):
    """Something was left undone."""

    exit_status = 1


class UsageError(Failure):
    """The call was wrong."""

    exit_status = 2


class PolicyError(UsageError):
    """The policy cannot be used; the message starts with the file and line."""
