"""`flowq demo`."""

import os
import signal
from contextlib import ExitStack

import click

from flowq import settings
from flowq.cli.demo.workers import PATIENCE_SECONDS, drain, running_worker
from flowq.cli.terminal import Cell, heading, say
from flowq.local import private_redis

# The demo must neither join the user's fleet nor depend on how that is set up.
_USERS_SETTINGS = ("FLOWQ_", "OTEL_", "CELERY_", "DJANGO_SETTINGS_MODULE")


@click.command()
def demo() -> None:
    """Run a workflow on two real workers and print its trace.

    Needs only redis-server on the PATH. Redis and the workers are private, and gone afterwards.
    """
    for name in [name for name in os.environ if name.startswith(_USERS_SETTINGS)]:
        del os.environ[name]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    # Not before: building a workflow reads the telemetry settings.
    from flowq.cli.demo import collector, diamond, tree

    spans: list[collector.Span] = []
    with ExitStack() as started:
        url = started.enter_context(private_redis())
        started.callback(settings.use, settings.current())
        settings.configure(redis_url=url)
        say("Started a private Redis.")
        environment = started.enter_context(collector.collecting(spans))
        environment |= {"FLOWQ_REDIS_URL": url, "FLOWQ_IMPORTS": diamond.__name__}
        workers = [started.enter_context(running_worker(q, environment)) for q in diamond.QUEUES]
        names: dict[int, Cell] = {}
        for n, (worker, colour) in enumerate(zip(workers, ("cyan", "magenta"), strict=True), 1):
            worker.wait_until_serving()
            pid = worker.process.pid
            names[pid] = f"worker {n}", colour
            say("Started ", names[pid], f", pid {pid}: {worker.command}")

        heading("Foo fans out to Bar and Baz, which join into Qux")
        run = diamond.workflow.submit("start")
        say(f"Output: {run.result(PATIENCE_SECONDS).get_outputs()}")
        drain(workers)

    heading(f"Trace {run.trace_id}, as the workers exported it")
    tree.print_tree([span for span in spans if span.trace_id == run.trace_id], names)
    say()
    say("A step links to the message.send that caused it. Redis and the workers have stopped.")
