-- Steps that wait for a Celery task of the user's own app. Only a worker can ask that app, so the
-- tasks of each node are listed where its workers poll them. The step's field `task` is
-- { id, generation, handle, revoked }, and is `running` until a worker has seen the task end.

function tasks.of_node(node)
  return hash.open(key.tasks .. node)
end

local function list(run, step)
  local task = step.task
  hash.set(tasks.of_node(run.spec.flow .. ':' .. steps.executor(step)), steps.ref(run, step), {
    id = task.id, generation = task.generation, handle = task.handle, revoked = task.revoked,
  })
end

-- The task is about to be sent, perhaps not for the first time.
function tasks.note(run, step, task)
  local last = step.task or EMPTY
  if not last.running then count(run.head, 'tasks', 1) end
  step.task, task.running, task.revoked = task, true, last.id == task.id and last.revoked or nil
  step.returned = nil
  list(run, step)
end

function tasks.revoke(run, step)
  if not step.task.running then return end
  step.task.revoked = true
  list(run, step)
end

-- The step waits for its task no longer. That stays listed until a worker has revoked it.
function tasks.release(run, step)
  if not step.task.running then return end
  tasks.revoke(run, step)
  step.task.running = nil
  count(run.head, 'tasks', -1)
end

function tasks.go_on(run, step)
  limits.release(run, step)
  steps.ready(run, step)
end

function tasks.on_end(run, step)
  -- A task that its own run has revoked is no failure. The step's next attempt sends another.
  step.task.running, step.returned = nil, not step.task.revoked or nil
  count(run.head, 'tasks', -1)
  if step.place == 'task' then tasks.go_on(run, step) end
end
