"""What the command's exit codes mean."""

from enum import IntEnum

from flowq import errors


class Exit(IntEnum):
    OK = 0
    BAD_NEWS = 1
    """The run failed or was cancelled, the fleet is unhealthy, or a deploy would strand runs."""
    INVALID = 2
    NOT_FOUND = 3
    CONFLICT = 4
    UNAVAILABLE = 5
    STILL_WAITING = 6
    INTERRUPTED = 130
    PIPE_CLOSED = 141


_OF_ERRORS = {
    errors.InvalidInput: Exit.INVALID,
    errors.NotFound: Exit.NOT_FOUND,
    errors.Conflict: Exit.CONFLICT,
    errors.Unavailable: Exit.UNAVAILABLE,
    errors.ResultTimeout: Exit.STILL_WAITING,
}


def exit_for(error: errors.FlowqError) -> Exit:
    matching = (code for kind, code in _OF_ERRORS.items() if isinstance(error, kind))
    return next(matching, Exit.BAD_NEWS)
