"""Celery's logging, whose stand-in for `sys.stderr` can be handed to a child process."""

import sys
from typing import Any

from celery.app import log


class Logging(log.Logging):
    def redirect_stdouts_to_logger(self, *args: Any, **options: Any) -> Any:
        proxy = super().redirect_stdouts_to_logger(*args, **options)
        # A library that starts a program, such as an MCP server, gives it `sys.stderr`.
        if sys.__stderr__:
            proxy.fileno = sys.__stderr__.fileno
        return proxy
