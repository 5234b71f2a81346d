-- A worker's heartbeat: renews its lease, and recovers the steps of a dead one.
--   worker, lease (ms)
--   lists      kombu's lists for its queues, as { name, step }
--   serves     { queues, flows, about }, when that is new to Redis
--   may_reap   it has been in touch for long enough to judge others' silence
-- Replies { is_known: Redis knows what it serves, is_steady: its last beat was recent, has_more }.

-- Finds tasks that stock Celery clients have pushed, which wake nobody.
local function find_tasks(lists)
  for _, list in ipairs(lists) do
    local group = queues.task_group(list.name, list.step)
    if deque.length(group.plain) > 0 then group.is_changed = true end
    if group.plain.foreign then notify('foreign_queue', { key = list.name }) end
  end
  local strays = deque.open(key.strays)
  for _ = 1, min(deque.length(strays), 64) do
    local task = deque.pop_record(strays)
    if task then queues.put_task(task) end
  end
end

local function is_stale(message)
  local id, n = queues.identify(message)
  local run = id and runs.find(id)
  local step = run and steps.look(run, n)
  if not (step and step.place == 'queue') then return true end
  if steps.may_run(run, step) then return false end
  steps.ready(runs.edit(run), steps.get(run, n))
  return true
end

-- Nobody takes from a group that has no worker, so the messages of runs that were cancelled there
-- would stay for ever.
local function clear_unserved()
  local line = queues.line()
  local groups = lines.groups(line)
  local group = groups[1] and groups[floor(now) % #groups + 1]
  if not group or group.plain or workers.count(group, 1) > 0 then return end
  local message = lines.peek(line, group)
  while message and spend(4) and is_stale(message) do
    lines.pop(line, group)
    message = lines.peek(line, group)
  end
  runs.blame(nil)
end

function ops.beat(beat)
  local worker, roster = beat.worker, hash.open(key.roster)
  -- After a silence of its own, it cannot tell an outage of Redis from the death of others.
  local is_steady = (zset.score(key.workers, worker) or 0) - now > beat.lease / 2
  zset.set(key.workers, worker, now + beat.lease)
  if beat.serves then
    workers.serve(worker, beat.serves.queues, beat.serves.flows)
    hash.set(roster, worker, beat.serves.about)
  end
  timers.enlist(worker)
  find_tasks(beat.lists)
  clear_unserved()
  local dead = beat.may_reap and is_steady and zset.due(key.workers, 1)[1]
  if dead then leases.retire(dead.member, 'lost') end
  local is_known = beat.serves or buffer.read(roster, 'HEXISTS', worker) == 1
  return { is_known = is_known and true, is_steady = is_steady, has_more = dead and true }
end

-- Renews the lease of a worker whose process is too busy to beat.
--   worker, lease (ms)

function ops.renew(request)
  if zset.score(key.workers, request.worker) then
    zset.set(key.workers, request.worker, now + request.lease)
  end
end
