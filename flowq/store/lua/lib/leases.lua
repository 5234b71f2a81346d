-- What workers hold. An entry is a step's ref, or for an ordinary task { list, message }.

-- After two losses a task runs in a process of its own, so the next three are its own doing.
local SUSPECT_AFTER, CRASHES = 2, 3
-- That process may also take its whole machine down, which nobody is left to report.
local LOSSES = 20

local function changes(worker)
  open_leases[worker] = open_leases[worker] or { key = key.lease .. worker, cells = {}, added = 0 }
  return open_leases[worker]
end

local function remove(worker, token)
  local lease = changes(worker)
  lease.cells[token], lease.added = false, lease.added - 1
end

function leases.count(worker)
  return call('HLEN', key.lease .. worker) + changes(worker).added
end

function leases.add(worker, token, entry)
  local lease = changes(worker)
  lease.cells[token], lease.added = entry, lease.added + 1
end

function leases.is_suspect(record)
  return (record.losses or 0) >= SUSPECT_AFTER
end

-- The fence. Returns the run and step if `lease`, a { ref, worker, token }, still holds them.
function leases.check(lease)
  local run, step = steps.find(lease[1])
  if run and step.token == lease[3] and step.worker == lease[2] then return run, step end
  call('HDEL', key.lease .. lease[2], lease[3])
end

function leases.finish(run, step)
  remove(step.worker, step.token)
  step.worker, step.token, step.lost = nil, nil, nil
  run.head.leased = run.head.leased - 1
  limits.release(run, step)
end

-- Counts a loss, and says whether that was one too many.
local function charge(record, outcome)
  if outcome == 'returned' then return false end
  if outcome ~= 'lost' and leases.is_suspect(record) then
    record.crashes = (record.crashes or 0) + 1
  end
  record.losses = (record.losses or 0) + 1
  return (record.crashes or 0) >= CRASHES or record.losses >= LOSSES
end

local function release_step(run, step, outcome)
  local worker = step.worker
  leases.finish(run, step)
  if charge(step, outcome) then
    steps.fail(run, step, { 'WorkerLost', 'The process that ran this step died ' .. step.losses
      .. ' times, lately with nothing else in it. Look for a crash in native code, os._exit() or'
      .. ' a memory limit, then resume the run.', '' })
  else
    local how = outcome == 'returned' and ' handed the step back.' or ' was lost with the step.'
    steps.end_attempt(run, step, { 'WorkerLost', 'Worker ' .. worker .. how, '' })
    step.lost = true
    steps.ready(run, step)
  end
  if outcome ~= 'returned' then notify('lost', run.meta, steps.executor(step)) end
  life.settle(run)
end

function leases.losses_of(message)
  local record = call('HGET', key.losses, redis.sha1hex(message))
  return record and decode(record) or {}
end

local function release_task(list, message, outcome)
  local record = leases.losses_of(message)
  local is_hopeless = outcome ~= 'done' and charge(record, outcome)
  if outcome == 'done' or is_hopeless then
    if is_hopeless then queues.set_aside(message, 'its task keeps killing its process') end
    record = {}
  else
    queues.put(list, message)
  end
  write_hash(key.losses, { [redis.sha1hex(message)] = record })
  return is_hopeless
end

-- `outcome` is done, crashed, lost (with its worker), returned (at no fault) or unreadable.
-- A step that is still leased when it is done has not committed, which counts as a crash.
function leases.release(worker, token, outcome)
  local entry = runs.read(changes(worker), token)
  if not entry then return end
  if string.byte(entry) >= 128 then
    local list, message = unpack(decode(entry))
    remove(worker, token)
    if outcome == 'unreadable' then
      queues.set_aside(message, 'Celery could not read it, or rejected it')
      outcome = 'done'
    end
    return release_task(list, message, outcome)
  end
  local run, step = leases.check({ entry, worker, token })
  if run then release_step(run, step, outcome) end
end

-- Takes a worker out of the fleet, BUDGET leases at a time. Returns true when none is left.
function leases.retire(worker, outcome)
  queues.serve(worker, {})
  call('HDEL', key.roster, worker)
  local tokens = call('HRANDFIELD', key.lease .. worker, BUDGET + 1)
  for i = 1, math.min(#tokens, BUDGET) do leases.release(worker, tokens[i], outcome) end
  if #tokens > BUDGET then return false end
  call('ZREM', key.workers, worker)
  return true
end

function leases.flush()
  for _, lease in pairs(open_leases) do write_hash(lease.key, lease.cells) end
end
