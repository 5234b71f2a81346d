-- Asks whether a step may send a Celery task of the user's own app, and lists that task.
--   lease, task ({ id, generation, handle })
-- Replies true if so. Otherwise the lease has ended.

function ops.note_task(request)
  local run, step = leases.check_may_run(request.lease)
  if not run then return false end
  steps.announce(run, step)
  tasks.note(run, step, request.task)
  return true
end

-- The task has been sent, so its step moves from its worker to waiting. It keeps its slots.
--   lease
-- Replies false if the lease is stale.

function ops.await_task(request)
  local run, step = leases.check(request.lease)
  if not run then return false end
  leases.finish(step)
  if step.task.running then steps.move(run, step, 'task') else tasks.go_on(run, step) end
  return true
end

-- The task could not be sent, so nothing is to wait for it.
--   lease

function ops.drop_task(request)
  local run, step = leases.check(request.lease)
  if run then tasks.release(run, step) end
end

-- Gives one worker at a time the turn to poll a node's tasks.
--   node, worker, lasts (milliseconds)
-- Replies true if it is this worker's turn, and there are any.

function ops.claim_tasks(request)
  local state, field = hash.open(key.state), 'poll:' .. request.node
  local turn = hash.get(state, field)
  if hash.stored_size(tasks.of_node(request.node)) == 0 then
    if turn then hash.set(state, field, false) end
    return false
  end
  if turn and turn.worker ~= request.worker and turn.due > now then return false end
  hash.set(state, field, { worker = request.worker, due = now + request.lasts })
  return true
end

-- A worker has seen a task end, or has revoked it.
--   node, ref, id, has_ended

function ops.task_news(news)
  local listed = tasks.of_node(news.node)
  local entry = hash.get(listed, news.ref)
  if not entry or entry.id ~= news.id then return end
  local id, n = steps.parse(news.ref)
  local run = runs.look(id)
  local task = (run and steps.look(run, n) or EMPTY).task
  local is_awaited = task and task.running and task.id == news.id
  if is_awaited and not news.has_ended then return end
  hash.set(listed, news.ref, false)
  if is_awaited then tasks.on_end(runs.touch(run), steps.get(run, n)) end
end
