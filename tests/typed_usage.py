"""A user's program that names the whole public API, for mypy to read. It is never run.

Each `type: ignore` marks a mistake that mypy must catch, since strict mode reports an unused one.
"""

from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from io import StringIO
from typing import Never, assert_type

import flowq


@dataclass
class Order:
    tenant: str
    amount: int


flowq.register_type(Fraction, encode=str, decode=Fraction)


@flowq.executor
async def split(order: Order, ctx: flowq.WorkflowContext[list[int], str]) -> None:
    await ctx.send_message([order.amount], target_id="double", delay=1.5)
    await ctx.yield_output(ctx.run_id + ctx.idempotency_key + ctx.get_source_executor_id())
    await ctx.add_event(flowq.WorkflowEvent("progress", ctx.attempt))
    ctx.set_state("seen", ctx.get_state("seen", 0) + len(ctx.source_executor_ids))
    ctx.update_state("total", lambda total: total + order.amount, default=0)
    await ctx.send_message("text")  # type: ignore[arg-type]
    await ctx.yield_output(1)  # type: ignore[arg-type]
    ctx.send_message([1])  # type: ignore[unused-coroutine]


@flowq.executor(
    id="double",
    queue="gpu",
    timeout=5,
    retry=flowq.Retry(3, backoff=0.5, on=(OSError, flowq.StepTimeout)),
    limit=[flowq.Limit("api", concurrency=2, rate="5/s", key=lambda order: order.tenant)],
)
def double(n: int, ctx: flowq.SyncWorkflowContext[int]) -> None:
    ctx.send_message(2 * n)
    ctx.send_message(None)  # type: ignore[arg-type]
    raise flowq.RetryAfter(3)


class Approve(flowq.Executor):
    def __init__(self) -> None:
        super().__init__("approve", timeout=5)
        self.buffer = flowq.resource(StringIO)

    @flowq.handler
    async def ask(self, amounts: list[int | flowq.Failed], ctx: flowq.WorkflowContext) -> None:
        assert_type(self.buffer.getvalue(), str)
        assert_type(await ctx.request_info(amounts, bool, timeout=60, default=False), str)
        assert_type(await ctx.once("rate", fetch_rate), float)
        self.bufer.getvalue()  # type: ignore[attr-defined]

    @flowq.response_handler
    async def decide(
        self, amounts: list[int], approved: bool, ctx: flowq.WorkflowContext[Never, bool]
    ) -> None:
        await ctx.yield_output(approved)
        await ctx.send_message(approved)  # type: ignore[arg-type]


async def fetch_rate() -> float:
    return 1.0


async def is_large(amount: int) -> bool:
    return amount > 100


def alert(failed: flowq.Failed) -> None:
    print(failed.executor_id, failed.error_type, failed.message, failed.input)


def build(child: flowq.Workflow) -> flowq.Workflow:
    approve, nested = Approve(), flowq.WorkflowExecutor(child, "nested", retry=flowq.Retry(2))
    on_failure = flowq.FunctionExecutor(alert, "alert", input=flowq.Failed)
    flowq.FunctionExecutor(alert, retries=3)  # type: ignore[call-arg]
    return (
        flowq.WorkflowBuilder(start_executor=split, output_from=[approve], on_failure=on_failure)
        .add_edge(split, double, condition=is_large)
        .add_chain([split, approve, nested])
        .add_fan_out_edges(split, [approve, nested])
        .add_fan_in_edges([double, nested], approve, wait="reachable")
        .add_fan_in_edges([double], approve, wait="any")  # type: ignore[arg-type]
        .add_switch_case_edge_group(
            split, [flowq.Case(lambda n: n > 1, double), flowq.Default(nested)]
        )
        .add_multi_selection_edge_group(split, [double, nested], lambda _, ids: ids[:1])
        .add_map_edges(split, double, approve, concurrency=10, on_error="collect")
        .with_telemetry(flowq.TelemetryOptions(enable_sensitive_data=True))
        .build()
    )


