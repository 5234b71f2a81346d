-- Moves a step from its worker to waiting for a child run.
--   lease, start (see life.start)
-- Replies false if the lease is stale.

function ops.spawn(request)
  local run, step = leases.check(request.lease)
  if not run then return false end
  -- The child is the work that a limit on its node counts, so the step keeps its grant.
  local grant = step.grant
  step.grant = nil
  leases.finish(run, step)
  step.grant = grant
  children.spawn(run, step, request.start)
  life.settle(run)
  return true
end
