-- Runs a batch of operations and writes what they changed.
--
-- ARGV: the caller's id, the call's serial number (16 digits), and { caller, operations }.
-- Reply: { results, notices }.
--
-- A caller has one call in flight, and its last reply is kept. So when a reply is lost and the
-- call is sent again, it gets the same answer and changes nothing. With no id, nothing is kept.

local memo = ARGV[1] ~= '' and key.reply .. ARGV[1]
if memo then
  local last = call('GETRANGE', memo, 0, 15)
  if last == ARGV[2] then return call('GETRANGE', memo, 16, -1) end
  if last > ARGV[2] then return redis.error_reply('ERR a later call has overtaken this one') end
end

local request, results = decode(ARGV[3]), {}
caller = request[1]
for i, operation in ipairs(request[2]) do
  results[i] = ops[operation[1]](operation[2]) or false
end

runs.flush()
leases.flush()
queues.flush()
events.send_mail()

local reply = pack({ results, notices })
if memo then call('SET', memo, ARGV[2] .. reply, 'EX', 3600) end
return reply
