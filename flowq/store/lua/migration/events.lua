-- Moves an old log, entry by entry, so that every event keeps its id. Python has translated each.

local EVENT = SCHEMA.EVENTS

-- Where a step's attempts and outputs lie, as far as the log has been moved.
function migration.traces(source, n)
  return hash.edit(source, 'traces:' .. n, {})
end

local function move_request(run, source, entry, position)
  local detail = entry[7]
  local old = hash.get(source, 'q:' .. detail.id)
  if not old then return end
  local owner, _, n = migration.parse_ref(old.ref)
  if owner then
    detail.turn = run.head.turn
    detail.due = zset.score(key.alarms .. owner, string.format('%012d', n))
  end
  -- It is opened when the step that waits for it is moved.
  hash.set(run, 'q:' .. detail.id, {
    event = position, type = detail.type, time = entry[2], due = detail.due, digest = old.digest,
  })
end

-- A session's first turn had no record.
local function end_first_turn(run, position)
  local head, turn = run.head, hash.edit(run, 't:')
  if not turn or turn.status ~= 'begun' then return end
  turn.status, turn.events[2], turn.outputs[2] = 'completed', position, head.outputs or 0
  count(head, 'turns', -1)
  if head.turn == '' then head.turn = nil end
end

function migration.moves.event(run, source, move)
  local entry, position = move.entry, (run.head.events or 0) + 1
  local kind, n, detail = entry[1], entry[3], entry[7]
  if kind == EVENT.request_info then
    move_request(run, source, entry, position)
  elseif kind == EVENT.status and (detail.status == 'idle' or detail.status == 'completed') then
    end_first_turn(run, position)
  elseif kind == EVENT.output or kind == EVENT.intermediate then
    local traces, number = migration.traces(source, n), (run.head.outputs or 0) + 1
    traces.outputs = { traces.outputs and traces.outputs[1] or number, number }
  elseif kind == EVENT.executor_invoked or kind == EVENT.executor_failed then
    steps.leave_trail(migration.traces(source, n), position)
  elseif kind == EVENT.executor_completed then
    local traces = migration.traces(source, n)
    detail.name, detail.trail, detail.outputs = migration.step_name(run, n), traces.trail, traces.outputs
    hash.set(source, 'traces:' .. n, false)
  end
  for _, part in pairs(detail and detail.past or EMPTY) do values.retain_all(run, part.values) end
  values.retain(run, entry[6])
  log.append(run, entry)
end
