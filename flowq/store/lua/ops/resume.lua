-- Continues a failed or cancelled run, or its undoing.
--   run, by

function ops.resume(request)
  local run, refusal = runs.open(request.run)
  if not run then return refusal end
  local head = run.head
  if not (head.stopped == 'failed' or head.stopped == 'cancelled' or head.undo_error) then
    return refuse('not_stopped', head.status)
  end
  if head.released or head.unwinding then return refuse('released') end
  if head.cleaning then return refuse('cleaning') end
  if head.undone and not head.undo_error then return refuse('undone') end
  life.reopen(run)
  log.action(run, 'resume', request)
  life.resume(run)
end
