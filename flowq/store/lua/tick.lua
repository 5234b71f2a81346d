-- Fires the timers that are due, and hands over the halts that clients made.
-- Replies with the milliseconds until the next timer, or false if there is none.

local function fire_step(run, step)
  step.due = nil
  if step.place == 'delay' then
    step.delay, run.head.active = nil, run.head.active - 1
    steps.enter(run, step)
  elseif step.place == 'backoff' then
    steps.ready(run, step)
  elseif step.place == 'request' then
    requests.time_out(run, step)
  elseif step.place == 'map' then
    maps.fill(run, step)
  end
end

-- Returns how much of the budget it used.
local function fire_run(id, budget)
  local run = runs.open(id)
  if not run then return 1 end
  run.retimed = true
  local due = call('ZRANGE', key.alarms .. id, '-inf', now, 'BYSCORE', 'LIMIT', 0, budget)
  for _, name in ipairs(due) do
    -- The rest wait for resume().
    if life.has_ended(run) then break end
    timers.clear(run, name)
    if name == 'idle' then
      sessions.close(run)
    elseif name == 'unpark' then
      life.unpark(run)
    else
      local step = steps.get(run, tonumber(name))
      if step then fire_step(run, step) end
    end
    life.settle(run)
  end
  return math.max(#due, 1)
end

function ops.tick()
  local endings = call('RPOP', key.endings, BUDGET) or {}
  for _, ending in ipairs(endings) do notify(unpack(decode(ending))) end

  local budget = BUDGET
  for _, member in ipairs(call('ZRANGE', key.timers, '-inf', now, 'BYSCORE', 'LIMIT', 0, BUDGET)) do
    if budget <= 0 then break end
    call('ZREM', key.timers, member)
    local kind, subject = string.match(member, '^(%a+):(.*)$')
    if kind == 'run' then
      budget = budget - fire_run(subject, budget)
    elseif kind == 'limit' then
      limits.drain(decode(subject))
      budget = budget - 16
    else
      children.stop_one(subject, kind == 'cancel')
      budget = (caller.stops < BUDGET and budget or 0) - 1
    end
  end
  -- A run's next timer is not in the set until the script ends, so look again after any firing.
  if budget < BUDGET or #endings == BUDGET then return 0 end
  local first = call('ZRANGE', key.timers, 0, 0, 'WITHSCORES')
  return first[1] and first[2] - now
end
