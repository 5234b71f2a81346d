-- Records a call that a step has finished, for its later attempts.
--   lease, entry
-- Replies false if the lease is stale.

function ops.remember(record)
  local run, step = leases.check(record.lease)
  if not run then return false end
  step.journal = (step.journal or 0) + 1
  run.cells['j:' .. step.n .. ':' .. step.journal] = record.entry
  return true
end
