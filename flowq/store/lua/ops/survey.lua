-- Reads the state of the fleet.
-- Replies { now, wall, groups, workers, unreplicated, damaged }.

local GROUPS_PER_PAGE = 256

local function oldest(line, group)
  local message = not group.plain and lines.peek(line, group)
  local id, n = queues.identify(message or '')
  local run = id and runs.look(id)
  local step = run and steps.look(run, n)
  return step and step.since or nil
end

function ops.survey()
  local line, groups, fleet = queues.line(), {}, {}
  for _, group in ipairs(lines.groups(line, nil, GROUPS_PER_PAGE)) do
    local depth = lines.depth(line, group)
    if depth > 0 then
      groups[#groups + 1] = {
        label = group.label, depth = depth, since = oldest(line, group), workers = workers.count(group, 1024),
      }
    end
  end
  for i, each in ipairs(zset.first(key.workers, 1024)) do
    fleet[i] = { id = each.member, deadline = each.score, holds = leases.count(each.member) }
  end
  return {
    now = now, wall = wall, groups = groups, workers = fleet,
    unreplicated = replicas.missing(), damaged = hash.some(hash.open(key.damaged), 100),
  }
end
