-- Gives a run a signal, unless it has had this one.
--   run, name, id, value, by

function ops.signal(signal)
  local run, refusal = runs.open(signal.run)
  if not run then return refusal end
  signal.digest = signals.digest(signal.name, signal.id)
  if hash.text(run, 'd:' .. signal.digest) then return true end
  local head = run.head
  if head.ended or (head.stopped and not sessions.survives_stop(run)) then
    return refuse('ended', head.ended and head.status or head.stopped)
  end
  if memory.fullness() > 1 then return refuse('full') end
  refusal = signals.deliver(run, signal)
  if refusal then return refusal end
  hash.set(run, 'd:' .. signal.digest, '')
  return true
end
