"""A Redis database as JSON. Unlike DUMP's, this form loads into any version of Redis or Valkey.

Bytes are written as Latin-1. Deadlines are counted from the moment of the dump, so a load finds
each as far off as it was then.
"""

import re
from pathlib import Path

FOLDER = Path(__file__).parent
# The sorted sets that are scored by a deadline, and in format 1 by any time.
_DEADLINES = re.compile(r"flowq:(alarms:|\d+:(workers|timers|staged)$|1:(?!idle$))")


def _text(value):
    return value.decode("latin-1")


def _bytes(text):
    return text.encode("latin-1")


def _origin(client, key):
    return client.time()[0] * 1000 if _DEADLINES.match(key) else 0


def contents(client, key):
    """A key's type and its items, in a fixed order."""
    match kind := client.type(key).decode():
        case "hash":
            return kind, {_text(k): _text(v) for k, v in sorted(client.hgetall(key).items())}
        case "zset":
            return kind, {_text(k): v for k, v in client.zrange(key, 0, -1, withscores=True)}
        case "list":
            return kind, [_text(item) for item in client.lrange(key, 0, -1)]
        case "set":
            return kind, sorted(map(_text, client.smembers(key)))
    raise AssertionError(f"{key} is a {kind}, which a dump cannot hold yet")


def dump(client):
    keys = {}
    for key in sorted(map(_text, client.keys("flowq:*"))):
        if not key.endswith((":replies", ":callers")):
            kind, items = contents(client, key)
            if kind == "zset":
                origin = _origin(client, key)
                items = {member: score - origin for member, score in items.items()}
            keys[key] = {"type": kind, "ttl": client.ttl(key), "items": items}
    return keys


def load(client, keys):
    for key, stored in keys.items():
        items = stored["items"]
        match stored["type"]:
            case "hash":
                client.hset(key, mapping={_bytes(k): _bytes(v) for k, v in items.items()})
            case "zset":
                origin = _origin(client, key)
                client.zadd(key, {_bytes(k): origin + v for k, v in items.items()})
            case "list":
                client.rpush(key, *map(_bytes, items))
            case "set":
                client.sadd(key, *map(_bytes, items))
        if stored["ttl"] > 0:
            client.expire(key, stored["ttl"])
