-- One live run per workflow and key. The others are `blocked`, so their steps are parked, and wait
-- in a list. The key's record is { holder, doomed }: how many at the front have been replaced.

local RECHECK_MS = 30000

local function waiting_for(name)
  return deque.open(key.next .. name)
end

-- The run that has the key, unless it has gone.
function exclusive.holder(name)
  local record = hash.get(hash.open(key.exclusive), name)
  local run = record and record.holder and runs.look(record.holder)
  return run and run.head.keyed and run or nil
end

local function unblock(run)
  run.head.blocked = nil
  index.count_wait(run, 'key', -1)
end

-- Cancels the runs that were replaced, and gives a free key to the next.
local function pass_on(name)
  local record, waiting = hash.edit(hash.open(key.exclusive), name, {}), waiting_for(name)
  if not exclusive.holder(name) then record.holder = nil end
  while (record.doomed or not record.holder) and deque.length(waiting) > 0 do
    local run = runs.open(deque.pop(waiting))
    local is_doomed = record.doomed and count(record, 'doomed', -1)
    if run and run.head.blocked and run.spec.key == name then
      if is_doomed then
        life.cancel(run, true, 'A later run with the same key replaced it.')
      else
        unblock(run)
        record.holder, run.head.keyed = run.id, true
        chores.add(run, { kind = 'unpark' })
      end
    end
    if not spend(8) and deque.length(waiting) > 0 then return timers.schedule('key:' .. name, now) end
  end
  -- A holder that is damaged never gives the key up, so those who wait look now and then.
  timers.schedule('key:' .. name, deque.length(waiting) > 0 and now + RECHECK_MS or nil)
end

timers.kinds.key = pass_on

function exclusive.acquire(run, overlap)
  local name, head = run.spec.key, run.head
  local holder, waiting = exclusive.holder(name), waiting_for(name)
  local record = hash.edit(hash.open(key.exclusive), name, {})
  if not holder and deque.length(waiting) == 0 then
    record.holder, head.keyed = run.id, true
    return
  end
  if overlap == 'replace' then
    record.doomed = deque.length(waiting) > 0 and deque.length(waiting) or nil
    if holder then life.cancel(runs.touch(holder), true, 'A later run with the same key replaced it.') end
  end
  head.blocked = true
  index.count_wait(run, 'key', 1)
  deque.push(waiting, run.id)
  pass_on(name)
end

-- The run has ended, or is being deleted.
function exclusive.release(run)
  if run.head.blocked then unblock(run) end
  if not run.head.keyed then return end
  run.head.keyed = nil
  pass_on(run.spec.key)
end
