-- Pops messages and leases them to a worker, in one move.
--   worker, capacity (how many it may hold), batch (the most to take now), serial
-- Replies { tickets, more }. `more` is 'now' if it should take again at once, 'shared' if
-- messages were left for workers that are waiting, and false if it will be woken.
--
-- A ticket is { token, message, is suspect } and, for a step,
-- { step, meta, invocation, record, the executor's attributes, ms in the queue }.

-- Started runs, then new runs and ordinary tasks, then kombu's lower priorities.
local function rank(name)
  if queues.holds_steps(name) then return string.sub(name, -4) == ':new' and 1 or 0 end
  return 1 + (string.match(name, '\6\22(%d)$') or 0)
end

local function served_queues(worker, serial)
  local serves, found = key.serves .. worker, {}
  local listed = caller.private and call('SMEMBERS', key.ready) or call('SINTER', key.ready, serves)
  for _, name in ipairs(listed) do queues.listed(name) end
  for name, queue in pairs(open_queues) do
    if queue.listed or caller.private or call('SISMEMBER', serves, name) == 1 then
      queue.taker, found[#found + 1] = worker, queue
    end
  end
  if #found > 1 then
    -- Lists of one rank take turns at going first.
    table.sort(found, function(a, b) return a.name < b.name end)
    for i, queue in ipairs(found) do queue.turn = rank(queue.name) * #found + (i + serial) % #found end
    table.sort(found, function(a, b) return a.turn < b.turn end)
  end
  return found
end

-- How many of a list's messages level this worker's load with that of the waiting ones.
local function share(queue, worker, held)
  local length = queues.length(queue)
  if length + held <= 1 then return length end
  local waiting, total, sharers = queues.waiting(queue), length + held, 1
  for i = 1, #waiting, 2 do
    local load = tonumber(waiting[i + 1])
    if load >= math.ceil(total / sharers) then break end
    if waiting[i] ~= worker then total, sharers = total + load, sharers + 1 end
  end
  return math.max(math.min(math.ceil(total / sharers) - held, length), 0)
end

local function lease_step(run, step, worker, token, message)
  if not steps.may_run(run, step) then return steps.ready(run, step) end
  local head, waited = run.head, now - step.since
  step.place, step.since, step.worker, step.token = 'lease', now, worker, token
  head.leased = head.leased + 1
  if step.failed_after ~= head.resumes then step.failures = nil end
  leases.add(worker, token, steps.ref(run, step))
  local is_executor = steps.is_executor(step)
  -- In a recorded run the worker announces it, with the message.
  if is_executor and not head.record and step.announced ~= step.attempt then
    step.announced = step.attempt
    events.add(run, 'executor_invoked', step, nil, worker)
  end
  local attributes = is_executor and head.attributes and runs.read(run, step.site)
  return {
    token, message or queues.message(run, step), leases.is_suspect(step), step, run.meta,
    head.invocation, head.record or false,
    type(attributes) == 'string' and decode(attributes) or attributes or false, waited,
  }
end

-- Returns the run and step of a message, if it is what its step is waiting in.
local function identify(name, message)
  local ref = queues.ref_in(message)
  local readable, run, step = pcall(steps.find, ref)
  if not readable then return queues.set_aside(message, 'it names no step that can be read') end
  if not run then
    if step and step.refused == 'format' then
      -- It goes to the list that the newer release's workers take from.
      call('LPUSH', key.base .. step.detail .. string.sub(name, #key.base + #FORMAT + 1), message)
      notify('newer_format', ref, step.detail)
    end
  elseif step.place == 'queue' then
    if message == queues.message(run, step) then return run, step end
    queues.set_aside(message, 'it was changed while in the queue')
    steps.fail(run, step, { 'UnreadableMessage', "The step's message was corrupt in " .. name
      .. '. Find what else writes to that key, then resume the run.', '' })
    life.settle(run)
  end
end

local function lease(queue, entry, worker, token)
  if type(entry) == 'table' then return lease_step(entry[1], entry[2], worker, token) end
  if queues.holds_steps(queue.name) then
    local run, step = identify(queue.name, entry)
    return run and lease_step(run, step, worker, token, entry)
  end
  leases.add(worker, token, pack({ queue.name, entry }))
  return { token, entry, leases.is_suspect(leases.losses_of(entry)) }
end

function ops.take(take)
  local worker, tickets, popped, more = take.worker, {}, 0, false
  local held = leases.count(worker)
  local wanted = math.min(take.batch, take.capacity - held)
  local found = served_queues(worker, take.serial)

  local function take_from(queue, count)
    for _, entry in ipairs(queues.pop(queue, count)) do
      popped = popped + 1
      tickets[#tickets + 1] = lease(queue, entry, worker, take.serial .. '.' .. popped)
    end
  end

  -- A sixteenth of each take is kept for what is not a started run, so that it never starves.
  local kept = math.floor((wanted + take.serial % 16) / 16)
  for _, queue in ipairs(found) do
    if found[2] and popped < kept and rank(queue.name) > 0 then take_from(queue, kept - popped) end
  end
  for _, queue in ipairs(found) do
    local mine, room = share(queue, worker, held + #tickets), math.max(wanted - popped, 0)
    take_from(queue, math.min(mine, room))
    if mine > room then
      more = 'now'
    elseif queues.length(queue) > 0 then
      more = more or 'shared'
    end
  end

  held = held + #tickets
  local is_idle = held < take.capacity and more ~= 'now'
  if is_idle and call('ZADD', key.idle, held, worker) == 1 then
    -- One that was given up for dead must beat again first, or nobody would ever remove it.
    is_idle = call('ZSCORE', key.workers, worker)
  end
  if not is_idle then call('ZREM', key.idle, worker) end
  return { tickets, held < take.capacity and more }
end
