"""Passes leased messages to Celery's consumer, on its thread, and its acks back."""

import base64
import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.exceptions import WorkerLostError
from kombu.message import Message

from flowq.store.fleet import Outcome

logger = logging.getLogger("flowq.worker")


class Receipt:
    """Stands in for a message's channel, which is where kombu sends its ack."""

    no_ack_consumers = ()
    request: Any = None
    has_crashed = False

    def __init__(self, settle: Callable[[Outcome], None]) -> None:
        self.settle = settle

    def basic_ack(self, delivery_tag: str, multiple: bool = False) -> None:
        self.settle("done")

    def basic_reject(self, delivery_tag: str, requeue: bool = False) -> None:
        self.settle("crashed" if self.has_crashed else "returned" if requeue else "unreadable")


class Handover:
    def __init__(
        self, consumer: Any, release: Callable[[bytes, Outcome, Callable[[], None]], object]
    ) -> None:
        self._consumer = consumer
        self._release = release
        self._calls: deque[Callable[[], object]] = deque()
        self._receipts: dict[bytes, Receipt] = {}
        self.is_closed = False

    def call(self, function: Callable[..., object], *arguments: Any) -> None:
        """From any thread: call this on Celery's, after those before it."""
        self._calls.append(partial(function, *arguments))
        if len(self._calls) == 1:
            self._consumer.hub.call_soon(self.catch_up)

    def catch_up(self) -> None:
        while self._calls:
            try:
                self._calls[0]()
            except Exception:
                logger.exception("Celery could not finish with a task.")
            finally:
                self._calls.popleft()

    def deliver(self, token: bytes, envelope: dict[str, Any], extra: dict[str, Any]) -> None:
        receipt = self._receipts[token] = Receipt(partial(self._settle, token))
        if self.is_closed:
            receipt.settle("returned")
            return
        consumer = self._consumer
        try:
            message = _read(envelope, extra, receipt, consumer.task_consumer.accept)
            name = message.headers.get("task")
            if name not in consumer.strategies and name in consumer.app.tasks:
                consumer.update_strategies()
            consumer.task_consumer.on_message(message)
        except Exception as error:
            logger.error("Cannot read a message: %s.", type(error).__name__)
            receipt.settle("unreadable")

    def _settle(self, token: bytes, outcome: Outcome) -> None:
        if receipt := self._receipts.pop(token, None):
            request, receipt.request = receipt.request, None
            self._release(token, outcome, partial(self.call, _give_up, request))

    def give_back(self, has_begun: Callable[[Any], bool]) -> None:
        """Return what Celery is about to forget, since it expects its broker to redeliver."""
        for receipt in list(self._receipts.values()):
            if receipt.request and not has_begun(receipt.request):
                receipt.settle("returned")


def _give_up(request: Any) -> None:
    """Fail the result of a task that was set aside, so that neither caller nor chord waits."""
    error = WorkerLostError(f"The task {request.name} kept ending the process that ran it.")
    request.task.backend.mark_as_failure(
        request.id, error, request=request._context, store_result=request.store_errors
    )


def _read(
    envelope: dict[str, Any], extra: dict[str, Any], receipt: Receipt, accept: Any
) -> Message:
    properties, body = envelope["properties"], envelope["body"]
    message = Message(
        base64.b64decode(body) if properties.get("body_encoding") == "base64" else body,
        delivery_tag=properties["delivery_tag"],
        content_type=envelope["content-type"],
        content_encoding=envelope["content-encoding"],
        delivery_info=properties.get("delivery_info"),
        properties=properties,
        headers=envelope["headers"] | extra,
        accept=accept,
        postencode="utf-8",
        channel=receipt,
    )
    message.decode()  # Celery would ack a body that it cannot decode, and so drop it
    return message
