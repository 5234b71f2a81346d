-- Asks whether the handler of a step that has limits or an undo may begin.
--   lease, limits, undo
-- Replies true if so. Otherwise the lease has ended.

function ops.begin(request)
  local run, step = leases.check_may_run(request.lease)
  if not run then return false end
  if request.limits and not limits.acquire(run, step, request.limits) then return false end
  if request.undo then undo.note_begun(run, step) end
  return true
end
