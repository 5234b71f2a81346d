-- Decides when a reachable join stops waiting for a missing source.
--
-- Marks count what is open at each site: steps, and with the prefix `b`, batches in joins. They are
-- kept for each turn, and again for each origin. The plan's `feeds` lists who sends to each site.
--
-- A round with an origin waits only for what descends from that same message. If it then has one
-- batch, that batch has no partner, and joins the rounds that pair by age.

local function marks_field(turn, origin)
  return 'm:' .. (origin or '@' .. (turn or ''))
end

function joins.mark(run, site, step, change)
  count(hash.edit(run, marks_field(step.turn), {}), site, change)
  for _, origin in pairs(step.origins or EMPTY) do
    count(hash.edit(run, marks_field(nil, origin), {}), site, change)
  end
end

-- The origins of the message that `source` sent at that position.
function joins.origins(run, step, source, sender, position)
  if not (run.spec.reachable and plans.of(run).partings[source]) then return step.origins end
  local origins = copy(step.origins or EMPTY)
  origins[source] = lineage(sender, position, 'origin')
  return origins
end

-- The round that a join must settle first.
local function front(run, id)
  local turn = run.head.turn
  return joins.first(run, joins.origin_queue(id, turn)) or joins.first(run, joins.queue(id, turn))
end

-- Walks upstream from a round's missing sources, or from its filled ones. Returns the other joins
-- whose batches can reach them, or nil as soon as it meets a step that can reach a missing one.
local function upstream(run, round, of_missing, origin)
  local plan = plans.of(run)
  local planned, marks = plan.joins[round.join.id], hash.get(run, marks_field(round.turn, origin)) or EMPTY
  local seen, others = {}, {}
  for _, site in ipairs(planned.sites) do seen[site] = true end
  -- What passes the executor where the branches part gets a new origin there.
  if origin then seen['x:' .. planned.parts_at] = true end
  -- Sources tend to arrive in order, so the last is the likeliest to settle it.
  for source = #planned.sites, 1, -1 do
    local own = planned.sites[source]
    local ahead = (not joins.batch(run, round, source)) == of_missing and { own } or EMPTY
    while ahead[1] do
      local site = table.remove(ahead)
      if marks[site] and of_missing then return nil end
      if marks['b' .. site] and site ~= own then others[string.match(site, '^g:([^:]*)')] = true end
      for _, feeder in ipairs(plan.feeds[site] or EMPTY) do
        if not seen[feeder] then seen[feeder], ahead[#ahead + 1] = true, feeder end
      end
    end
  end
  return others
end

local function waits_for_nothing(run, round, origin)
  local others = upstream(run, round, true, origin)
  return others and not next(others)
end

-- Whatever can also reach a filled source would be bringing a loop's next round.
local function waits_only_for_next_round(run, round)
  local behind = upstream(run, round, false)
  for other in pairs(upstream(run, round, true)) do
    if not behind[other] then return false end
  end
  return true
end

-- Every join that this one waits for, however indirectly, or nil if one of them waits for a step.
local function awaited(run, id)
  local found, ahead = {}, { id }
  while ahead[1] do
    local others = upstream(run, front(run, table.remove(ahead)), true)
    if not others then return nil end
    for other in pairs(others) do
      if not found[other] then found[other], ahead[#ahead + 1] = true, other end
    end
  end
  return found
end

-- The front round of each reachable join that holds a batch.
local function holding(run)
  local rounds, planned = {}, plans.of(run).joins
  for site in pairs(hash.get(run, marks_field(run.head.turn)) or EMPTY) do
    local id = string.match(site, '^bg:([^:]*)')
    if id and not rounds[id] and planned[id].reachable then rounds[id] = front(run, id) end
  end
  return rounds
end

-- A round is due when it waits for no step, and for no join that does not also wait for it. Of
-- those, one that has all of this round of a loop goes first, and then the oldest.
local function next_due(run)
  local rounds, waiting = holding(run), {}
  for id, round in pairs(rounds) do
    local origin = round.join.origin
    if origin and waits_for_nothing(run, round, origin) then return round end
    waiting[id] = awaited(run, id)
  end
  local due, due_age = nil, math.huge
  for id, others in pairs(waiting) do
    local is_last_in_line = true
    for other in pairs(others) do
      if not (waiting[other] or awaited(run, other))[id] then is_last_in_line = false end
    end
    local round = rounds[id]
    local age = is_last_in_line and (round.join.age or round.n) or math.huge
    if is_last_in_line and next(others) and not waits_only_for_next_round(run, round) then
      age = age + run.head.steps
    end
    if age < due_age then due, due_age = round, age end
  end
  return due
end

local function pair_by_age(run, round)
  local id, source = round.join.id, round.gathered.count
  local batch = copy(joins.batch(run, round, source))
  batch.laps = round.laps
  values.retain_all(run, batch.values)
  steps.close(run, round)
  joins.place(run, id, round, round.turn, nil, source, batch)
  values.release_all(run, batch.values)
  local first = joins.first(run, joins.queue(id, round.turn))
  if first then first.join.age = min(first.join.age or first.n, round.n) end
end

-- Before a full round fires, older batches that can get no partner do, so that they keep their order.
-- Another round with an origin may still turn out to hold such a partner.
function joins.fire_older(run, full)
  local id = full.join.id
  local queue = joins.origin_queue(id, full.turn)
  local ends = joins.first(run, queue) == full and fifo.ends(run, queue)
  local is_alone = ends and ends.first == ends.last
  while is_alone and spend(8) do
    local round = joins.first(run, joins.queue(id, full.turn))
    if not (round and (round.join.age or round.n) < full.n and waits_for_nothing(run, round)) then return end
    joins.fire(run, round)
  end
end

-- Returns true when no round is due.
function chores.kinds.reachable(run)
  while not run.head.stopped do
    local round = run.head.joining and next_due(run)
    if not round then break end
    if round.join.origin and round.join.filled == 1 then
      pair_by_age(run, round)
    else
      joins.fire(run, round)
    end
    if not spend(16) then return false end
  end
  return true
end
