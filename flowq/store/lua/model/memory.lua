-- How full Redis is, and what may still be written. Every call runs even when it is full, so
-- whatever frees memory always works, and these rules are what holds back the rest.

local LARGE_BYTES = 64 * 1024
local LARGE_UNTIL = 0.9
local OVERDRAFT_MS = 5000
local STALE_MS, STALE_BYTES = 20, 32 * 1024

-- Asking costs as much as a step, so the answer is kept between calls. It is no part of the data.
local reading = { at = 0, used = 0, limit = 0, admitted = 0 }

local function refresh()
  local info = buffer.ask_if_allowed('INFO', 'memory') or ''
  local function figure(name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)') or 0) end
  reading.at, reading.limit, reading.admitted = wall, figure('maxmemory'), 0
  reading.used = figure('used_memory') - figure('mem_not_counted_for_evict')
end

-- The share of maxmemory that would be used with so many more bytes, or 0 if there is no limit.
function memory.fullness(more)
  if not call.has_read_memory then
    local is_stale = reading.limit > 0 and reading.admitted > STALE_BYTES
    if is_stale or math.abs(wall - reading.at) > STALE_MS then refresh() end
    call.has_read_memory = true
  end
  return reading.limit > 0 and (reading.used + reading.admitted + (more or 0)) / reading.limit or 0
end

-- Much has been freed, so the next call must not go by the last reading.
function memory.read_again()
  reading.at = 0
end

function memory.admits_submission(bytes)
  if memory.fullness() > SCHEMA.SUBMISSIONS_REFUSED_AT or memory.fullness(bytes) > 1 then
    return false
  end
  reading.admitted = reading.admitted + bytes + 2048
  return true
end

-- The last tenth is lent to one run at a time. If every run could take some, all might need more.
local function may_overdraw(run)
  local state = hash.open(key.state)
  local overdraft = hash.get(state, 'overdraft')
  if overdraft and overdraft.run ~= run.id and overdraft.due > now then
    local borrower = runs.look(overdraft.run)
    if borrower and borrower.head.status == 'running' then return false end
  end
  hash.set(state, 'overdraft', { run = run.id, due = now + OVERDRAFT_MS })
  return true
end

-- Whether a started run may add so many bytes more than it frees.
function memory.admits_growth(run, growth)
  if growth <= 0 then return true end
  local fullness = memory.fullness(growth)
  if fullness > 1 or (fullness > LARGE_UNTIL and growth > LARGE_BYTES and not may_overdraw(run)) then
    return false
  end
  reading.admitted = reading.admitted + growth
  return true
end

-- Whether started runs should drain before new ones begin.
function memory.is_short()
  return memory.fullness() > (SCHEMA.SUBMISSIONS_REFUSED_AT + LARGE_UNTIL) / 2
end
