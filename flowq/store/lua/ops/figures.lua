-- Counts the runs that were submitted lately, for each workflow and period.
--   workflows, period (ms), periods
-- Replies workflow -> counts, oldest first.

function ops.activity(request)
  local counts = {}
  for _, workflow in ipairs(request.workflows) do
    counts[workflow] = {}
    for i = 1, request.periods do
      local last, total = wall - (request.periods - i) * request.period, 0
      local low, high = string.format('(%d', last - request.period), string.format('(%d', last + 1)
      for _, status in ipairs(SCHEMA.STATUSES) do
        local name = index.name(false, status, index.workflow_facet(workflow))
        total = total + (buffer.ask('ZCOUNT', name, low, high) or 0)
      end
      counts[workflow][i] = total
    end
  end
  return counts
end

-- Reads the limits that are in use. Each has a timer that is due soon, which is how they are found.
--   buckets   to report on even if they have none
-- Replies bucket -> { state, holders (some), waiting }.

local SOON_MS, SCANNED, HOLDERS = 6000, 512, 9

local function usage_of(name)
  local holders, line, waiting = hash.open(key.limit .. name), lines.open(key.waiting .. name), 0
  local state = hash.get(holders, 'state')
  if not state then return nil end
  for _, group in ipairs(lines.groups(line)) do waiting = waiting + lines.depth(line, group) end
  if state.front then waiting = waiting + 1 end
  return { state = state, holders = hash.some(holders, HOLDERS), waiting = waiting }
end

function ops.limits(request)
  local found = {}
  for _, name in ipairs(request.buckets) do found[name] = usage_of(name) end
  for _, timer in ipairs(zset.range(key.timers, -math.huge, now + SOON_MS, SCANNED)) do
    local name = string.match(timer.member, '^limit:(.*)')
    if name then found[name] = found[name] or usage_of(name) end
  end
  return found
end
