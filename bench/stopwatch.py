"""Times each call of flowq's scripts by Redis's own CPU clock, which other programs do not move."""

from typing import Any

from redis import Redis

from flowq.store.library import library

_KEY = "bench:longest"
_CALL = "return main(unpack(arguments))"
_TIMED = f"""
local function cpu()
  local info = redis.call('INFO', 'cpu')
  return 1000 * (string.match(info, 'used_cpu_sys_main_thread:([%d.]+)')
    + string.match(info, 'used_cpu_user_main_thread:([%d.]+)'))
end
local began = cpu()
local reply = main(unpack(arguments))
local took = cpu() - began
if took > 1 then
  redis.call('ZADD', '{_KEY}', 'GT', took, cmsgpack.unpack(arguments[4])[2][1][1])
end
return reply
"""


def install(client: Redis) -> None:
    """Load a timed copy of the library, under the name that workers and clients call."""
    client.function_load(library().function.replace(_CALL, _TIMED), replace=True)


def longest_calls(client: Redis) -> dict[str, float]:
    """The milliseconds of the longest since this was last asked, by their first operation."""
    found: Any = client.zpopmax(_KEY, 100)
    return {name.decode(): took for name, took in found[:3]} or {"each at most": 1.0}
