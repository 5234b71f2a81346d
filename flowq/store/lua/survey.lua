-- Reads the state of the fleet.
-- Replies { now, queues, workers }: { list, depth, when its oldest step was queued, live workers
-- that serve it }... and { id, when its lease runs out, how many it holds, what it says }...

local function oldest(name)
  local ref = queues.holds_steps(name) and queues.ref_in(call('LINDEX', name, -1) or '')
  local run, step = steps.find(ref or '', runs.look)
  return run and step.since or false
end

function ops.survey()
  local lists, workers, alive = {}, {}, {}
  local enlisted = call('ZRANGE', key.workers, 0, -1, 'WITHSCORES')
  for i = 1, #enlisted, 2 do
    local id, deadline = enlisted[i], tonumber(enlisted[i + 1])
    alive[id] = deadline > now
    workers[#workers + 1] = { id, deadline, call('HLEN', key.lease .. id), call('HGET', key.roster, id) }
  end
  for i, name in ipairs(call('SMEMBERS', key.ready)) do
    local servers = caller.private and #workers or 0
    for _, id in ipairs(caller.private and {} or call('SMEMBERS', key.servers .. name)) do
      if alive[id] then servers = servers + 1 end
    end
    lists[i] = { name, call('LLEN', name), oldest(name), servers }
  end
  return { now, lists, workers }
end
