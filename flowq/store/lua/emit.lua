-- Adds an event to the log while its step is still running.
--   lease, type, payload, detail
-- Replies false if the lease is stale.

function ops.emit(event)
  local run, step = leases.check(event.lease)
  return run and events.add(run, event.type, step, event.payload, event.detail) and true
end
