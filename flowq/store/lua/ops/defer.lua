-- The worker's code does not fit a step. If a live worker has a newer shape, the step goes to that.
--   lease
-- Replies true if it has gone, or if the lease is stale.

function ops.defer(request)
  local run, step = leases.check(request.lease)
  if not run then return true end
  local flow = run.spec.flow
  local own = workers.shape(step.worker, flow)
  local newest = own
  for _, worker in ipairs(own and workers.of_queue(step.queue) or EMPTY) do
    local shape = workers.shape(worker, flow)
    if shape and shapes.is_newer(flow, shape, newest) then newest = shape end
  end
  if newest == own or newest == step.shape then return false end
  leases.finish(step)
  step.shape = newest
  steps.ready(run, step)
  return true
end
