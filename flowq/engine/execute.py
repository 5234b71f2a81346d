"""An executor step: one attempt of one handler at one message."""

import asyncio
import logging
import time

from flowq.engine import children, inputs
from flowq.engine.context import Context, SyncWorkflowContext, WorkflowContext
from flowq.engine.handler_call import HandlerCall
from flowq.engine.outbox import Outbox
from flowq.engine.problems import describe_error, log_failure
from flowq.engine.runtime import Runtime, changed, trace_of
from flowq.errors import InvalidInput, RunCancelled, WorkflowChanged
from flowq.graph.graph import Graph, WorkflowExecutor
from flowq.graph.handlers import Handler
from flowq.graph.nodes import Node
from flowq.graph.options import Limit
from flowq.store.keys import bucket
from flowq.store.records import Error, Ticket
from flowq.store.steps import LeaseLost
from flowq.telemetry import metrics
from flowq.telemetry.spans import ExecutorSpan
from flowq.values.types import describe_value
from flowq.views.events import recording

logger = logging.getLogger("flowq.engine")

# Handlers begin a moment after Redis lets them, so a rate's window is kept a little wide.
_RATE_MARGIN, _WIDEST_MARGIN_SECONDS = 0.05, 0.25
_NO_INPUTS = inputs.Inputs((), [], ())


async def execute(runtime: Runtime, ticket: Ticket) -> None:
    meters = metrics.current()
    if meters is None:
        await Attempt(runtime, ticket).run()
        return
    workflow, executor, began = ticket.meta.workflow, ticket.step.executor_id, time.monotonic()
    meters.step_started(workflow)
    attempt, outcome = Attempt(runtime, ticket), "stale"
    try:
        outcome = await attempt.run()
    finally:
        meters.step_ended(workflow, executor, outcome, time.monotonic() - began, ticket.queue_wait)
    if outcome == "retried":
        meters.retry(workflow, executor)
    if attempt.waits_for_limit:
        meters.limit_wait(workflow, executor)
    for _ in range(attempt.requests_made):
        meters.request(workflow, executor)


