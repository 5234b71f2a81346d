-- Answers a request, of this run or of one of its descendants.
--   run, id, payload, digest

function ops.respond(answer)
  local run, refusal = runs.open(answer.run)
  if not run then return refusal end
  local entry = runs.edit(run, 'q:' .. answer.id)
  if not entry then return refuse('no_request', answer.id) end
  if entry.digest then return entry.digest == answer.digest or refuse('answered', answer.id) end
  local owner, step = steps.find(entry.ref or '')
  if not owner then return refuse('request_expired', answer.id) end
  if run.head.stopped then return refuse('stopped', run.head.stopped) end
  requests.answer(owner, step, answer.payload, answer.digest)
end
