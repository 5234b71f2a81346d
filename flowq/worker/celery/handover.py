"""Passes leased messages to Celery's consumer, on its thread, and its acks back."""

import base64
import logging
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from celery.exceptions import WorkerLostError
from kombu.message import Message

from flowq.store.fleet import Outcome

logger = logging.getLogger("flowq.worker")


class CallQueue:
    """Calls that one thread leaves for another, which is woken once however many there are."""

    def __init__(self, wake: Callable[[Callable[[], None]], object]) -> None:
        self._wake = wake
        self._calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._is_woken = False

    def add(self, function: Callable[..., object], *arguments: Any) -> None:
        self._calls.put(partial(function, *arguments))
        if not self._is_woken:
            self._is_woken = True
            self._wake(self.run)

    def run(self) -> None:
        self._is_woken = False
        while not self._calls.empty():
            try:
                self._calls.get()()
            except Exception:
                logger.exception("Could not finish with a task.")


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
        self.calls = CallQueue(consumer.hub.call_soon)
        """To be run on Celery's thread."""
        self._receipts: dict[bytes, Receipt] = {}
        self.is_closed = False

    def outstanding(self) -> int:
        return len(self._receipts)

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
            self._release(token, outcome, partial(self.calls.add, _give_up, request))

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
