-- A run's hash, read on demand and written back once, when the script ends. So a script that
-- fails half-way leaves its runs as they were, and many operations on one run cost one write.
--
--   format        the version of all this
--   head          counters and status; life.lua describes them
--   meta          what Python wants back with each step: ids, baggage, telemetry options
--   plan          the workflow's joins and its on_failure executor
--   s:{n}         an open step                      l:{site}   the last step in a lane
--   w:{line}      the ends of a waiting line        j:{n}:{i}  a call that step n has finished
--   b:{n}, c:{n}  a large value, and its users      x:{id}     an executor's attributes
--   v:{key}       shared state                      n:{key}    how often that key was written
--   o:{n}         the nth output                    q:{id}     a request
--   t:{id}        a session's turn                  e:{n}      the nth event, if it is large
--   joins, marks, children, granted                 see joins.lua, children.lua and limits.lua

local function track(id, head, meta)
  local run = { id = id, key = key.run .. id, cells = {}, head = head, meta = meta, log = {} }
  open_runs[id] = run
  return run
end

-- Returns the run, or nil and a refusal. Nothing is written back unless it is also opened.
function runs.look(id)
  local run = open_runs[id]
  if run then
    if run.deleted then return nil, refuse('no_run') end
    return run
  end
  local stored = call('HMGET', key.run .. id, 'format', 'head', 'meta')
  if not stored[1] then return nil, refuse('no_run') end
  if stored[1] ~= FORMAT then return nil, refuse('format', stored[1]) end
  run = track(id, decode(stored[2]), stored[3])
  run.was_status, run.was_expires = run.head.status, run.head.expires
  return run
end

function runs.open(id)
  local run, refusal = runs.look(id)
  if run then run.cells.head = run.head end
  return run, refusal
end

function runs.create(id, head, meta, plan)
  local run = track(id, head, meta)
  run.cells = { format = FORMAT, head = head, meta = meta, plan = plan }
  run.blank = true
  return run
end

-- These two work on any { key, cells }. To write a field, set it in `cells`.
function runs.read(hash, field)
  local value = hash.cells[field]
  if value == nil and not hash.blank then return call('HGET', hash.key, field) end
  return value
end

-- Returns a field's table, which is written back with whatever changes it gets.
function runs.edit(hash, field, default)
  local value = runs.read(hash, field)
  if type(value) == 'string' then value = decode(value) end
  value = value or default
  if value then hash.cells[field] = value end
  return value
end

function runs.plan(run)
  run.plan = run.plan or decode(runs.read(run, 'plan'))
  return run.plan
end

function runs.snapshot(run)
  local head = run.head
  return {
    head.status, head.stopped or false, head.requests, head.outputs, head.events,
    head.error or false, head.created, run.meta,
  }
end

local function keys_of(run)
  local names = { run.key, key.log .. run.id }
  if run.head.maps then names[#names + 1] = key.gather .. run.id end
  if run.head.timed then names[#names + 1] = key.alarms .. run.id end
  return names
end

local function index_of(run, status)
  return key.index .. status .. ':' .. string.match(run.head.flow, '^[^@]*')
end

local function unlist(run, status, expires)
  local index = index_of(run, status)
  call('ZREM', index, run.id)
  if expires then call('ZREM', key.expiry, index .. ' ' .. run.id) end
end

local function write_back(run)
  local head = run.head
  events.flush(run)
  write_hash(run.key, run.cells)
  if run.gather then maps.flush(run) end
  if run.retimed then timers.flush(run) end
  if head.status ~= run.was_status or head.expires ~= run.was_expires then
    if run.was_status then unlist(run, run.was_status, run.was_expires) end
    local index = index_of(run, head.status)
    call('ZADD', index, head.created, run.id)
    if head.expires then call('ZADD', key.expiry, head.expires, index .. ' ' .. run.id) end
    if run.blank then call('SADD', key.workflows, string.match(head.flow, '^[^@]*')) end
  end
  if head.expires then
    for _, name in ipairs(keys_of(run)) do call('PEXPIREAT', name, head.expires) end
  elseif run.was_expires then
    for _, name in ipairs(keys_of(run)) do call('PERSIST', name) end
  end
end

function runs.flush()
  for _, run in pairs(open_runs) do
    if run.cells.head then write_back(run) end
    if run.deleted then
      unlist(run, run.head.status, run.head.expires)
      call('UNLINK', unpack(keys_of(run)))
    end
  end
end
