-- Reads a page of what a step has gathered or recorded.
--   run, step, kind, first, last
--   lease   if given, the read counts only while that lease holds
-- Replies { entries, the position to go on from }, or false if the lease is stale.

function ops.series(read)
  local run, refusal = runs.look(read.run)
  if read.lease and not leases.look(read.lease) then return false end
  if not run then return refusal end
  return { series.read(run, read.kind, read.step, read.first, read.last) }
end
