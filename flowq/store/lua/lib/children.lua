-- Child runs. The node's step keeps its lane while the child runs, and is queued again, marked
-- `returned`, when the child ends. The parent's field `children` lists such steps.

function children.parent(child)
  if child.head.parent then return steps.find(child.head.parent) end
end

local function waiting_parent(child)
  local parent, step = children.parent(child)
  if parent and step.place == 'child' then return parent, step end
end

-- A step whose child waits for a person does not keep its own run active.
local function set_paused(run, step, paused)
  if (step.paused or false) == paused then return end
  step.paused = paused or nil
  run.head.active = run.head.active + (paused and -1 or 1)
end

function children.on_wake(child)
  local parent, step = waiting_parent(child)
  if not parent then return end
  set_paused(parent, step, false)
  life.wake(parent)
end

function children.on_halt(child)
  local parent, step = waiting_parent(child)
  if not parent then return end
  if life.has_ended(child) then
    children.on_wake(child)
    child.head.expires = nil -- until the parent has read it
    step.returned = true
    steps.ready(parent, step)
  else
    set_paused(parent, step, true)
    life.settle(parent)
  end
end

-- Starts the child, or takes up the one that an earlier attempt started.
function children.spawn(run, step, start)
  if run.head.stopped then return steps.ready(run, step) end
  local child = runs.open(start.id)
  if step.child and not child then requests.purge(run) end
  step.place, step.child = 'child', start.id
  runs.edit(run, 'children', {})[step.n] = true
  if not child then
    start.retention = run.head.retention
    life.start(start, steps.ref(run, step))
  elseif child.head.stopped then
    life.resume(child)
  elseif child.head.status ~= 'running' then
    children.on_halt(child)
  end
end

function children.release(run, step)
  runs.edit(run, 'children', {})[step.n] = nil
  local child = runs.open(step.child)
  if not child then return end
  requests.abandon(child)
  child.head.orphaned, child.head.released = nil, true
  life.expire(child)
end

-- Stops a child of a stopped run. Past the call's budget, the rest of a tree waits for a timer.
function children.stop_one(id, interrupt)
  caller.stops = (caller.stops or 0) + 1
  if caller.stops > BUDGET then
    return timers.schedule((interrupt and 'cancel:' or 'hold:') .. id, now)
  end
  local child = runs.open(id)
  if not child then return end
  local parent = children.parent(child)
  if parent and not parent.head.stopped then return end
  child.head.orphaned = true
  life.cancel(child, interrupt)
  life.expire(child)
end

-- A stop goes down. Resuming the parent runs each node's step again, which resumes its child.
function children.stop(run, interrupt)
  for n in pairs(runs.edit(run, 'children', {})) do
    local step = steps.get(run, n)
    if step.place ~= 'lease' then step.returned = nil end
    if step.place == 'child' then
      set_paused(run, step, false)
      steps.ready(run, step)
    end
    children.stop_one(step.child, interrupt)
  end
end
