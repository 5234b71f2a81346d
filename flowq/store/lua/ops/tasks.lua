-- Moves a step from its worker to waiting for a Celery task of the user's own app.
--   lease, task ({ id, generation, handle })
-- Replies false if the lease is stale.

function ops.await_task(request)
  local run, step = leases.check(request.lease)
  if not run then return false end
  steps.announce(run, step)
  leases.finish(step)
  step.returned = nil
  tasks.await(run, step, request.task)
  return true
end

-- Gives one worker at a time the turn to poll a workflow's tasks.
--   flow, worker, lasts (milliseconds)
-- Replies true if it is this worker's turn, and there are any.

function ops.claim_tasks(request)
  local listed = hash.open(key.tasks .. request.flow)
  if hash.stored_size(listed) == 0 then return false end
  local state, field = hash.open(key.state), 'poll:' .. request.flow
  local turn = hash.get(state, field)
  if turn and turn.worker ~= request.worker and turn.due > now then return false end
  hash.set(state, field, { worker = request.worker, due = now + request.lasts })
  return true
end

-- A worker has seen a task end, or has revoked it.
--   flow, ref, id, has_ended

function ops.task_news(news)
  local listed = hash.open(key.tasks .. news.flow)
  local entry = hash.edit(listed, news.ref)
  if not entry or entry.id ~= news.id then return end
  local id, n = steps.parse(news.ref)
  local run = runs.open(id)
  local step = run and steps.get(run, n)
  local is_awaited = step and step.place == 'task' and step.task.id == news.id
  -- Only cleaning up waits for a revoked task, which may never be heard of again.
  if is_awaited and not news.has_ended and (run.head.undos or run.head.alert) then
    entry.revoke = nil
    return
  end
  hash.set(listed, news.ref, false)
  if is_awaited then tasks.on_end(run, step) end
end
