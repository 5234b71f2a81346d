-- Signals. One goes to each @signal_handler of its name, and to the oldest wait of that name, in the
-- run or in its descendants. If there is neither, it is kept for the next wait.
--
-- A signal is { name, id, value }.

local EVENT = SCHEMA.EVENTS
local MOST_MISFITS = 20

local function waiting_step(_, ref)
  return waits.behind(ref)
end

function signals.digest(name, id)
  return lineage(#name, name, id)
end

local function count_kept(run, name, change)
  count(run.head, 'signals', change)
  count(hash.edit(run, 'signals', {}), name, change)
end

-- Gives a wait the oldest signal that has come early, or else puts it in line for the next.
function signals.await(run, step, is_again)
  local name, holders = step.wait.signal, {}
  for i, alias in ipairs(step.wait.aliases) do
    local holder = runs.open(alias.run)
    local early = holder and holder.head.signals and fifo.pop(holder, 'k' .. name)
    if early then
      count_kept(holder, name, -1)
      waits.answer(run, step, early)
      return values.release(holder, early.value)
    end
    holders[i] = holder
  end
  for _, holder in pairs(holders) do
    fifo.first(holder, 'w' .. name, waiting_step) -- Drops the waits that have ended.
    local join_line = is_again and fifo.put_back or fifo.push
    join_line(holder, 'w' .. name, steps.ref(run, step))
  end
end

-- Opens the step of a signal handler, in the turn that is moving or in one of its own.
function signals.open_step(run, step)
  if sessions.is_session(run) and (not run.head.turn or run.head.stopped == 'dropped') then
    local id = '~' .. step.name .. (run.head.steps or 0)
    return sessions.add_turn(run, id, { anonymous = true }, step, true)
  end
  step.turn = run.head.turn
  steps.open(run, step)
end

local function handlers_of(run, name)
  return plans.of(run).signals[name] or EMPTY
end

local function handle(run, signal)
  for _, handler in ipairs(handlers_of(run, signal.name)) do
    signals.open_step(runs.touch(run), {
      name = lineage(run.spec.nonce, 'signal' .. signal.digest, handler.site), site = handler.site,
      queue = handler.queue, role = 'signal', values = { signal.value }, notes = { signal.name },
    })
  end
end

local function listening_child(_, id)
  local child = runs.look(id)
  return child and not child.head.released and child.head.status ~= 'completed' and child
end

-- A child that has signal handlers also gets the signals that are sent to its ancestors.
function signals.listen(child)
  for name in pairs(plans.of(child).signals) do
    local ancestor = runs.parent(child)
    while ancestor do
      fifo.first(ancestor, 'h' .. name, listening_child)
      fifo.push(ancestor, 'h' .. name, child.id)
      if ancestor.head.signals then chores.add(child, { kind = 'adopt', from = ancestor.id, name = name }) end
      ancestor = runs.parent(ancestor)
    end
  end
end

-- Its handlers get the signals that an ancestor has kept, since they came before the child began.
function chores.kinds.adopt(child, chore)
  local holder, name = runs.open(chore.from), chore.name
  while holder and holder.head.signals do
    local early = fifo.pop(holder, 'k' .. name)
    if not early then break end
    count_kept(holder, name, -1)
    handle(child, { name = name, digest = signals.digest(name, early.id), value = early.value })
    values.release(holder, early.value)
    if not spend(8) then return false end
  end
  return true
end

function chores.kinds.pass_down(run, chore)
  local signal = chore.signal
  while chore.position <= chore.last do
    local id = fifo.at(run, 'h' .. signal.name, chore.position)
    local child = id and listening_child(run, id)
    if child then handle(child, signal) end
    chore.position = chore.position + 1
    if not spend(8) then return false end
  end
  values.release(run, signal.value)
  return true
end

-- Returns a refusal, having changed nothing, if the signal would have to be kept and cannot be.
function signals.deliver(run, signal)
  local name = signal.name
  local owner, step = fifo.take(run, 'w' .. name, waiting_step)
  local listeners = fifo.first(run, 'h' .. name, listening_child) and fifo.ends(run, 'h' .. name)
  if not (owner or listeners or handlers_of(run, name)[1]) then
    if (run.head.signals or 0) >= SCHEMA.MOST_SIGNALS then return refuse('too_many_signals', name) end
    count_kept(run, name, 1)
    fifo.push(run, 'k' .. name, { id = signal.id, value = values.retain(run, signal.value), time = wall })
  end
  log.add(run, EVENT.signal, nil, nil, { name = name, id = signal.id, by = signal.by })
  if owner then waits.answer(owner, step, { id = signal.id, value = signal.value }) end
  handle(run, signal)
  if listeners then
    local passed = { name = name, digest = signal.digest, value = values.retain(run, signal.value) }
    chores.add(run, {
      kind = 'pass_down', signal = passed, position = listeners.first, last = listeners.last,
    })
  end
end

-- Keeps the latest of the signals that did not fit, for people to see.
function signals.set_aside(run, name, id, value, why)
  local root = run
  while runs.parent(root) do root = runs.parent(root) end
  local misfits = hash.edit(runs.edit(root), 'misfits', {})
  if #misfits >= MOST_MISFITS then values.release(root, table.remove(misfits, 1).value) end
  misfits[#misfits + 1] = { name = name, id = id, value = values.retain(root, value), why = why, time = wall }
end
