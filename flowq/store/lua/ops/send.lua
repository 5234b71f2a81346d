-- Gives a session one more turn, unless it has had this one. A turn that has failed is dropped.
--   run, id, value, digest, while_paused, by

function ops.send(turn)
  local run, refusal = runs.open(turn.run)
  if not run then return refusal end
  local head, earlier = run.head, hash.get(run, 't:' .. turn.id)
  if earlier then return earlier.digest == turn.digest or refuse('turn_taken', turn.id) end
  if not head.idle_timeout then return refuse(head.closed and 'closed' or 'no_session') end
  if head.ended and not head.stopped or head.stopped == 'finished' then return refuse('closed') end
  if head.undo_error then return refuse('undo_failed') end
  if head.stopped and not sessions.survives_stop(run) then return refuse('stopped', head.stopped) end
  if memory.fullness() > 1 then return refuse('full') end

  log.action(run, 'send', turn, turn.id)
  if head.stopped == 'failed' then sessions.drop_turn(run) end
  local start = plans.of(run).start
  sessions.add_turn(run, turn.id, { digest = turn.digest }, {
    name = lineage(run.spec.nonce, 'turn' .. turn.id, start.site), site = start.site, queue = start.queue,
    values = { turn.value },
  }, turn.while_paused)
end

-- Drops one turn of a session. One that has ended stays as it is.
--   run, id, by

function ops.cancel_turn(request)
  local run, refusal = runs.open(request.run)
  if not run then return refusal end
  local turn = hash.get(run, 't:' .. request.id)
  if not turn then return refuse('no_turn', request.id) end
  if turn.status == 'completed' or turn.status == 'cancelled' then return end
  if run.head.ended or (run.head.stopped and not sessions.survives_stop(run)) then
    return refuse('ended', run.head.stopped or run.head.status)
  end
  log.action(run, 'cancel turn', request, request.id)
  sessions.cancel_turn(run, request.id)
end

-- Ends a session after the turns that it has taken.
--   run, by

function ops.close(request)
  local run, refusal = runs.open(request.run)
  if not run then return refusal end
  if not sessions.is_session(run) then return refuse('no_session') end
  if not run.head.closed then log.action(run, 'close', request) end
  sessions.close(run)
end
