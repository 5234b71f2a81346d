-- Open steps and their lanes. Each is in exactly one `place`:
--
--   lane     behind another step at its site     queue    in a Celery queue
--   lease    with a worker                       parked   its run is stopped
--   delay    a delayed send                      backoff  between attempts
--   limit    in a limit's waiting line           child    waiting for a child run
--   join     a batch in a join's buffer          map      a collector waiting for results
--   request  a response handler, until answered  turn     a session's later input
--
-- A site is `x:{executor}` or `g:{edge group}:{source}`. `head.active` counts the steps that will
-- move without anyone's help; the others wait for one of those, or for a person.

function steps.is_executor(step)
  return string.sub(step.site, 1, 1) == 'x'
end

-- For a dispatch step, the one that sent.
function steps.executor(step)
  return string.match(step.site, '^x:(.*)') or string.match(step.site, '^g:[^:]*:(.*)')
end

function steps.get(run, n)
  return runs.edit(run, 's:' .. n)
end

-- Also the id of its Celery task. The nonce tells apart runs that used one id in turn.
function steps.ref(run, step)
  return run.id .. ':' .. run.head.nonce .. ':' .. step.n
end

-- Returns the run and step that a ref names, or nil and perhaps a refusal.
function steps.find(ref, open)
  local id, nonce, n = string.match(ref, '^([^:]*):([^:]*):(%d+)$')
  local run, refusal = (open or runs.open)(id or '')
  local step = run and run.head.nonce == nonce and steps.get(run, n)
  if step then return run, step end
  return nil, refusal
end

-- The step comes with its site and queue, and its values already retained.
function steps.add(run, step)
  local n = run.head.steps + 1
  run.head.steps, step.n, step.attempt = n, n, 1
  run.cells['s:' .. n] = step
  if not step.turn then joins.mark(run, step, 1) end
  return step
end

function steps.forget(run, step)
  run.cells['s:' .. step.n] = false
  joins.mark(run, step, -1)
end

-- Waiting lines are linked lists through the steps themselves.
function steps.push(run, line, step)
  local ends = runs.edit(run, 'w:' .. line, {})
  local was_empty = not ends[1]
  if was_empty then ends[1] = step.n else steps.get(run, ends[2]).after = step.n end
  ends[2] = step.n
  return was_empty
end

function steps.first(run, line)
  local ends = runs.edit(run, 'w:' .. line)
  return ends and steps.get(run, ends[1])
end

-- The second result says whether more are waiting.
function steps.pop(run, line)
  local ends = runs.edit(run, 'w:' .. line)
  if not ends then return nil end
  local step = steps.get(run, ends[1])
  ends[1], step.after = step.after, nil
  if not ends[1] then run.cells['w:' .. line] = false end
  return step, ends[1] ~= nil
end

function steps.may_run(run, step)
  return not run.head.stopped or step.role == 'failure'
end

-- The step has its lane and nothing to wait for.
function steps.ready(run, step)
  if not steps.may_run(run, step) then
    limits.release(run, step)
    step.place = 'parked'
    steps.push(run, 'parked', step)
  else
    step.place, step.since = 'queue', now
    queues.put_step(run, step)
  end
end

local function has_lane(step)
  return step.role ~= 'item' and step.role ~= 'failure'
end

function steps.enter(run, step)
  if has_lane(step) then
    local lane = 'l:' .. step.site
    local last = runs.read(run, lane)
    run.cells[lane] = step.n
    if last then
      step.place, steps.get(run, last).behind = 'lane', step.n
      return
    end
  end
  run.head.active = run.head.active + 1
  steps.ready(run, step)
end

function steps.open(run, step)
  steps.add(run, step)
  if step.delay then
    step.place, run.head.active = 'delay', run.head.active + 1
    timers.set_step(run, step, step.delay)
  else
    steps.enter(run, step)
  end
end

function steps.leave(run, step)
  if step.behind then
    steps.ready(run, steps.get(run, step.behind))
    step.behind = nil
  else
    run.head.active = run.head.active - 1
    if has_lane(step) then run.cells['l:' .. step.site] = false end
  end
end

function steps.close(run, step)
  steps.leave(run, step)
  steps.forget(run, step)
  values.release(run, step.values)
  for i = 1, step.journal or 0 do run.cells['j:' .. step.n .. ':' .. i] = false end
  if step.map then maps.drop(run, step) end
  if step.child then children.release(run, step) end
  if step.role == 'failure' then run.head.cleaning = run.head.cleaning - 1 end
end

-- Ends an attempt with no commit. `error` is { type, message, traceback, executor }.
function steps.end_attempt(run, step, error)
  error[4] = steps.executor(step)
  events.add(run, 'executor_failed', step, nil, error)
  step.attempt, step.error = step.attempt + 1, { error[1], error[2] }
end

function steps.fail(run, step, error)
  steps.end_attempt(run, step, error)
  if step.role == 'failure' then
    steps.close(run, step)
  elseif step.role == 'item' and maps.collects(run, step) and error[1] ~= 'WorkflowChanged' then
    maps.record(run, step, values.payload(run, step.values[1]), nil, error)
    steps.close(run, step)
  else
    step.failures, step.losses, step.crashes = nil, nil, nil
    life.fail(run, error, step)
    steps.ready(run, step)
  end
end
