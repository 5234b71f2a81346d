-- A run's life: running, halted for a while (paused, idle) or ended (completed, failed, cancelled).
-- A run that is `stopped` still counts as running until its steps in flight have finished.
--
-- Besides what life.start sets, the head may have:
--   stopped, error   why it stopped             resumes       how often it has been resumed
--   cleaning         open on_failure steps      interrupting  it is in the `cancelling` set
--   expires          when its keys do           timed, maps   it has alarms, or maps in progress
--   joining          joins that hold a batch    waiters, followers   inboxes to tell
--   turn, closed     for a session              orphaned, released   its parent stopped, or went on

local STOPPED_RUNS_STAY = 7 -- times the retention

function life.has_ended(run)
  local status = run.head.status
  return status == 'completed' or status == 'failed' or status == 'cancelled'
end

function life.expire(run)
  local head = run.head
  if not life.has_ended(run) then return end
  local may_be_resumed = head.stopped or head.orphaned
  head.expires = math.ceil(now + head.retention * (may_be_resumed and STOPPED_RUNS_STAY or 1))
end

function life.begin_invocation(run)
  local head = run.head
  head.status, head.invocation, head.invoked = 'running', head.invocation + 1, now
  events.add(run, 'status', nil, nil, 'running')
end

-- A worker turns this into the outer spans and the run's metrics.
function life.end_invocation(run, status)
  local head = run.head
  local ending = {
    'ending', run.meta, status, head.error or false, now, head.invocation, head.invoked or false,
    head.session, life.has_ended(run) and head.began,
  }
  head.invoked, run.halted = nil, true
  if caller.worker then return notify(unpack(ending)) end
  call('LPUSH', key.endings, pack(ending))
  call('LTRIM', key.endings, 0, 99999)
  call('EXPIRE', key.endings, 86400)
  timers.announce(now)
end

function life.halt(run, status)
  local head = run.head
  head.status = status
  if status == 'failed' then events.add(run, 'failed', nil, nil, head.error) end
  events.add(run, 'status', nil, nil, status)
  life.end_invocation(run, status)
  life.expire(run)
  if head.timed then run.retimed = true end
  if head.interrupting then
    head.interrupting = nil
    call('SREM', key.cancelling, run.id)
  end
  children.on_halt(run)
end

-- `start` is { id, flow, nonce, meta, plan, digest, retention, step, payload } and perhaps
-- { reachable, record, idle_timeout, inbox (to tell of its first halt) }.
function life.start(start, parent)
  local run = runs.create(start.id, {
    flow = start.flow, nonce = start.nonce, created = now, retention = start.retention,
    reachable = start.reachable, record = start.record, parent = parent,
    idle_timeout = start.idle_timeout, -- set while it is an open session
    steps = 0, events = 0, outputs = 0, -- how many there have been
    active = 0, leased = 0, requests = 0, -- how many there are
    invocation = 0, session = 1, began = now, -- number the outer spans and date them
  }, start.meta, start.plan)
  run.cells.digest = start.digest
  if start.inbox then run.head.waiters = { [start.inbox] = true } end
  events.add(run, 'started')
  life.begin_invocation(run)
  start.step.values = { values.retain(run, start.payload) }
  steps.open(run, start.step)
end

-- Every operation that changes a run ends here.
function life.settle(run)
  local head = run.head
  if head.status ~= 'running' then return end
  if head.stopped then
    if head.leased == 0 and (head.cleaning or 0) == 0 then life.halt(run, head.stopped) end
    return
  end
  joins.fire_reachable(run)
  if head.active > 0 then return end
  if head.requests > 0 then return life.halt(run, 'paused') end
  local stall = joins.stalled(run)
  if not stall then return sessions.end_turn(run) end
  life.fail(run, stall)
  life.settle(run)
end

function life.wake(run)
  if run.head.status ~= 'paused' then return end
  life.begin_invocation(run)
  children.on_wake(run)
end

local function stop(run, status, interrupt)
  run.head.stopped, run.head.status = status, 'running'
  limits.revoke(run)
  children.stop(run, interrupt)
end

-- The first failure is the run's. `step` is the one that failed, if any did.
function life.fail(run, error, step)
  local head = run.head
  if head.stopped then return end
  life.wake(run)
  head.error = error
  stop(run, 'failed', false)
  local handler = runs.plan(run).on_failure
  if not handler then return end
  step = step or { values = {} }
  local input = {}
  for i, value in ipairs(step.culprit and { step.values[step.culprit] } or step.values) do
    input[i] = values.retain(run, value)
  end
  head.cleaning = (head.cleaning or 0) + 1
  steps.open(run, {
    site = handler.site, queue = handler.queue, role = 'failure', values = input,
    cause = error, cause_role = step.role, results = step.map and { step.n, step.map.count },
  })
end

-- With `interrupt`, workers also cancel its handlers in flight.
function life.cancel(run, interrupt)
  local head = run.head
  if life.has_ended(run) then return end
  if not head.stopped then
    stop(run, 'cancelled', interrupt)
  elseif interrupt then
    children.stop(run, interrupt)
  end
  if interrupt and head.leased > 0 then
    head.interrupting = true
    call('SADD', key.cancelling, run.id)
  end
  life.settle(run)
end

function life.unpark(run)
  for _ = 1, BUDGET do
    local step = not run.head.stopped and steps.pop(run, 'parked')
    if not step then return end
    steps.ready(run, step)
  end
  timers.set(run, 'unpark', 0)
end

function life.resume(run)
  local head = run.head
  if life.has_ended(run) then
    head.session, head.began, head.expires = head.session + 1, now, nil
    life.begin_invocation(run)
  end
  head.stopped, head.error, head.interrupting, head.orphaned = nil, nil, nil, nil
  head.resumes = (head.resumes or 0) + 1
  call('SREM', key.cancelling, run.id)
  if head.timed then timers.clear(run, 'idle') end
  life.unpark(run)
  life.settle(run)
end
