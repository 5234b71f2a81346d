-- Stops a run and its descendants. A run that has ended stays as it is.
--   run, reason, by

function ops.cancel(request)
  local run, refusal = runs.open(request.run)
  if not run then return refusal end
  if not run.head.ended then log.action(run, 'cancel', request) end
  life.cancel(run, true, request.reason)
end
