-- What every operation shares. scripts.py puts `STEMS` and `FORMAT` before this.

local call, pack, decode = redis.call, cmsgpack.pack, cmsgpack.unpack

-- How many items one operation handles of a job with no other bound.
local BUDGET = 256

local ops = {}
local runs, values, events, steps, queues, leases, timers = {}, {}, {}, {}, {}, {}, {}
local joins, maps, limits, requests, children, life, sessions = {}, {}, {}, {}, {}, {}, {}

-- These belong to one call, and main.lua sets them anew for each.
local key -- the fleet's key stems
local now -- milliseconds, on Redis's clock
local caller -- `worker` is true for a worker's process, `private` inside flowq.local()
local notices -- what happened on the way, for the calling process to log, count or trace
local open_runs, open_queues, open_leases, mail -- what the call has changed and not yet written

local function notify(...)
  notices[#notices + 1] = { ... }
end

-- An operation refuses before it changes anything. refusals.py words the error.
local function refuse(reason, detail)
  return { refused = reason, detail = detail }
end

-- Lua's `unpack` overflows near 8,000 values.
local function call_chunked(command, name, arguments)
  for first = 1, #arguments, 2000 do
    call(command, name, unpack(arguments, first, math.min(first + 1999, #arguments)))
  end
end

-- Writes field -> value into a hash. `false` and empty tables delete; other tables are packed.
local function write_hash(name, cells)
  local set, unset = {}, {}
  for field, value in pairs(cells) do
    if type(value) == 'table' then
      value = next(value) ~= nil and pack(value)
    end
    if value then
      local count = #set
      set[count + 1], set[count + 2] = field, value
    else
      unset[#unset + 1] = field
    end
  end
  call_chunked('HSET', name, set)
  call_chunked('HDEL', name, unset)
end
