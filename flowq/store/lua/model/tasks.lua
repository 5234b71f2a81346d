-- Steps that wait for a Celery task of the user's own app. Only a worker can ask that app, so the
-- tasks of each workflow are listed where its workers poll them. The step's field `task` is
-- { id, generation, handle }, and is `running` until a worker has seen the task end.

local function listed(run)
  return hash.open(key.tasks .. run.spec.flow)
end

function tasks.await(run, step, task)
  if not (step.task and step.task.running) then count(run.head, 'tasks', 1) end
  step.task, task.running = task, true
  hash.set(listed(run), steps.ref(run, step), {
    executor = steps.executor(step), id = task.id, handle = task.handle,
  })
  steps.move(run, step, 'task')
  if run.head.stopped then tasks.revoke(run, step) end
end

function tasks.revoke(run, step)
  local entry = step.task.running and hash.edit(listed(run), steps.ref(run, step))
  if entry then entry.revoke, step.task.revoked = true, true end
end

-- The step is closing. Its task stays listed until a worker has revoked it.
function tasks.release(run, step)
  if not step.task.running then return end
  tasks.revoke(run, step)
  count(run.head, 'tasks', -1)
end

function tasks.on_end(run, step)
  step.task.running, step.returned = nil, true
  count(run.head, 'tasks', -1)
  steps.ready(run, step)
end
