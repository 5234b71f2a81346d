-- A run's log, and the clients that wait on it.
--
-- An entry is { time, type, executor, step, attempt, payload, detail }. Some live in the run's
-- hash, and the log names their field: outputs, which a result finds there without a search, and
-- large ones, so that reading a page of the log is never much work.

local LOG_BYTES, MAIL_BYTES = 4096, 16384

function events.add(run, kind, step, payload, detail)
  local head = run.head
  if kind == 'executor_invoked' then detail = { detail, step.sources or {} } end
  local entry = pack({
    now, kind, step and steps.executor(step) or false, step and step.n or false,
    step and step.attempt or false, payload or false, detail or false,
  })
  head.events = head.events + 1
  local field = #entry > LOG_BYTES and 'e:' .. head.events
  if kind == 'output' or kind == 'intermediate' then
    head.outputs = head.outputs + 1
    field = 'o:' .. head.outputs
  end
  if field then run.cells[field] = entry end
  run.log[#run.log + 1] = field or entry
  return head.events
end

-- Resolves entries up to `limit` bytes. The second result says whether that was all of them.
function events.resolve(run, entries, limit)
  local resolved = {}
  for i, entry in ipairs(entries) do
    if string.byte(entry) < 128 then entry = runs.read(run, entry) end
    resolved[i], limit = entry, limit - #entry
    if limit < 0 then return resolved, false end
  end
  return resolved, true
end

local function if_small(run, entries)
  local resolved, whole = events.resolve(run, entries, MAIL_BYTES)
  return whole and resolved
end

-- The snapshot with, once the run has halted, its outputs if they are few and small.
function events.report(run)
  local head, outputs = run.head, false
  if head.status ~= 'running' and head.outputs <= 16 then
    outputs = {}
    for n = 1, head.outputs do
      local field = 'o:' .. n
      local size = run.cells[field] and 0 or call('HSTRLEN', run.key, field)
      if size > MAIL_BYTES then return { runs.snapshot(run), false } end
      outputs[n] = field
    end
    outputs = if_small(run, outputs)
  end
  return { runs.snapshot(run), outputs }
end

local function post(inboxes, letter)
  for inbox in pairs(inboxes) do
    local letters = mail[inbox] or {}
    mail[inbox], letters[#letters + 1] = letters, letter
  end
end

-- Followers hear of every event until the run ends; waiters, of each turn's end until it halts.
function events.flush(run)
  local head = run.head
  if #run.log == 0 then return end
  call_chunked('RPUSH', key.log .. run.id, run.log)
  if head.followers then
    post(head.followers, { run.id, { runs.snapshot(run), false }, if_small(run, run.log) })
    if life.has_ended(run) then head.followers = nil end
  end
  if head.waiters and run.halted then
    post(head.waiters, { run.id, events.report(run), false })
    if head.status ~= 'running' then head.waiters = nil end
  end
end

function events.send_mail()
  for inbox, letters in pairs(mail) do
    redis.pcall('PUBLISH', key.inbox .. inbox, pack(letters))
  end
end
