-- Gives a session one more turn, unless it has had this one.
--   run, id, payload, digest

function ops.send(turn)
  local run, refusal = runs.open(turn.run)
  if not run then return refusal end
  local earlier = runs.edit(run, 't:' .. turn.id)
  if earlier then return earlier.digest == turn.digest or refuse('turn_taken', turn.id) end
  if not run.head.idle_timeout then return refuse(run.head.closed and 'closed' or 'no_session') end
  if run.head.stopped then return refuse('stopped', run.head.stopped) end
  run.cells['t:' .. turn.id] = { digest = turn.digest }
  local start = runs.plan(run).start
  sessions.send(run, {
    site = start.site, queue = start.queue, turn = turn.id,
    values = { values.retain(run, turn.payload) },
  })
end
