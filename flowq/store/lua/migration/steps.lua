-- Moves an old run's open steps. Python sends them in the order of their lanes and lines, with
-- their values in today's form. A step that could run is parked until its run is thawed.

local moves = migration.moves
local UNCHANGED = {
  'n', 'site', 'queue', 'role', 'values', 'bundled', 'notes', 'links', 'sources', 'laps', 'attempt',
  'announced', 'culprit', 'failures', 'failed_after', 'losses', 'crashes', 'lost', 'collector', 'item',
  'returned',
}

-- With the run's id before it, this is the idempotency key that the step has always had.
function migration.step_name(run, n)
  return run.spec.nonce .. ':' .. n
end

-- Only a name that is a hash can be mixed with another.
function migration.as_hash(name)
  return string.find(name, ':', 1, true) and lineage(name, 'hash', '') or name
end

local function translate(run, source, old)
  local traces = migration.traces(source, old.n)
  local step = {
    name = migration.step_name(run, old.n), turn = run.head.turn, error = migration.error(old.error),
    trail = traces.trail, outputs = traces.outputs, parents = {},
  }
  for _, field in ipairs(UNCHANGED) do step[field] = old[field] end
  step.sender = not steps.is_executor(step) and step.name or nil
  return step
end

local function park(run, step)
  steps.move(run, step, 'parked')
  fifo.push(run, 'parked', step.n)
end

-- Format 1 did not say which step a run had failed in.
local function note_if_culprit(run, step, old)
  local problem = run.head.error
  if not problem or problem.step or problem.executor ~= steps.executor(step) then return end
  local has_timed_out = old.aliases and string.find(problem.message, "'" .. old.aliases[1][2] .. "'", 1, true)
  if has_timed_out or step.error and step.error.message == problem.message then problem.step = step.n end
end

local function move_batch(run, source, step, old)
  local id = string.match(old.site, '^g:([^:]*)')
  local batch = {
    values = step.values, bundled = step.bundled, links = step.links, laps = step.laps,
    name = migration.as_hash(step.name),
  }
  for position, site in ipairs(plans.of(run).joins[id].sites) do
    if site == old.site then
      joins.place(run, id, hash.get(source, 'joins')[id].target, step.turn, nil, position, batch)
    end
  end
  spend(#plans.of(run).joins[id].sites / 100)
end

local function add_map(run, step, old)
  local map = old.map
  step.links, map.item.links = map.item.links, nil
  step.map, step.gathered = map, { count = 0, bytes = 0 }
  map.line = 'mx:' .. steps.executor({ site = map.line }) .. ':' .. (step.turn or '')
  values.retain(run, map.book)
  values.retain_all(run, map.needs)
  if old.place ~= 'map' then return end
  fifo.push(run, map.line, step.n)
  if old.due then
    -- Its timer was to open more items, which a chore does now.
    step.due = old.due
    timers.clear_step(run, step)
    chores.add(run, { kind = 'fill', step = step.n })
  end
end

local function add_request(run, source, step, old)
  local id = old.aliases[1][2]
  local wait = { id = id, type = hash.get(run, 'q:' .. id).type, due = old.due, aliases = {} }
  step.wait, wait.default = wait, values.retain(run, old.default)
  for _, alias in ipairs(old.aliases) do
    local holder = runs.look(alias[1])
    if holder and hash.get(holder, 'q:' .. alias[2]) then
      wait.aliases[#wait.aliases + 1] = { run = holder.id, id = alias[2], turn = holder.head.turn }
    end
  end
  if hash.get(source, 'q:' .. id).ref then waits.listen(run, step) else steps.move(run, step, 'request') end
end

local function add_child(run, step, old, job)
  children.attach(run, step, old.child)
  run.head.spawned = true
  fifo.push(run, 'children', old.child)
  local child = migration.old_head(old.child)
  if child and child.parent == run.id .. ':' .. step.name then migration.freeze(job, old.child, child) end
  runs.blame(run.id)
end

local function add_alert(run, step, old)
  local notes = hash.edit(run, 'converting')
  notes.alerts = notes.alerts or {}
  table.insert(notes.alerts, step.n)
  step.cause, run.head.alerting = { error = migration.error(old.cause) }, step.n
end

local function end_lost_attempt(run, step, old)
  steps.end_attempt(run, step, {
    type = 'WorkerLost', message = 'Worker ' .. old.worker .. ' was lost with the step.',
  })
  count(step, 'losses', 1)
  step.lost = true
end

local IS_IN_LANE = {
  lane = true, queue = true, lease = true, parked = true, backoff = true, limit = true, child = true,
}

function moves.step(run, source, move, job)
  local old = move.step
  local step, place = translate(run, source, old), old.place
  if place == 'join' then return move_batch(run, source, step, old) end
  if place == 'turn' then
    return sessions.add_turn(run, old.turn, { digest = hash.get(source, 't:' .. old.turn).digest }, step)
  end
  steps.add(run, step)
  note_if_culprit(run, step, old)
  if old.map then add_map(run, step, old) end
  if old.child then add_child(run, step, old, job) end
  if old.cause then add_alert(run, step, old) end
  if old.grant then migration.take_over_slots(run, step, old) end
  if IS_IN_LANE[place] and step.role ~= 'item' and step.role ~= 'failure' then
    step.in_lane = fifo.push(run, 'l' .. step.site, step.n) or nil
  end

  if place == 'request' then
    add_request(run, source, step, old)
  elseif place == 'delay' or place == 'backoff' then
    steps.move(run, step, place)
    step.due = old.due
  elseif place == 'child' then
    steps.move(run, step, old.paused and 'resting_child' or 'child')
  elseif place == 'lane' or place == 'map' then
    steps.move(run, step, place)
  else
    if place == 'lease' then end_lost_attempt(run, step, old) end
    park(run, step)
  end
end

function moves.result(run, _, move)
  local collector = steps.get(run, move.step)
  if not collector then return end -- Format 1 left the results of a large map behind it.
  local result = { values = { move.value }, links = move.links, source = move.position }
  result.error = migration.error(move.error)
  series.put(run, 'gathered', collector, move.position, result)
  if result.error then maps.count_failure(run, collector, move.position) end
end

function moves.call(run, _, move)
  local recorded = { key = move.key, values = { move.value } }
  series.put(run, 'calls', steps.get(run, move.step), move.position, recorded)
end

-- A key of shared state, or an executor's attributes.
function moves.value(run, _, move)
  hash.set(run, move.field, { value = values.retain(run, move.value), writer = move.writer })
end

-- A turn that has begun. One that has not is moved with its step.
function moves.turn(run, _, move)
  local turn = move.turn
  turn.status, turn.first = turn.events[2] and 'completed' or 'begun', 1
  if turn.status == 'begun' then count(run.head, 'turns', 1) end
  hash.set(run, move.field, turn)
end
