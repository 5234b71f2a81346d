-- Adds an event to the log, and to the ancestors' logs, while its step is still running.
--   lease, type, value
-- Replies false if the lease is stale.

function ops.emit(event)
  local run, step = leases.look(event.lease)
  if not run or (run.head.stopped == 'dropped' and not steps.is_clean_up(step)) then return false end
  runs.edit(run)
  if step.announced ~= step.attempt then steps.announce(run, steps.get(run, step.n)) end
  log.add(run, event.type, step, event.value)
  if type(event.type) == 'string' and run.spec.parent then
    if step.passed_up ~= step.attempt then steps.get(run, step.n).passed_up = step.attempt end
    log.tell_ancestors(run, event.type, step, event.value)
  end
  return true
end
