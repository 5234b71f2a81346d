"""Serves the app by itself, for `flowq ui` and the demo."""

import socket
from collections.abc import Callable, Sequence
from urllib.parse import urlencode

import uvicorn

from flowq.errors import InvalidInput
from flowq.ui.access import read_only
from flowq.ui.application import app
from flowq.ui.tokens import by_token


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # An open page always has a request waiting, which a graceful stop would wait for in turn.
        for connection in list(self.server_state.connections):
            connection.transport.close()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidInput(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --port or --host."
        ) from None


def link_to(listener: socket.socket, token: str | None) -> str:
    host, port = listener.getsockname()[:2]
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}/" + (f"?{urlencode({'token': token})}" if token else "")


def server_for(
    token: str, hosts: Sequence[str] = (), *, is_read_only: bool = False
) -> Callable[[list[socket.socket]], None]:
    """A function that serves on those sockets until the process is told to stop."""
    authorize = read_only(by_token(token)) if is_read_only else by_token(token)
    config = uvicorn.Config(
        app(authorize, hosts=hosts),
        # The first request has the token in its address.
        access_log=False,
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=3,
        ws="none",
    )
    return _Server(config).run
