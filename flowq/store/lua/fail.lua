-- Ends an attempt that did not commit.
--   lease, error ({ type, message, traceback })
--   retry_in   milliseconds until the next attempt; without it the step has failed for good
--   blameless  the attempt was interrupted by cancel(), and uses up nothing
--   culprit    of a dispatch step's messages, the position of the one that it failed on
-- Replies false if the lease is stale.

function ops.fail(failure)
  local run, step = leases.check(failure.lease)
  if not run then return false end
  leases.finish(run, step)
  step.returned, step.culprit = nil, failure.culprit
  if failure.blameless and step.role ~= 'failure' then
    steps.end_attempt(run, step, failure.error)
    steps.ready(run, step)
  elseif failure.retry_in then
    steps.end_attempt(run, step, failure.error)
    step.place, step.failures = 'backoff', (step.failures or 0) + 1
    step.failed_after = run.head.resumes
    timers.set_step(run, step, failure.retry_in)
  else
    steps.fail(run, step, failure.error)
  end
  life.settle(run)
  return true
end
