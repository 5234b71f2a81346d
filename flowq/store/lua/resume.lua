-- Continues a failed or cancelled run.
--   run

function ops.resume(request)
  local run, refusal = runs.open(request.run)
  if not run then return refusal end
  if not run.head.stopped then return refuse('not_stopped', run.head.status) end
  if run.head.released then return refuse('released') end
  life.resume(run)
end
