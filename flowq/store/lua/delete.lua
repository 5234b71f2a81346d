-- Deletes a run that has ended.
--   run

function ops.delete(request)
  local run, refusal = runs.open(request.run)
  if not run then return refusal end
  if not life.has_ended(run) then return refuse('live', run.head.status) end
  requests.abandon(run)
  run.deleted = true
end
