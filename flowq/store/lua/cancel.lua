-- Stops a run and its descendants. A run that has ended stays as it is.
--   run

function ops.cancel(request)
  local run, refusal = runs.open(request.run)
  if not run then return refusal end
  life.cancel(run, true)
end