def blocking(workflow: flowq.Workflow) -> None:
    run = workflow.submit(Order("a", 1), run_id="a", keep_open=True, idle_timeout=60, record=True)
    assert_type(run, flowq.Run)
    assert_type(run.result(timeout=5), flowq.WorkflowRunResult)
    assert_type(run.result().get_final_state(), flowq.WorkflowRunState)
    assert_type(run.explain(), flowq.Explanation)
    assert_type(run.send(Order("a", 2), id="second"), flowq.Turn)
    assert_type(next(run.events(after=3)), flowq.WorkflowEvent)
    assert_type(flowq.runs(workflow, "failed", limit=1)[0].submitted, datetime)
    for request in run.pending_requests():
        run.respond(request.request_id, True)
    for step in (run.cancel, run.resume, run.close, run.delete):
        step()
    workflow.submit(Order("a", 1), runid="a")  # type: ignore[call-arg]


async def awaiting(workflow: flowq.Workflow) -> None:
    run = await workflow.start(Order("a", 1), delay=5)
    assert_type(run, flowq.AsyncRun)
    assert_type(await run.status(), flowq.WorkflowRunState)
    assert_type(await run.send(Order("a", 2)), flowq.AsyncTurn)
    assert_type(await workflow.run(Order("a", 1)), flowq.WorkflowRunResult)
    async for event in workflow.run(Order("a", 1), stream=True):
        if event.type == "request_info":
            await flowq.AsyncRun(event.run_id).respond(event.request_id, True)
    try:
        await run.result()
    except (flowq.NotFound, flowq.Conflict, flowq.Unavailable, flowq.NewerFormat) as refusal:
        raise flowq.FlowqError from refusal
    except (flowq.InvalidWorkflow, flowq.UnsupportedValue, flowq.UnreadableValue) as refusal:
        raise flowq.InvalidInput from refusal
    except (flowq.ResultTimeout, flowq.RunCancelled, flowq.WorkerLost, flowq.RequestTimedOut):
        await run.resume()
    except (flowq.JoinStalled, flowq.StateConflict, flowq.WorkflowChanged, flowq.TooManyIterations):
        await run.delete()
    except flowq.RunFailed as failure:
        assert_type(failure.executor_id, str | None)


class Ship(flowq.Executor):
    @flowq.handler
    async def book(self, order: Order, ctx: flowq.WorkflowContext) -> None:
        assert_type(await ctx.wait_for_signal("delivered", bool, timeout=60, default=False), str)
        ctx.set_state("notes", flowq.GrowingList(["booked"]))
        ctx.tag("tenant", order.tenant)

    @flowq.signal_handler("abandon")
    async def abandon(self, reason: str, ctx: flowq.WorkflowContext) -> None:
        ctx.cancel(reason)


def steering(workflow: flowq.Workflow) -> None:
    flowq.TaskExecutor(flowq.app.signature("mail"), id="mail")
    run = workflow.submit(Order("a", 1), priority=3, tenant="a", key="a", overlap="skip")
    workflow.submit(Order("a", 1), overlap="drop")  # type: ignore[arg-type]
    run.signal("delivered", True)
    step: flowq.StepRecord = run.steps()[0]
    if not isinstance(step.input, flowq.NotKept):
        assert_type(run.fork(step.id, message=step.input), flowq.Run)
    assert_type(run.usage(), flowq.RunUsage)
    assert_type(run.usage().total, flowq.Tokens)
    print(flowq.requests(workflow, limit=10).next)
    try:
        run.result()
    except (flowq.TooManyFailures, flowq.DeadlineExceeded, flowq.UndoFailed):
        run.resume()
    except (flowq.NotReplicated, flowq.RunDamaged, flowq.LogRewound):
        run.delete()


def set_up(workflow: flowq.Workflow) -> None:
    flowq.configure(prefix="shop", lease_seconds=30)
    flowq.configure_telemetry(service_name="shop")
    flowq.app.add_periodic_task(60, workflow.s(Order("a", 1)), name="every minute")
    with flowq.local():
        assert_type(flowq.WorkflowViz(workflow).to_mermaid(), str)
