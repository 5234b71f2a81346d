-- The worker has read as its declared type what came to a step as JSON. That takes the JSON's
-- place, so history masks its secrets, and an undo or a fork gets what the handler got.
--   lease, value
-- Replies false if the lease is stale.

function ops.retype(request)
  local run, step = leases.check(request.lease)
  if not run then return false end
  local json = step.values[#step.values]
  step.values[#step.values] = values.retain(run, request.value)
  values.release(run, json)
  return true
end
