"""Errors that a user can cure. Each message names the cause and the cure in a line or two."""


class LiteEmgError(Exception):
    """What the commands print without a traceback."""

    exit_status = 1


class InputError(LiteEmgError):
    """A file or an option that cannot be used."""

    exit_status = 2


class TargetError(LiteEmgError):
    """No toolchain, board or link."""

    exit_status = 3
