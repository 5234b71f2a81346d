-- Sessions. Every step belongs to a turn, and one turn moves at a time, with its counts in the
-- head. The steps of the others wait in the place `turn`, and their counts in `t:{id}`.
--
-- The next turn is chosen when the moving one ends, or can only wait for the outside:
--
--   woken   turns that have begun, and can move again
--   turns   every turn that has not begun, but only once all before it have ended
--   eager   those of them that were sent with while_paused

local COUNTS = { 'open', 'active', 'joining', 'asking' }

local function turn_of(run, id)
  return hash.edit(run, 't:' .. id)
end

function sessions.is_session(run)
  return run.head.idle_timeout or run.head.closed
end

-- Whether the run's stop is about one turn alone.
function sessions.survives_stop(run)
  local head = run.head
  return head.stopped == 'dropped' or (head.stopped == 'failed' and head.idle_timeout and head.turn) or false
end

-- The run's own input is its first turn.
function sessions.begin(run)
  hash.set(run, 't:', { status = 'begun', first = 1, events = { 0 }, outputs = { 0 } })
  run.head.turn, run.head.turns = '', 1
  return ''
end

function sessions.add_turn(run, id, turn, step, is_eager)
  turn.status, step.turn = 'queued', id
  hash.set(run, 't:' .. id, turn)
  count(run.head, 'turns', 1)
  turn.first = steps.open(run, step).n
  fifo.push(run, 'turns', id)
  if is_eager then fifo.push(run, 'eager', id) end
  timers.clear(run, 'idle')
end

function sessions.wake_turn(run, id)
  local turn = turn_of(run, id)
  if turn.events and not turn.woken then
    turn.woken = true
    fifo.push(runs.touch(run), 'woken', id)
  end
end

-- The step is ready, but its turn is not the one that moves.
function sessions.hold(run, step)
  limits.release(run, step)
  steps.move(run, step, 'turn')
  fifo.push(run, 'held:' .. step.turn, step.n)
  sessions.wake_turn(run, step.turn)
end

local held_step = step_in('turn')

function chores.kinds.release_held(run, chore)
  while run.head.turn == chore.turn do
    local step = fifo.take(run, 'held:' .. chore.turn, held_step)
    if not step then break end
    steps.ready(run, step)
    if not spend(4) then return false end
  end
  return true
end

local function mark_range(run, turn)
  turn.events, turn.outputs = turn.events or {}, turn.outputs or {}
  turn.events[#turn.events + 1], turn.outputs[#turn.outputs + 1] = run.head.events, run.head.outputs or 0
end

-- With a status, the turn has ended. Without one, it is shelved.
function sessions.leave_turn(run, status)
  local head, id = run.head, run.head.turn
  local turn = turn_of(run, id)
  for _, field in ipairs(COUNTS) do turn[field], head[field] = head[field], nil end
  mark_range(run, turn)
  head.turn = nil
  if status then
    if turn.status == 'begun' then turn.status = status end
    count(head, 'turns', -1)
    undo.forget(run, id, turn.undo_base)
  else
    count(head, 'shelved', 1)
  end
  mail.post_turn(run, id)
end

local function enter_turn(run, id)
  local head, turn = run.head, turn_of(run, id)
  if turn.events then count(head, 'shelved', -1) else turn.status, turn.undo_base = 'begun', head.undo_top end
  for _, field in ipairs(COUNTS) do head[field], turn[field] = turn[field], nil end
  mark_range(run, turn)
  head.turn, turn.woken = id, nil
  life.wake(run)
  chores.add(run, { kind = 'release_held', turn = id })
  if turn.status == 'cancelled' then stopping.begin(run, 'dropped', true) end
end

local function if_queued(run, id)
  return hash.get(run, 't:' .. id).status == 'queued' and id
end

local function next_turn(run, have_all_ended)
  local id = fifo.pop(run, 'woken')
    or (have_all_ended and fifo.take(run, 'turns', if_queued))
    or fifo.take(run, 'eager', if_queued)
  return id
end

-- No step of the moving turn, if there is one, is active. Returns true if there may be another move.
function sessions.advance(run)
  local head = run.head
  local has_ended = head.turn and not head.open
  local following = next_turn(run, not head.shelved and (has_ended or not head.turn))
  if head.turn and not has_ended then
    if not following then return life.rest(run) end
    if head.status == 'running' then life.end_invocation(run, head.requests and 'paused' or 'idle') end
    sessions.leave_turn(run, nil)
  elseif not following and not head.shelved and not head.idle_timeout then
    life.halt(run, 'completed', true)
    if has_ended then sessions.leave_turn(run, 'completed') end
    return head.chores
  elseif has_ended then
    life.end_invocation(run, head.requests and not following and 'paused' or 'idle')
    sessions.leave_turn(run, 'completed')
    if not following and not head.shelved then timers.set(run, 'idle', head.idle_timeout) end
  elseif not following and not head.shelved and head.status == 'running' then
    life.end_invocation(run, 'idle') -- It was cancelled between turns, and has been resumed.
    timers.set(run, 'idle', head.idle_timeout)
  end
  if following then
    enter_turn(run, following)
    return true
  end
  if head.shelved then life.rest(run) end
  return head.chores
end

-- Drops the moving turn: it is stopped and undone, and then the session goes on.
function sessions.drop_turn(run)
  local head = run.head
  local turn = turn_of(run, head.turn)
  turn.status, turn.error = 'cancelled', head.stopped == 'failed' and head.error or nil
  if head.status ~= 'running' then life.begin_invocation(run) end
  timers.clear(run, 'idle')
  waits.abandon(run, head.turn)
  stopping.begin(run, 'dropped', not turn.error)
  mail.post_turn(run, head.turn)
end

function sessions.cancel_turn(run, id)
  local turn = turn_of(run, id)
  if id == run.head.turn then return sessions.drop_turn(run) end
  if turn.status == 'queued' then
    steps.close(run, steps.get(run, turn.first))
    fifo.first(run, 'held:' .. id, held_step)
    count(run.head, 'turns', -1)
  else
    waits.abandon(run, id)
    sessions.wake_turn(run, id)
  end
  turn.status = 'cancelled'
  mail.post_turn(run, id)
end

-- The session takes no more turns, and ends after those that it has. A failed turn is then final.
function sessions.close(run)
  local head = run.head
  local has_failed = head.stopped == 'failed' and sessions.survives_stop(run)
  head.idle_timeout, head.closed = nil, true
  timers.clear(run, 'idle')
  if has_failed then stopping.begin(run, 'failed', false) end
end

timers.alarms.idle = sessions.close
