-- Celery queues. Pushes are held until the script ends, so that a take in the same call gets
-- them as if they had been pushed and popped, and only what is left is written and wakes others.

function queues.get(name)
  local queue = open_queues[name]
  if not queue then
    -- `stored` is its length in Redis, where known. `popped` counts from there into `fresh`.
    queue = { name = name, stored = 0, popped = 0, fresh = {} }
    open_queues[name] = queue
  end
  return queue
end

-- A list that is in the `ready` set, and so may have messages in Redis.
function queues.listed(name)
  local queue = queues.get(name)
  queue.listed, queue.stored = true, call('LLEN', name)
  return queue
end

function queues.length(queue)
  return queue.stored + #queue.fresh - queue.popped
end

-- An entry is a message, or a { run, step } whose message is made when it is needed.
function queues.put(name, entry)
  local fresh = queues.get(name).fresh
  fresh[#fresh + 1] = entry
end

function queues.put_step(run, step)
  local is_new = step.n == 1 and not run.head.parent
  local name = key.queue .. step.queue .. ':' .. run.head.flow .. (is_new and ':new' or '')
  queues.put(name, { run, step })
end

-- Celery's protocol 2 in kombu's envelope. The task id names the step, and the lease brings its
-- values along, so the msgpack body is always ([], {}, {}) and no payload reaches an event or log.
function queues.message(run, step)
  local ref = steps.ref(run, step)
  local task = steps.is_executor(step) and 'execute' or 'dispatch'
  local links = step.links and step.links[1] and '"' .. table.concat(step.links, '","') .. '"'
  return '{"headers":{"id":"' .. ref .. '","task":"flowq.' .. task .. '","root_id":"' .. run.id
    .. '","flowq_links":[' .. (links or '') .. ']},"body":"k5CAgA==",'
    .. '"content-type":"application/x-msgpack","content-encoding":"binary",'
    .. '"properties":{"body_encoding":"base64","delivery_tag":"' .. ref
    .. '","delivery_info":{"exchange":"","routing_key":"' .. step.queue .. '"}}}'
end

function queues.holds_steps(name)
  return string.sub(name, 1, #key.queue) == key.queue
end

function queues.ref_in(message)
  return string.match(message, '^{"headers":{"id":"([^":]*:[^":]*:%d+)"')
end

-- Returns up to `count` entries, oldest first.
function queues.pop(queue, count)
  local entries = {}
  local from_redis = math.min(count, queue.stored - queue.popped)
  if from_redis > 0 then
    local stored = call('LRANGE', queue.name, -queue.popped - from_redis, -queue.popped - 1)
    for i = 1, from_redis do entries[i] = stored[from_redis + 1 - i] end
  end
  for i = #entries + 1, math.min(count, queues.length(queue)) do
    entries[i] = queue.fresh[queue.popped + i - queue.stored]
  end
  queue.popped = queue.popped + #entries
  return entries
end

-- The workers that wait for this list, as id, load, id, load..., least loaded first.
function queues.waiting(queue)
  if caller.private then return call('ZRANGE', key.idle, 0, -1, 'WITHSCORES') end
  return call('ZINTER', 2, key.idle, key.servers .. queue.name, 'WEIGHTS', 1, 0, 'WITHSCORES')
end

function queues.serve(worker, names)
  local serves = key.serves .. worker
  for _, name in ipairs(call('SMEMBERS', serves)) do call('SREM', key.servers .. name, worker) end
  call('DEL', serves)
  call('ZREM', key.idle, worker)
  for _, name in ipairs(names) do call('SADD', key.servers .. name, worker) end
  call_chunked('SADD', serves, names)
end

function queues.set_aside(message, reason)
  call('LPUSH', key.rejected, message)
  call('LTRIM', key.rejected, 0, 999)
  call('EXPIRE', key.rejected, 7 * 86400)
  notify('rejected', reason, key.rejected)
end

local function wake(queue, count)
  local waiting = queues.waiting(queue)
  for i = 1, #waiting, 2 do
    if count == 0 then break end
    if waiting[i] ~= queue.taker then
      call('ZREM', key.idle, waiting[i])
      if redis.pcall('PUBLISH', key.inbox .. waiting[i], '') == 1 then count = count - 1 end
    end
  end
end

function queues.flush()
  for name, queue in pairs(open_queues) do
    local from_redis = math.min(queue.popped, queue.stored)
    if from_redis > 0 then call('LTRIM', name, 0, -from_redis - 1) end
    local messages = {}
    for i = queue.popped - from_redis + 1, #queue.fresh do
      local entry = queue.fresh[i]
      messages[#messages + 1] = type(entry) == 'table' and queues.message(unpack(entry)) or entry
    end
    call_chunked('LPUSH', name, messages)
    local left = queues.length(queue)
    if left > 0 then
      if not queue.listed then call('SADD', key.ready, name) end
      wake(queue, left)
    elseif queue.listed then
      call('SREM', key.ready, name)
    end
  end
end
