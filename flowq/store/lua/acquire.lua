-- Takes a step's limits, or moves it from its worker to a limit's waiting line.
--   lease, limits
-- Replies true if the handler may begin.

function ops.acquire(request)
  local run, step = leases.check(request.lease)
  if not run then return false end
  if limits.acquire(run, step, request.limits) then return true end
  leases.finish(run, step)
  step.place = 'limit'
  for _, limit in ipairs(request.limits) do limits.drain(limit) end
  life.settle(run)
  return false
end
