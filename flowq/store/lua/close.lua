-- Ends a session after the turns that it has taken.
--   run

function ops.close(request)
  local run, refusal = runs.open(request.run)
  if not run then return refusal end
  if not (run.head.idle_timeout or run.head.closed) then return refuse('no_session') end
  sessions.close(run)
end