class Attempt:
    waits_for_limit = False
    requests_made = 0
    _node: Node | None = None
    _span: ExecutorSpan | None = None
    _inputs = _NO_INPUTS
    _call: HandlerCall | None = None

    def __init__(self, runtime: Runtime, ticket: Ticket) -> None:
        self.ticket = ticket
        self._runtime = runtime
        self._task = asyncio.current_task()
        self._trace = trace_of(ticket)
        self._began = time.time_ns() if self._trace else 0

    async def run(self) -> str:
        """Returns the outcome, for metrics."""
        problem = None
        try:
            return await self._attempt()
        except LeaseLost as error:
            problem = describe_error(error)
            logger.warning("%s Its work is discarded.", error)
            return "stale"
        except BaseException as raised:
            is_collected = asyncio.current_task(self._runtime.loop) is not self._task
            if self._runtime.is_closing or is_collected:
                problem = describe_error(raised)
                raise
            error_or_cause = self._call.explain(raised) if self._call else raised
            problem = describe_error(error_or_cause)
            self._begin_span()
            return await self._fail(error_or_cause, problem)
        finally:
            if self._span:
                self._span.end(problem)

    async def _attempt(self) -> str:
        runtime, ticket, step = self._runtime, self.ticket, self.ticket.step
        graph = runtime.graph_of(ticket.meta)
        node = self._node = graph.nodes.get(step.executor_id)
        if node is None:
            raise changed(f"Workflow {graph.name!r} has no executor {step.executor_id!r}.")
        if (step.role == "item") != (node.map is not None):
            raise changed(f"{node.id!r} has become a mapper, or is one no longer.")
        self._inputs = await inputs.load(runtime.store.steps, ticket)
        handler = node.handler_for(self._inputs.arguments, step.sources)
        if handler is None:
            raise self._no_handler(node)
        if not step.child_has_ended:
            if node.policy.limits and not await self._acquire(node.policy.limits):
                self.waits_for_limit = True
                return "waiting"
            if ticket.is_recorded:
                given = recording(self._inputs.payloads, as_list=step.role in ("join", "collector"))
                runtime.store.steps.emit(ticket, "executor_invoked", given, ticket.lease[1])
        self._begin_span()
        outbox = Outbox(graph, node, ticket, self._span)
        if isinstance(node.executor, WorkflowExecutor):
            return await self._run_child(node.executor.workflow, outbox)
        await self._handle(node, handler, outbox)
        self.requests_made = len(outbox.requests)
        return "completed"

    def _no_handler(self, node: Node) -> Exception:
        given = " and ".join(map(describe_value, self._inputs.arguments))
        if self.ticket.step.role in ("join", "collector") and len(node.handlers) > 1:
            return InvalidInput(
                f"{node.id!r} got {given}, and no one of its handlers takes every item. Add one "
                "that takes a list of their union."
            )
        return changed(f"{node.id!r} has no handler for {given}.")

    def _begin_span(self) -> None:
        if self._trace and not self._span:
            ticket = self.ticket
            self._span = self._trace.executor(
                ticket.step.executor_id,
                self._node,
                inputs=self._inputs.arguments,
                links=self._inputs.links or ticket.links,
                attempt=ticket.step.attempt,
                queue_wait=ticket.queue_wait,
                follows_loss=ticket.step.follows_loss,
                began=self._began,
            )

    async def _acquire(self, limits: tuple[Limit, ...]) -> bool:
        wanted = []
        for limit in limits:
            key = None if limit.key is None else str(limit.key(self._inputs.arguments[0]))
            count, seconds = limit.starts_per_window()
            seconds += min(seconds * _RATE_MARGIN, _WIDEST_MARGIN_SECONDS)
            wanted.append((bucket(limit.name, key), limit.concurrency or 0, count, seconds * 1000))
        return await self._runtime.store.steps.acquire(self.ticket, wanted)

    async def _run_child(self, child: Graph, outbox: Outbox) -> str:
        store, ticket = self._runtime.store, self.ticket
        outputs = await children.outputs(store, ticket) if ticket.step.child_has_ended else None
        if outputs is None:
            await children.start(store, ticket, child, self._inputs.arguments[0], self._span)
            return "waiting"
        for output in outputs:
            outbox.pass_on(output)
        await store.steps.commit(ticket, outbox.seal())
        return "completed"

    async def _handle(self, node: Node, handler: Handler, outbox: Outbox) -> None:
        runtime, ticket, arguments = self._runtime, self.ticket, self._inputs.arguments
        before = executor = None
        if node.attributes:
            if ticket.attributes is not None:
                [before] = await runtime.store.steps.payloads(ticket, [ticket.attributes])
            executor = node.attributes.restore(before)
        if handler.is_method:
            arguments = (executor, *arguments)
        context: Context | None = None
        if handler.wants_context:
            kind = WorkflowContext if handler.is_async else SyncWorkflowContext
            context = kind(runtime, ticket, node, outbox)
            arguments = (*arguments, context)

        self._call = HandlerCall(runtime, self, handler, node.policy.timeout)
        try:
            async with runtime.loop_scope():
                returned = await self._call.make(arguments)
        finally:
            state = context._close() if context else None

        if returned is not None:
            outbox.pass_on(returned)
        commit = outbox.seal()
        if node.attributes and executor:
            after = node.attributes.changes(executor, may_change=node.map is None)
            if after != before:
                commit["attributes"] = after or node.attributes.UNCHANGED
        if state:
            await state.commit(commit)
        elif not (
            runtime.delegate_commit and outbox.is_simple() and runtime.delegate_commit(commit)
        ):
            await runtime.store.steps.commit(ticket, commit)

    def retry_delay(self, error: BaseException) -> float | None:
        if self._node is None or isinstance(error, WorkflowChanged):
            return None
        return self._node.policy.retry.delay(error, self.ticket.step.failures)

    async def give_up(self, cause: Exception) -> None:
        await self._fail(cause, describe_error(cause))

    async def _fail(self, error: BaseException, problem: Error) -> str:
        steps, ticket = self._runtime.store.steps, self.ticket
        if self._span:
            self._span.stop()
        if self._call and error is self._call.interruption and isinstance(error, RunCancelled):
            return "cancelled" if await steps.fail(ticket, problem, blameless=True) else "stale"
        delay = self.retry_delay(error)
        if not await steps.fail(ticket, problem, retry_in=delay):
            return "stale"
        log_failure(ticket, error, problem, delay)
        return "failed" if delay is None else "retried"
