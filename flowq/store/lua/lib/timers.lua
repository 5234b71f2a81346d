-- Timers. A run keeps its own, and has one entry in the fleet's set, for the earliest of them.

-- Workers look at the set at least this often, so only a sooner timer needs announcing.
local LOOK_MS = 1000

function timers.announce(due)
  redis.pcall('PUBLISH', key.clock, due - now)
end

function timers.schedule(member, due)
  call('ZADD', key.timers, due, member)
  if due < now + LOOK_MS and call('ZRANK', key.timers, member) == 0 then timers.announce(due) end
end

function timers.set(run, name, delay)
  call('ZADD', key.alarms .. run.id, now + delay, name)
  run.head.timed, run.retimed = true, true
end

function timers.clear(run, name)
  call('ZREM', key.alarms .. run.id, name)
  run.retimed = true
end

-- Padded, so that steps due together fire in the order they were made.
local function name_of(step)
  return string.format('%012d', step.n)
end

function timers.set_step(run, step, delay)
  step.due = now + delay
  timers.set(run, name_of(step), delay)
end

function timers.clear_step(run, step)
  if step.due then timers.clear(run, name_of(step)) end
  step.due = nil
end

function timers.flush(run)
  local first = call('ZRANGE', key.alarms .. run.id, 0, 0, 'WITHSCORES')
  if first[1] and not life.has_ended(run) then
    timers.schedule('run:' .. run.id, tonumber(first[2]))
  else
    call('ZREM', key.timers, 'run:' .. run.id)
  end
end
