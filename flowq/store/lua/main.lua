-- Runs a batch of operations and writes what they changed.
--
-- Arguments: the fleet's prefix, the caller's id, the call's serial number (16 digits), and
-- { caller, operations }. Reply: { serial, results, notices }.
--
-- A caller has one call in flight, and its last reply is kept. So when a reply is lost and the
-- call is sent again, it gets the same answer and changes nothing. With no id, nothing is kept.

local keyed_for

local function use_prefix(prefix)
  if prefix == keyed_for then return end
  keyed_for, key = prefix, {}
  for name, stem in pairs(STEMS) do key[name] = prefix .. stem end
end

return function(prefix, caller_id, serial, body)
  use_prefix(prefix)
  local memo = caller_id ~= '' and key.reply .. caller_id
  if memo then
    local last = call('GETRANGE', memo, '2', '17') -- past two bytes of msgpack
    if last == serial then return call('GET', memo) end
    if last > serial then return redis.error_reply('ERR a later call has overtaken this one') end
  end

  local clock, request, results = call('TIME'), decode(body), {}
  now, caller, notices = clock[1] * 1000 + clock[2] / 1000, request[1], {}
  open_runs, open_queues, open_leases, mail = {}, {}, {}, {}
  for i, operation in ipairs(request[2]) do
    results[i] = ops[operation[1]](operation[2]) or false
  end

  runs.flush()
  leases.flush()
  queues.flush()
  events.send_mail()

  local reply = pack({ serial, results, notices })
  if memo then call('SET', memo, reply, 'EX', '3600') end
  return reply
end
