-- The worker cannot take the answer or the signal that a step was given. A wait goes on, and the
-- step of a signal handler closes.
--   lease, why
-- Replies false if the lease is stale.

function ops.decline(request)
  local run, step = leases.check(request.lease)
  if not run then return false end
  leases.finish(step)
  limits.release(run, step)
  local wait = step.wait
  if not wait then
    signals.set_aside(run, step.notes[1], nil, step.values[1], request.why)
    steps.close(run, step)
    return true
  end
  if wait.signal then
    signals.set_aside(run, wait.signal, wait.signal_id, step.values[2], request.why)
  else
    for _, alias in ipairs(wait.aliases) do
      local holder = runs.open(alias.run)
      if holder then
        local detail = { id = alias.id, why = request.why, turn = alias.turn }
        log.add(holder, SCHEMA.EVENTS.answer_refused, step, nil, detail)
      end
    end
  end
  values.release(run, table.remove(step.values, 2))
  if step.announced == step.attempt then step.attempt = step.attempt + 1 end
  steps.leave_lane(run, step)
  waits.listen(run, step, true)
  return true
end
