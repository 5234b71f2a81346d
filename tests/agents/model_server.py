"""A loopback server that speaks the chat completions protocol, streamed and not.

    with ModelServer(in_turn(Reply("Hello"))) as server:
        OpenAIChatClient("m", base_url=server.url)

As a process of its own it gives everyone the same reply, and prints its URL:

    python -m tests.agents.model_server --words 100 --pause 0.02
"""

import argparse
import asyncio
import contextlib
import json
import re
import threading
import time
from dataclasses import dataclass, field

CLOCK = "{clock}"
"""In a streamed text this becomes `time.time()` as its chunk is written, to measure delay by."""

HANG_UP = object()
"""In place of a reply: close the connection."""


@dataclass
class Reply:
    """A completion. Streamed, it is a role, the words, two pieces per call, the end and usage."""

    text: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    usage: tuple[int, int] | None = (11, 7)
    finish_reason: str | None = None
    pause: float = 0
    """Seconds before each word."""
    hold: threading.Event | None = None
    """A stream stops after its first word, and a plain reply before it, until this is set."""
    cut: str | None = None
    """End a stream after its words: "abruptly", "cleanly", or with an "error" event."""


@dataclass
class Raw:
    """Any other HTTP response. A body that is not bytes is sent as JSON."""

    status: int
    body: object = b""
    headers: dict[str, str] = field(default_factory=dict)


def refusal(status, message="No.", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw(status, {"error": {"message": message}}, named)


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def events(*chunks, done=True):
    """A stream of exactly these chunks."""
    body = b"".join(map(_event, chunks)) + (b"data: [DONE]\n\n" if done else b"")
    return Raw(200, body, {"content-type": "text/event-stream"})


def in_turn(*replies):
    """Give the replies in order, and the last one from then on."""
    waiting = list(replies)
    return lambda request: waiting.pop(0) if len(waiting) > 1 else waiting[0]


class ModelServer:
    """Answers each request with `respond(body)`, from a thread of its own."""

    def __init__(self, respond=None):
        self.respond = respond
        self.requests = []
        self.headers = []
        self.connections = 0
        self._handlers = set()

    def script(self, *replies):
        self.respond = in_turn(*replies)

    def __enter__(self):
        listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listening)])
        self._thread.start()
        listening.wait()
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    async def _serve(self, listening):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=4096)
        self.port = server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        listening.set()
        await self._stopping.wait()
        server.close()

    def _accept(self, reader, writer):
        self.connections += 1
        handler = asyncio.create_task(self._converse(reader, writer))
        self._handlers.add(handler)
        handler.add_done_callback(self._handlers.discard)

    async def _converse(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, EOFError):
            while True:
                lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
                headers = {k.lower(): v for k, _, v in (ln.partition(": ") for ln in lines[1:-1])}
                request = json.loads(await reader.readexactly(int(headers["content-length"])))
                self.headers.append(headers)
                self.requests.append(request)
                found = lines[0].startswith("POST /v1/chat/completions ")
                reply = self.respond(request) if found else refusal(404)
                if reply is HANG_UP:
                    return
                if isinstance(reply, Raw):
                    _write(writer, reply)
                elif request.get("stream"):
                    await _stream(writer, reply, request)
                else:
                    await _released(reply)
                    _write(writer, Raw(200, _completion(reply, request)))


def _write(writer, raw):
    body = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
    headers = {"content-type": "application/json", "content-length": len(body), **raw.headers}
    writer.write(_head(raw.status, headers) + body)


def _head(status, headers):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} -\r\n{lines}\r\n".encode()


def _event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


async def _released(reply):
    while reply.hold and not reply.hold.is_set():
        await asyncio.sleep(0.01)


def _envelope(request, **fields):
    return {"id": "chatcmpl-1", "created": 1, "model": f"{request['model']}-0613", **fields}


def _usage(reply):
    names = ["prompt_tokens", "completion_tokens", "total_tokens"]
    return reply.usage and dict(zip(names, [*reply.usage, sum(reply.usage)], strict=True))


def _finish_reason(reply):
    return reply.finish_reason or ("tool_calls" if reply.calls else "stop")


def _call(index, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"index": index, "id": f"call_{index}", "type": "function", "function": function}


def _completion(reply, request):
    calls = [_call(index, *call) for index, call in enumerate(reply.calls)]
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
    return _envelope(request, object="chat.completion", choices=[choice], usage=_usage(reply))


async def _stream(writer, reply, request):
    def send(data):
        if writer.is_closing():
            raise ConnectionResetError
        writer.write(b"%x\r\n%s\r\n" % (len(data), data))

    def delta(finish_reason=None, **content):
        choices = chunk(finish_reason, **content)
        send(_event(_envelope(request, object="chat.completion.chunk", **choices)))

    writer.write(_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"}))
    delta(role="assistant")
    for word in re.findall(r"\S+\s*", reply.text):
        await asyncio.sleep(reply.pause)
        delta(content=word.replace(CLOCK, repr(time.time())))
        await _released(reply)
    if reply.cut == "abruptly":
        raise ConnectionResetError
    if reply.cut == "error":
        send(_event({"error": {"message": "The model fell over."}}))
    if not reply.cut:
        for index, (name, arguments) in enumerate(reply.calls):
            delta(tool_calls=[_call(index, name, arguments[:3])])
        for index, (_, arguments) in enumerate(reply.calls):
            delta(tool_calls=[{"index": index, "function": {"arguments": arguments[3:]}}])
        delta(_finish_reason(reply))
        if reply.usage and request.get("stream_options", {}).get("include_usage"):
            send(_event(_envelope(request, choices=[], usage=_usage(reply))))
        send(b"data: [DONE]\n\n")
    send(b"")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Stream words that are the time of their writing.")
    parser.add_argument("--words", type=int, default=100)
    parser.add_argument("--pause", type=float, default=0.02, help="seconds before each word")
    options = parser.parse_args()
    same = Reply(f"{CLOCK} " * options.words, pause=options.pause)
    with ModelServer(in_turn(same)) as server, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        threading.Event().wait()
