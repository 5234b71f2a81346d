"""The standard `OTEL_*` variables. One with a bad value is named in a warning, and ignored."""

import contextlib
import os
import re
from collections.abc import Callable
from urllib.parse import urlsplit

from flowq.telemetry.faults import is_news, logger

_Rule = tuple[str, Callable[[str], object]]


def is_url(text: str) -> bool:
    try:
        return urlsplit(text).port != 0
    except ValueError:
        return False


def _one_of(*choices: str) -> _Rule:
    return f"one of {', '.join(sorted(set(choices)))}", lambda value: value in choices


def _installed(group: str, *more: str) -> _Rule:
    from importlib.metadata import entry_points

    return _one_of(*entry_points(group=f"opentelemetry_{group.lower()}").names, *more)


def _rule(name: str) -> _Rule | None:
    """What a variable must be. The SDK copes with a bad value in those that have no rule."""
    match name.split("_"):
        case ["OTEL", "TRACES" | "METRICS" | "LOGS" as signal, "EXPORTER"]:
            return _installed(f"{signal}_exporter", "none")
        case ["OTEL", "PROPAGATORS"]:
            return _installed("propagator", "none")
        case ["OTEL", "PYTHON", kind, "PROVIDER" | "GENERATOR" as part]:
            return _installed(f"{kind}_{part}")
        case ["OTEL", "PYTHON", "EXPORTER", *_, "CREDENTIAL", "PROVIDER"]:
            return _installed("otlp_credential_provider")
        case ["OTEL", "PYTHON", "EXPORTER", *_, "ERROR", "CODES"]:
            from grpc import StatusCode

            return _one_of(*(code.name.lower() for code in StatusCode))
        case ["OTEL", "METRICS", "EXEMPLAR", "FILTER"]:
            return _one_of("always_on", "always_off", "trace_based")
        case ["OTEL", "EXPORTER", "OTLP", *_, "PROTOCOL"]:
            return _one_of("grpc", "http/protobuf")
        case ["OTEL", "EXPORTER", "OTLP", *_, "COMPRESSION"]:
            return _one_of("gzip", "deflate", "none")
        case ["OTEL", "EXPORTER", "OTLP", *_, "ENDPOINT"]:
            return "a URL such as http://localhost:4317", is_url
        case ["OTEL", "EXPORTER", "OTLP", *_, "HEADERS"]:
            return "a list of name=value", re.compile(r"[\w!#-'*+.^`|~-]+ *=[ -~]*").fullmatch
        case ["OTEL", "EXPORTER", "PROMETHEUS", "PORT"]:
            return "a whole number from 1 to 65535", lambda value: 0 < int(value) < 2**16
        case ["OTEL", *_, "COUNT" | "LENGTH", "LIMIT"]:
            return "a whole number from 0 to 2147483647", lambda value: 0 <= int(value) < 2**31
        case ["OTEL", "BSP" | "BLRP", *_]:
            return "a whole number from 1 to 2147483647", lambda value: 0 < int(value) < 2**31
        case ["OTEL", "METRIC", "EXPORT", _] | ["OTEL", "EXPORTER", "OTLP", *_, "TIMEOUT"]:
            return "a number above 0, up to 2147483647", lambda value: 0 < float(value) < 2**31
    return None


def read(name: str) -> str:
    """A variable's value, or "" if it is unset or bad. Only the bad items of a list are dropped."""
    value = os.environ.get(name, "").strip()
    if not value or not (rule := _rule(name)):
        return value
    good = []
    is_list = name.endswith(("EXPORTER", "PROPAGATORS", "HEADERS", "CODES"))
    for item in filter(None, re.split(r"\s*,\s*", value)) if is_list else [value]:
        with contextlib.suppress(ValueError):
            if spelling := next(filter(rule[1], [item, item.lower()]), None):
                good.append(spelling)
                continue
        if is_news((name, item)):
            is_secret = name.endswith(("ENDPOINT", "HEADERS"))
            shown = "a value" if is_secret else repr(item[:100])
            logger.warning("Ignoring %s in %s, which must be %s.", shown, name, rule[0])
    return ",".join(good)


def remove_bad_ones() -> None:
    """Take bad values out of the environment, where the SDK would find them and raise.

    flowq itself reads the choice of exporters, so those variables can stay for other readers.
    """
    for name, value in [*os.environ.items()]:
        is_unlimited = name.endswith("_LIMIT") and not value
        if not name.endswith(("_EXPORTER", "_PROTOCOL")) and not is_unlimited and _rule(name):
            if good := read(name):
                os.environ[name] = good
            else:
                del os.environ[name]
