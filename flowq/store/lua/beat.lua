-- A worker's heartbeat: renews its lease, and does the fleet's housekeeping.
--   worker, lease (ms)
--   lists, about   what it serves and says of itself, when that is new to Redis
--   may_reap       it has been in touch for long enough to judge others' silence
-- Replies { Redis knows what it serves, its last beat was recent, there is more to do }.

-- Finds messages pushed by stock Celery clients, which wake nobody, and offers every message
-- that is waiting once more, in case a wake-up was lost.
local function offer_work(worker)
  local names = call('SMEMBERS', caller.private and key.ready or key.serves .. worker)
  for first = 1, #names, 2000 do
    local last = math.min(first + 1999, #names)
    if call('EXISTS', unpack(names, first, last)) > 0 then
      for i = first, last do
        if call('EXISTS', names[i]) == 1 then call('SADD', key.ready, names[i]) end
      end
      redis.pcall('PUBLISH', key.inbox .. worker, '')
    end
  end
end

-- Nobody takes from a list that has no worker, so the messages of runs that were cancelled there
-- would stay for ever. Clears them from the old end of one such list.
local function clear_unserved()
  local name = call('SRANDMEMBER', key.ready)
  if not name or caller.private or call('EXISTS', key.servers .. name) == 1 then return end
  if not queues.holds_steps(name) then return end
  local queue = queues.listed(name)
  for _ = 1, math.min(queue.stored, BUDGET) do
    local ref = queues.ref_in(call('LINDEX', name, -queue.popped - 1))
    local run, step = steps.find(ref or '')
    local is_queued = run and step.place == 'queue'
    if is_queued and steps.may_run(run, step) or not run and step and step.refused == 'format' then
      return
    end
    queues.pop(queue, 1)
    if is_queued then steps.ready(run, step) end
  end
end

local function unlist_expired()
  local expired = call('ZRANGE', key.expiry, '-inf', now, 'BYSCORE', 'LIMIT', 0, 4 * BUDGET)
  for _, entry in ipairs(expired) do
    local index, id = string.match(entry, '^(%S*) (.*)$')
    call('ZREM', index, id)
  end
  call_chunked('ZREM', key.expiry, expired)
  return #expired == 4 * BUDGET
end

function ops.beat(beat)
  -- After a silence of its own, it cannot tell an outage of Redis from the death of others.
  local is_steady = (call('ZSCORE', key.workers, beat.worker) or 0) - now > beat.lease / 2
  call('ZADD', key.workers, now + beat.lease, beat.worker)
  if beat.lists then
    queues.serve(beat.worker, beat.lists)
    call('HSET', key.roster, beat.worker, beat.about)
  end
  offer_work(beat.worker)
  clear_unserved()
  local dead = beat.may_reap and is_steady
    and call('ZRANGE', key.workers, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if dead then leases.retire(dead, 'lost') end
  local more = unlist_expired()
  return { call('HEXISTS', key.roster, beat.worker) == 1, is_steady, more or dead and true or false }
end
