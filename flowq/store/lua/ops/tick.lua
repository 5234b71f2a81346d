-- Fires the timers that are due, and hands over the halts that clients have made.
--   worker
-- Replies with the milliseconds until this worker should tick again, or false for its next beat.

local PAGE = 128

function ops.tick(tick)
  local endings, handed = deque.open(key.endings), 0
  while handed < PAGE and deque.length(endings) > 0 do
    local ending = deque.pop_record(endings)
    if ending then notify('ending', ending) end
    handed = handed + 1
  end

  local due = zset.due(key.timers, PAGE)
  for _, timer in ipairs(due) do
    zset.set(key.timers, timer.member, false)
    local kind, subject = string.match(timer.member, '^(%a+):(.*)$')
    if timers.kinds[kind] then timers.kinds[kind](subject) end
    life.settle_all()
    runs.blame(nil)
    if not spend(6) then break end
  end
  -- A run's next timer is not in the set until the call ends, so look again after any firing.
  if due[1] or handed == PAGE then return 0 end
  local first = timers.is_timekeeper(tick.worker) and zset.first(key.timers, 1)[1]
  return first and first.score - now
end
