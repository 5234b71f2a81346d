"""`flowq health`."""

from dataclasses import asdict

import click

from flowq import settings
from flowq.cli.exits import Exit
from flowq.cli.listing import workflow_name
from flowq.cli.terminal import coloured, count, json_option, say, say_json, table
from flowq.errors import check_seconds
from flowq.store import Store
from flowq.store.fleet import Survey, unfit
from flowq.threads import blocking
from flowq.views import health as diagnosis
from flowq.views.health import Server
from flowq.views.text import duration


async def _examine() -> tuple[dict[str, str], Server | None, Survey]:
    fleet = Store.shared().fleet
    info = await fleet.server_info()
    server = Server.read(info, await fleet.persistence()) if info else None
    # A replica, a cluster or an old Redis would refuse the script, which says less than INFO has.
    cannot_run_scripts = unfit(info | {"maxmemory_policy": ""}) or info.get("role") == "slave"
    return info, server, Survey(0, [], []) if cannot_run_scripts else await fleet.survey()


@click.command()
@click.option(
    "--max-wait",
    type=float,
    default=300,
    metavar="SECONDS",
    help="How long a step may be queued before that is a problem. Default: 300.",
)
@json_option
def health(max_wait: float, as_json: bool) -> Exit:
    """Report on Redis, the workers and the queues.

    Exits with 1 for a problem and 5 without Redis, so it serves as a probe. Warnings leave it at 0.
    """
    check_seconds("--max-wait", max_wait)
    info, server, survey = blocking(_examine())
    findings = [*diagnosis.of_redis(server, info)]
    if survey.time:
        findings += diagnosis.of_fleet(survey, max_wait)
    problems = [text for kind, text in findings if kind == "problem"]
    warnings = [text for kind, text in findings if kind == "warning"]
    if as_json:
        ages = [queue.oldest_seconds for queue in survey.queues if queue.oldest_seconds]
        say_json(
            {
                "healthy": not problems,
                "problems": problems,
                "warnings": warnings,
                "redis": {"address": settings.current().address}
                | (asdict(server) if server else {}),
                "workers": [asdict(worker) for worker in survey.workers],
                "queues": [asdict(queue) for queue in survey.queues],
                "oldest_queued_seconds": max(ages, default=None),
            }
        )
    else:
        _print_server(server)
        _print_fleet(survey)
        say()
        for text in warnings:
            say(("Warning: ", "yellow"), text)
        for text in problems:
            say(("Problem: ", "red"), text)
        verdict = f"Unhealthy: {count(len(problems), 'problem')}."
        say((verdict, "red") if problems else ("Healthy.", "green"))
    return Exit.BAD_NEWS if problems else Exit.OK


def _print_server(server: Server | None) -> None:
    version = f", version {server.version}" if server else ""
    say(f"Redis        {settings.current().address}{version}")
    if server is None:
        return
    limit = ", no maxmemory"
    if server.maxmemory:
        limit = f" of {server.maxmemory / 2**20:,.1f} MiB ({server.fullness:.0%})"
    say(f"Memory       {server.used_memory / 2**20:,.1f} MiB{limit}, {server.maxmemory_policy}")
    kept = [f"appendonly {'yes' if server.appendonly else 'no'}"]
    if server.appendonly and server.appendfsync:
        kept.append(f"appendfsync {server.appendfsync}")
    if server.save is not None:
        kept.append(f"save {server.save}" if server.save else "no snapshots")
    say(f"Persistence  {', '.join(kept)}")


def _print_fleet(survey: Survey) -> None:
    if survey.workers:
        say()
        table(
            ["WORKER", "STATE", "STEPS", "QUEUES", "WORKFLOWS"],
            [
                [
                    worker.id,
                    coloured("alive" if worker.alive else "silent"),
                    f"{worker.holds:,}",
                    ", ".join(worker.queues),
                    ", ".join(workflow_name(*each) for each in sorted(worker.workflows)),
                ]
                for worker in sorted(survey.workers, key=lambda worker: worker.id)
            ],
        )
    if survey.queues:
        say()
        table(
            ["QUEUE", "WORKFLOW", "WAITING", "OLDEST", "WORKERS"],
            [
                [
                    each.queue,
                    workflow_name(each.workflow or "(Celery tasks)", each.version or 1),
                    f"{each.depth:,}",
                    duration(each.oldest_seconds) if each.oldest_seconds else "",
                    str(each.workers) if each.workers else ("none", "red"),
                ]
                for each in survey.queues
            ],
        )
    elif survey.time:
        say()
        say("Every queue is empty.")
