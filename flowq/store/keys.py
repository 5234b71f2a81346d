"""Every Redis key and channel. Scripts get these stems as the Lua table `key`.

A run has four keys. They never expire while it lives, and all expire together once it has ended.

    run:{id}       hash   the run's state; `lua/lib/runs.lua` lists the fields
    log:{id}       list   its events, oldest first
    gather:{id}    hash   the items and results of its maps
    alarms:{id}    zset   its timers, by when they are due

The fleet's keys start with the format version, so releases with different formats keep apart.

    queue:{queue}:{flow}[:new]  list   Celery messages: steps of started runs, and of new ones
    ready                       set    the lists that hold messages
    workers                     zset   workers, by when their lease runs out
    roster                      hash   what each worker says of itself
    idle                        zset   workers waiting for messages, by how many they hold
    serves:{worker}             set    the lists that a worker takes from
    servers:{list}              set    the workers that take from a list
    lease:{worker}              hash   token -> the step or ordinary task that it holds
    losses                      hash   how often each ordinary task was lost, until it ends
    rejected                    list   the last 1,000 messages set aside; expires in 7 days
    timers                      zset   runs and limits, by their next timer; children yet to stop
    cancelling                  set    cancelled runs that still have steps in flight
    holders:{bucket}            set    the steps inside a limit
    starts:{bucket}             zset   a limit's recent starts; expires with its rate's window
    line:{bucket}               list   the steps that wait for a limit
    workflows                   set    the names that have runs
    index:{status}:{workflow}   zset   runs, by when they were submitted
    expiry                      zset   index entries, by when their run expires
    endings                     list   halts made by clients, for a worker to trace; lasts a day
    reply:{caller}              string a caller's last reply, for a repeated call; expires in 1 hour
    inbox:{listener}            channel  wakes one worker, or tells one client of its runs
    clock                       channel  tells workers of a timer that is due soon

Ordinary Celery tasks stay where kombu puts them: in a list named after their queue.
"""

from hashlib import blake2b
from urllib.parse import quote, unquote

FORMAT = 1

_OF_A_RUN = ("run:", "log:", "gather:", "alarms:")
_OF_THE_FLEET = (
    *("queue:", "ready", "workers", "roster", "idle", "serves:", "servers:", "lease:", "losses"),
    *("rejected", "timers", "cancelling", "holders:", "starts:", "line:", "workflows", "index:"),
    *("expiry", "endings", "reply:", "inbox:", "clock"),
)


def escape(text: str) -> str:
    """Make users' text safe in a key, in a task id and in JSON."""
    return text if text.isascii() and text.isalnum() else quote(text, safe="/")


def unescape(text: bytes | str) -> str:
    return unquote(text)


def flow(name: str, version: int) -> str:
    """How keys spell a workflow and its version."""
    return f"{escape(name)}@{version}"


def bucket(limit: str, key: str | None) -> str:
    """How keys spell a limit, or its share for one key. That comes from a message, so is hashed."""
    if key is None:
        return escape(limit)
    return f"{escape(limit)}:{blake2b(key.encode(errors='replace'), digest_size=12).hexdigest()}"


class Keys:
    def __init__(self, prefix: str) -> None:
        self.celery = f"{prefix}:" if prefix else ""
        base = f"{self.celery}flowq:"
        self.stems = {
            "base": base,
            **{stem.rstrip(":"): f"{base}{stem}" for stem in _OF_A_RUN},
            **{stem.rstrip(":"): f"{base}{FORMAT}:{stem}" for stem in _OF_THE_FLEET},
        }

    def __call__(self, stem: str, rest: str = "") -> str:
        return self.stems[stem] + rest

    def step_lists(self, queue: str, flow: str) -> tuple[str, str]:
        started = self("queue", f"{escape(queue)}:{flow}")
        return started, f"{started}:new"

    def parse_list(self, name: str) -> tuple[str, str | None, int | None]:
        """The queue, workflow and version of a list. Ordinary tasks have only the first."""
        if not name.startswith(self.stems["queue"]):
            return name.removeprefix(self.celery).partition("\x06")[0], None, None
        queue, flow = name.removeprefix(self.stems["queue"]).split(":")[:2]
        workflow, _, version = flow.rpartition("@")
        return unquote(queue), unquote(workflow), int(version)
