-- Reads where a run stands.
--   run
--   inbox   if the run, or the turn, has not halted: tell this client when it does
--   turn    a session's turn to report on as well
-- Replies { snapshot, its outputs if they are small, the turn }.

function ops.watch(watch)
  local run, refusal = runs.look(watch.run)
  if not run then return refusal end
  local report = events.report(run)
  local turn = watch.turn and runs.read(run, 't:' .. watch.turn)
  report[3] = turn and decode(turn) or false
  if watch.inbox and run.head.status == 'running' then
    local head = runs.open(watch.run).head
    head.waiters = head.waiters or {}
    head.waiters[watch.inbox] = true
  end
  return report
end
