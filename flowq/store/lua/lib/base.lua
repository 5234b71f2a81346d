-- What every operation shares. scripts.py puts `key` and `FORMAT` before this.

local call, pack, decode = redis.call, cmsgpack.pack, cmsgpack.unpack

local clock = call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000 -- milliseconds, on Redis's clock

-- How many items one operation handles of a job with no other bound.
local BUDGET = 256

local ops = {}
local runs, values, events, steps, queues, leases, timers = {}, {}, {}, {}, {}, {}, {}
local joins, maps, limits, requests, children, life = {}, {}, {}, {}, {}, {}

-- Who calls: `worker` is true for a worker's process, `private` inside flowq.local().
local caller

-- Things that happened on the way, which the calling process logs, counts or traces.
local notices = {}

local function notify(...)
  notices[#notices + 1] = { ... }
end

-- An operation refuses before it changes anything. records.py words the error.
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
