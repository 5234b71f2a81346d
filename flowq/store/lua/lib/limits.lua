-- Fleet-wide limits. A limit is { bucket, concurrency, count, window }, with 0 for "no cap".
--
-- A step is granted all of its limits or none. A grant reserves a start (scored +inf) that is
-- stamped when a worker really begins, so time spent in a queue cannot bunch starts together.
-- The run's field `granted` lists its steps that hold a grant.

local function has_room(limit)
  local bucket, concurrency, count, window = unpack(limit)
  if concurrency > 0 and call('SCARD', key.holders .. bucket) >= concurrency then return false end
  if count == 0 then return true end
  local starts = key.starts .. bucket
  call('ZREMRANGEBYSCORE', starts, '-inf', now - window)
  if call('ZCARD', starts) < count then return true end
  local oldest = call('ZRANGE', starts, 0, 0, 'WITHSCORES')[2]
  if oldest ~= 'inf' then timers.schedule('limit:' .. pack(limit), oldest + window) end
  return false
end

local function start_of(run, step)
  return steps.ref(run, step) .. ':' .. step.attempt
end

-- Grants the step its limits, or puts it in the line of one that is full. `served` is the bucket
-- whose line it has just come through.
local function try(run, step, served)
  local ref = steps.ref(run, step)
  for _, limit in ipairs(step.limits) do
    local line = key.line .. limit[1]
    local is_behind = not served and call('EXISTS', line) == 1
    -- The caps can differ while a fleet is upgraded, and the one that let it through stands.
    if limit[1] ~= served and (is_behind or not has_room(limit)) then
      step.blocked_by = limit[1]
      call('RPUSH', line, ref)
      return false
    end
  end
  for _, limit in ipairs(step.limits) do
    if limit[2] > 0 then call('SADD', key.holders .. limit[1], ref) end
    if limit[3] > 0 then
      call('ZADD', key.starts .. limit[1], '+inf', start_of(run, step))
      call('PERSIST', key.starts .. limit[1])
    end
  end
  step.grant, step.blocked_by = 'reserved', nil
  runs.edit(run, 'granted', {})[step.n] = true
  return true
end

-- Lets waiting steps through while the limit has room.
function limits.drain(limit)
  local line = key.line .. limit[1]
  for _ = 1, BUDGET do
    if call('EXISTS', line) == 0 or not has_room(limit) then return end
    local run, step = steps.find(call('LPOP', line))
    if run and step.place == 'limit' then
      if not steps.may_run(run, step) or try(run, step, limit[1]) then steps.ready(run, step) end
    end
  end
  timers.schedule('limit:' .. pack(limit), now)
end

local function expire_starts(limit)
  local starts = key.starts .. limit[1]
  if call('ZCOUNT', starts, '+inf', '+inf') == 0 then call('PEXPIRE', starts, math.ceil(limit[4])) end
end

-- Returns whether the step may begin now.
function limits.acquire(run, step, wanted)
  if not step.grant then
    step.limits = wanted
    if not try(run, step) then return false end
  end
  step.grant = 'begun'
  for _, limit in ipairs(step.limits) do
    if limit[3] > 0 then
      call('ZADD', key.starts .. limit[1], now, start_of(run, step))
      expire_starts(limit)
      limits.drain(limit)
    end
  end
  return true
end

function limits.release(run, step)
  if not step.grant then return end
  for _, limit in ipairs(step.limits) do
    call('SREM', key.holders .. limit[1], steps.ref(run, step))
    if step.grant == 'reserved' and limit[3] > 0 then
      call('ZREM', key.starts .. limit[1], start_of(run, step))
      expire_starts(limit)
    end
  end
  step.grant = nil
  runs.edit(run, 'granted', {})[step.n] = nil
  for _, limit in ipairs(step.limits) do limits.drain(limit) end
end

-- A stopped run must not keep slots for steps that are only queued.
function limits.revoke(run)
  local granted = {}
  for n in pairs(runs.edit(run, 'granted', {})) do granted[#granted + 1] = n end
  for _, n in ipairs(granted) do
    local step = steps.get(run, n)
    if step.place ~= 'lease' and not steps.may_run(run, step) then limits.release(run, step) end
  end
end
