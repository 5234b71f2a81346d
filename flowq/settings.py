"""What a process needs to know to join a fleet, from the environment or from `configure()`."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from flowq.errors import InvalidInput, check_seconds


@dataclass(frozen=True)
class Settings:
    redis_url: str = field(default="redis://localhost:6379/0", repr=False)
    """`redis://`, `rediss://` (certificates are verified) or `unix://`."""

    prefix: str = ""
    """Put before every key and channel, to keep two fleets apart in one Redis."""

    lease_seconds: float = 15
    """How long a silent worker keeps its steps. Shorter recovers sooner and forgives less."""

    retention_seconds: float = 86400
    """How long a completed run stays readable. A failed or cancelled one stays 7 times as long."""

    private: bool = False
    """True inside `flowq.local()`, whose one worker serves every queue and workflow."""

    time_limit: float | None = None
    """Set by a worker from Celery's time limits. It caps each executor's `timeout`."""

    def __post_init__(self) -> None:
        _check_url(self.redis_url)
        # Celery's docs spell this option as ssl's constant, which redis-py does not know.
        url = re.sub(
            r"(?<=[?&]ssl_cert_reqs=)(?:ssl\.)?CERT_(\w+)", lambda it: it[1].lower(), self.redis_url
        )
        object.__setattr__(self, "redis_url", url)
        if not re.fullmatch(r"[A-Za-z0-9_.:-]{0,100}", self.prefix):
            raise InvalidInput(
                f"FLOWQ_PREFIX is {self.prefix!r}, but may hold only letters, digits and _ . : -"
            )
        check_seconds("FLOWQ_LEASE_SECONDS", self.lease_seconds, zero=False)
        check_seconds("FLOWQ_RETENTION_SECONDS", self.retention_seconds, zero=False)

    @property
    def address(self) -> str:
        """The URL without its credentials and options, fit for a log."""
        url = urlsplit(self.redis_url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def _check_url(text: str) -> None:
    # No message quotes the URL: when it does not parse, any part of it may be the password.
    try:
        url = urlsplit(text)
        _ = url.port
    except ValueError:
        url = None
    if url and re.search("sentinel|cluster", url.scheme):
        raise InvalidInput(
            f"FLOWQ_REDIS_URL starts with {url.scheme}://, but flowq supports neither Redis "
            "Sentinel nor Redis Cluster. Give the address of one primary."
        )
    if url and url.scheme == "unix" and url.path:
        return
    if url and url.scheme in ("redis", "rediss") and re.fullmatch(r"/?\d*", url.path):
        if "@" not in url.query + url.fragment:
            return
    raise InvalidInput(
        "FLOWQ_REDIS_URL is not a Redis URL. Write redis://[user:password@]host:6379/0, "
        "rediss://... or unix:///path/to/socket, and percent-encode any / ? # @ in the password."
    )


def _seconds(variable: str, default: float) -> float:
    text = os.environ.get(variable) or default
    try:
        return float(text)
    except ValueError:
        raise InvalidInput(f"{variable} is {text!r}, but must be a number of seconds.") from None


_current: Settings | None = None
on_change: list[Callable[[], None]] = []


def current() -> Settings:
    global _current
    if _current is None:
        _current = Settings(
            redis_url=os.environ.get("FLOWQ_REDIS_URL") or Settings.redis_url,
            prefix=os.environ.get("FLOWQ_PREFIX", ""),
            lease_seconds=_seconds("FLOWQ_LEASE_SECONDS", Settings.lease_seconds),
            retention_seconds=_seconds("FLOWQ_RETENTION_SECONDS", Settings.retention_seconds),
        )
    return _current


def use(settings: Settings) -> None:
    global _current
    _current = settings
    for listener in on_change:
        listener()


def configure(
    *,
    redis_url: str | None = None,
    prefix: str | None = None,
    lease_seconds: float | None = None,
    retention_seconds: float | None = None,
) -> None:
    """Set from code what the `FLOWQ_*` variables set. What is left out stays as it is."""
    old = current()
    use(
        replace(
            old,
            redis_url=old.redis_url if redis_url is None else redis_url,
            prefix=old.prefix if prefix is None else prefix,
            lease_seconds=old.lease_seconds if lease_seconds is None else lease_seconds,
            retention_seconds=(
                old.retention_seconds if retention_seconds is None else retention_seconds
            ),
        )
    )
