-- Deletes a run that has ended.
--   run

function ops.delete(request)
  local run, refusal = runs.look(request.run)
  if not run then return refusal end
  if not life.has_ended(run) then return refuse('live', run.head.status) end
  run.deleted = true
end
