-- Answers a request, of this run or of one of its descendants.
--   run, id, value, digest, by

function ops.respond(answer)
  local run, refusal = runs.open(answer.run)
  if not run then return refusal end
  local entry = hash.get(run, 'q:' .. answer.id)
  if not entry or entry.signal then return refuse('no_request', answer.id) end
  if entry.digest then return entry.digest == answer.digest or refuse('answered', answer.id) end
  local owner, step = waits.behind(entry.ref)
  if not owner then return refuse('request_expired', answer.id) end
  local stopped = run.head.stopped
  if stopped and not (stopped == 'dropped' or sessions.survives_stop(run) and step.turn ~= run.head.turn) then
    return refuse('stopped', stopped)
  end
  log.action(run, 'answer', answer, answer.id)
  waits.answer(owner, step, answer)
end
