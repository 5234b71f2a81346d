"""An exception as text that can be stored, whatever the exception does."""

import logging
import traceback
from pathlib import Path

from flowq.errors import RunFailed
from flowq.store.records import Error, Ticket
from flowq.telemetry.origin import Origin

logger = logging.getLogger("flowq.engine")

_LONGEST_MESSAGE = 8 * 1024
_LONGEST_TRACEBACK = 32 * 1024
_OURS = (str(Path(__file__).parent), str(Path(__file__).parent.with_name("threads.py")))


def describe_error(error: BaseException) -> Error:
    is_verdict = isinstance(error, RunFailed) and error.run_id is None
    kind = error.error_type if isinstance(error, RunFailed) and is_verdict else type(error).__name__
    try:
        message = str(error)
    except BaseException:
        message = f"(this {kind} cannot be printed)"
    if isinstance(error, SystemExit):
        message = f"The handler called sys.exit({message}). Return, or raise an Exception."
    return Error(kind, _shorten(message, _LONGEST_MESSAGE), _traceback(error))


def _traceback(error: BaseException) -> str:
    """From the handler's frame down: the engine's own frames above it say nothing."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OURS):
        frames = frames.tb_next
    if frames is None and isinstance(error, RunFailed):
        return error.traceback
    try:
        text = "".join(traceback.format_exception(type(error), error, frames))
    except BaseException:
        text = "".join(traceback.format_tb(frames))
    return _shorten(text, _LONGEST_TRACEBACK)


def _shorten(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def log_failure(ticket: Ticket, error: BaseException, problem: Error, delay: float | None) -> None:
    """The exception's text goes only in `exc_info`, which log export leaves out unless allowed."""
    step = ticket.step
    logger.log(
        logging.ERROR if delay is None else logging.WARNING,
        "%s %r failed with %s in run %r%s.",
        "Routing from" if step.group_id else "Executor",
        step.executor_id,
        problem.type,
        ticket.meta.run_id,
        "" if delay is None else f", and tries again in {delay:.3g} s",
        exc_info=error if delay is None else None,
        extra={"flowq_sensitive": Origin(*ticket.meta.trace).options.enable_sensitive_data},
    )
