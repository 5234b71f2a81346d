-- Sessions. A turn's step waits in the line `turns`, and the field `t:{id}` says where among the
-- run's events and outputs that turn lies. A run that is no session ends with its only turn.

local function begin_turn(run, step)
  local head = run.head
  local turn = runs.edit(run, 't:' .. step.turn)
  turn.events, turn.outputs = { head.events }, { head.outputs }
  head.turn = step.turn
  life.begin_invocation(run)
  joins.mark(run, step, 1)
  steps.enter(run, step)
end

function sessions.send(run, step)
  step.place = 'turn'
  steps.add(run, step)
  if run.head.status ~= 'idle' then return steps.push(run, 'turns', step) end
  timers.clear(run, 'idle')
  begin_turn(run, step)
end

function sessions.end_turn(run)
  local head = run.head
  local turn = head.turn and runs.edit(run, 't:' .. head.turn)
  local next_step = (head.idle_timeout or head.closed) and steps.pop(run, 'turns')
  if next_step then
    events.add(run, 'status', nil, nil, 'idle')
    life.end_invocation(run, 'idle')
  elseif head.idle_timeout then
    timers.set(run, 'idle', head.idle_timeout)
    life.halt(run, 'idle')
  else
    life.halt(run, 'completed')
  end
  if turn then turn.events[2], turn.outputs[2], head.turn = head.events, head.outputs, nil end
  if next_step then begin_turn(run, next_step) end
end

-- The session takes no more turns, and ends after those that it has.
function sessions.close(run)
  local head = run.head
  head.idle_timeout, head.closed = nil, true
  if head.timed then timers.clear(run, 'idle') end
  if head.status == 'idle' then life.halt(run, 'completed') end
end
