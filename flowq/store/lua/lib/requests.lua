-- Requests for a person. The response handler's step is made at once and waits for its answer.
--
-- The field `q:{id}` is { event, ref } while it is pending, and then has the answer's `digest` or
-- `expired` in place of the ref. Ancestors list a child's requests too; the step's `aliases` says
-- under which ids.

-- `request` is { id, step, payload, response_type, timeout, default }.
function requests.open(run, request)
  local step = request.step
  step.place, step.role, step.aliases = 'request', 'response', {}
  step.values = { values.retain(run, request.payload) }
  if request.default then step.values[2] = values.retain(run, request.default) end
  steps.add(run, step)
  if request.timeout then timers.set_step(run, step, request.timeout) end
  local holder, id = run, request.id
  while holder do
    local event = events.add(holder, 'request_info', step, request.payload,
      { id, request.response_type })
    holder.cells['q:' .. id] = { event = event, ref = steps.ref(run, step) }
    holder.head.requests = holder.head.requests + 1
    step.aliases[#step.aliases + 1] = { holder.id, id }
    local parent, node = children.parent(holder)
    if parent and runs.read(parent, 'q:' .. id) then id = node.n .. '/' .. id end
    holder = parent
  end
end

-- `digest` is the answer's, or nil if there will be none.
local function withdraw(run, step, digest)
  timers.clear_step(run, step)
  for _, alias in ipairs(step.aliases) do
    local holder = runs.open(alias[1])
    local entry = holder and runs.edit(holder, 'q:' .. alias[2])
    if entry and entry.ref == steps.ref(run, step) then
      entry.ref, entry.digest, entry.expired = nil, digest, not digest
      holder.head.requests = holder.head.requests - 1
    end
  end
end

-- With no payload, the default answers.
function requests.answer(run, step, payload, digest)
  withdraw(run, step, digest)
  if payload then
    values.release(run, { step.values[2] })
    step.values[2] = values.retain(run, payload)
  end
  step.aliases = nil
  life.wake(run)
  steps.enter(run, step)
end

function requests.time_out(run, step)
  if step.values[2] then return requests.answer(run, step) end
  -- A run that is already stopping cannot fail again, so this waits for it to be resumed.
  if run.head.stopped then return timers.set_step(run, step, 1000) end
  life.fail(run, {
    'RequestTimedOut', "Nobody answered request '" .. step.aliases[1][2] .. "' in time. Resume the"
      .. ' run to go on waiting, or give the request a default=.', '', steps.executor(step),
  }, step)
end

-- The pending entries, among those stored and those that this call has yet to write.
local function pending(run)
  local fields, cursor = {}, '0'
  if run.head.requests == 0 then return {} end
  for field in pairs(run.cells) do fields[field] = string.sub(field, 1, 2) == 'q:' or nil end
  repeat
    local page = call('HSCAN', run.key, cursor, 'MATCH', 'q:*', 'COUNT', 1000)
    for i = 1, #page[2], 2 do fields[page[2][i]] = true end
    cursor = page[1]
  until cursor == '0'
  local entries = {}
  for field in pairs(fields) do
    local entry = runs.edit(run, field)
    if entry.ref then entries[#entries + 1] = entry end
  end
  return entries
end

-- Nobody will resume this child, so its ancestors stop waiting for its answers.
function requests.abandon(child)
  for _, entry in ipairs(pending(child)) do
    local run, step = steps.find(entry.ref or '')
    if run then withdraw(run, step) end
  end
end

-- Drops the requests of descendants that are gone, here and in every ancestor.
function requests.purge(run)
  while run do
    for _, entry in ipairs(pending(run)) do
      if not steps.find(entry.ref) then
        entry.ref, entry.expired, run.head.requests = nil, true, run.head.requests - 1
      end
    end
    run = children.parent(run)
  end
end
