-- Fan-in. A buffered batch is its dispatch step, in the waiting line named after its site.
--
-- The field `joins` has { filled, width, target, reachable } for each join that holds a batch.
-- In a workflow with reachable joins, `marks` counts the open steps at each site, and the plan's
-- `feeds` lists the sites that send to each.

function joins.mark(run, step, change)
  if not run.head.reachable then return end
  local marks = runs.edit(run, 'marks', {})
  local count = (marks[step.site] or 0) + change
  marks[step.site] = count > 0 and count or nil
end

-- Hands the target the oldest batch of each source that has one.
local function fire(run, id)
  local holding, planned = runs.edit(run, 'joins'), runs.plan(run).joins[id]
  local join = holding[id]
  local step = {
    site = join.target.site, queue = join.target.queue, role = 'join',
    values = {}, sources = {}, links = {}, laps = 0,
  }
  run.fired = run.fired or {}
  for i, site in ipairs(planned.sites) do
    local batch, more = steps.pop(run, site)
    if batch then
      for _, value in ipairs(batch.values) do step.values[#step.values + 1] = value end
      for _, link in ipairs(batch.links) do step.links[#step.links + 1] = link end
      step.sources[#step.sources + 1] = planned.sources[i]
      step.laps = math.max(step.laps, batch.laps)
      run.fired[batch.n] = step.links
      steps.forget(run, batch)
      if not more then join.filled = join.filled - 1 end
    end
  end
  if join.filled == 0 then holding[id], run.head.joining = nil, run.head.joining - 1 end
  steps.open(run, step)
end

function joins.is_planned(run, id)
  return runs.edit(run, 'joins', {})[id] or runs.plan(run).joins[id]
end

function joins.buffer(run, step, batch, payloads)
  local holding = runs.edit(run, 'joins', {})
  local join = holding[batch.join]
  if not join then
    local planned = runs.plan(run).joins[batch.join]
    join = { filled = 0, width = #planned.sites, reachable = planned.reachable }
    holding[batch.join], run.head.joining = join, (run.head.joining or 0) + 1
  end
  join.target = batch.target
  local kept = values.pick(run, payloads, batch.values)
  values.release(run, step.values)
  steps.leave(run, step)
  step.place, step.values, step.links, step.laps = 'join', kept, batch.links, batch.laps
  step.notes = nil
  if steps.push(run, step.site, step) then join.filled = join.filled + 1 end
  if join.filled == join.width then fire(run, batch.join) end
end

local function is_missing(run, site)
  return not runs.read(run, 'w:' .. site)
end

-- Walks upstream from a join's missing sources, or from its filled ones. Returns the other joins
-- whose buffers can reach them, or nil as soon as it meets a step that can reach a missing one.
local function upstream(run, id, of_missing)
  local plan, marks = runs.plan(run), runs.edit(run, 'marks', {})
  local sites, seen, others = plan.joins[id].sites, {}, {}
  for _, site in ipairs(sites) do seen[site] = true end
  -- Sources tend to arrive in order, so the last is the likeliest to settle it.
  for i = #sites, 1, -1 do
    local ahead = is_missing(run, sites[i]) == of_missing and { sites[i] } or {}
    while ahead[1] do
      local site = table.remove(ahead)
      if marks[site] and not is_missing(run, site) then
        others[string.match(site, '^g:([^:]*)')] = true
      elseif marks[site] and of_missing then
        return nil
      end
      for _, feeder in ipairs(plan.feeds[site] or {}) do
        if not seen[feeder] then seen[feeder], ahead[#ahead + 1] = true, feeder end
      end
    end
  end
  return others
end

-- Whatever can also reach a filled source would be bringing a loop's next round.
local function waits_only_for_next_round(run, id)
  local behind = upstream(run, id, false)
  for other in pairs(upstream(run, id, true)) do
    if not behind[other] then return false end
  end
  return true
end

-- Every join that this one waits for, however indirectly, or nil if one of them waits for a step.
local function awaited(run, id)
  local found, ahead = {}, { id }
  while ahead[1] do
    local others = upstream(run, table.remove(ahead), true)
    if not others then return nil end
    for other in pairs(others) do
      if not found[other] then found[other], ahead[#ahead + 1] = true, other end
    end
  end
  return found
end

local function oldest_batch(run, id)
  local oldest = math.huge
  for _, site in ipairs(runs.plan(run).joins[id].sites) do
    local batch = steps.first(run, site)
    if batch then oldest = math.min(oldest, batch.n) end
  end
  return oldest
end

-- A reachable join is due when it waits for no step, and for no join that does not also wait
-- for it. Of those, one that has all of this round goes first, and then the oldest batch.
local function next_due(run)
  local holding, waits = runs.edit(run, 'joins'), {}
  for id, join in pairs(holding) do
    if join.reachable then waits[id] = awaited(run, id) end
  end
  local due, due_batch = nil, math.huge
  for id, others in pairs(waits) do
    local is_last_in_line = true
    for other in pairs(others) do
      if not (waits[other] or awaited(run, other))[id] then is_last_in_line = false end
    end
    local batch = is_last_in_line and oldest_batch(run, id) or math.huge
    if is_last_in_line and next(others) and not waits_only_for_next_round(run, id) then
      batch = batch + run.head.steps
    end
    if batch < due_batch then due, due_batch = id, batch end
  end
  return due
end

-- Each firing opens a step, whose commit comes here again for any that are left.
function joins.fire_reachable(run)
  for _ = 1, 16 do
    local id = run.head.reachable and (run.head.joining or 0) > 0 and next_due(run)
    if not id then return end
    fire(run, id)
  end
end

-- The error for a run that would end with a join half filled.
function joins.stalled(run)
  if (run.head.joining or 0) == 0 then return nil end
  local id, id_batch = nil, math.huge
  for candidate, join in pairs(runs.edit(run, 'joins')) do
    -- A reachable join that is still holding waits for one that is not.
    local batch = join.reachable and math.huge or oldest_batch(run, candidate)
    if batch < id_batch then id, id_batch = candidate, batch end
  end
  local planned, missing = runs.plan(run).joins[id], {}
  for i, site in ipairs(planned.sites) do
    if is_missing(run, site) then missing[#missing + 1] = "'" .. planned.sources[i] .. "'" end
  end
  local named = table.concat(missing, ', ', 1, math.min(#missing, 20))
  if #missing > 20 then named = named .. ' and ' .. (#missing - 20) .. ' more' end
  return {
    'JoinStalled', "Join into '" .. planned.target .. "' stalled: " .. named
      .. ' never sent. If that branch may be skipped, pass wait="reachable".', '', planned.target,
  }
end
