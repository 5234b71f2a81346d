-- A sorted set. `changes` has the new score of each changed member, or `false` if it is removed.

local KIND = { type = 'zset' }

function KIND.reset(handle)
  handle.changes, handle.change_count = {}, 0
end

function KIND.plan(handle)
  local added, removed, size = {}, {}, 0
  for member, score in pairs(handle.changes) do
    if score then
      if type(score) ~= 'number' then error(handle.name .. ' was given the score ' .. score) end
      added[size + 1], added[size + 2], size = score, member, size + 2
    elseif not handle.blank then
      removed[#removed + 1] = member
    end
  end
  if size > 0 then buffer.plan('ZADD', handle.name, added) end
  if removed[1] then buffer.plan('ZREM', handle.name, removed) end
end

function zset.open(name)
  return buffer.handle(name, KIND)
end

-- A score of `false` removes the member.
function zset.set(name, member, score)
  local handle = buffer.handle(name, KIND)
  if handle.changes[member] == nil then handle.change_count = handle.change_count + 1 end
  handle.changes[member], handle.changed = score or false, true
end

function zset.score(name, member)
  local handle = buffer.handle(name, KIND)
  local score = handle.changes[member]
  if score == nil then score = tonumber(buffer.read(handle, 'ZSCORE', member) or nil) end
  return score or nil
end

-- How many members Redis has, without the changes of this call.
function zset.stored_size(name)
  return buffer.read(buffer.handle(name, KIND), 'ZCARD') or 0
end

local function ascending(a, b)
  return a.score < b.score or (a.score == b.score and a.member < b.member)
end

local function descending(a, b)
  return ascending(b, a)
end

local function bound(score)
  return score == math.huge and '+inf' or score == -math.huge and '-inf' or score
end

local function merged(handle, stored, low, high, most, order)
  local found, changes = {}, handle.changes
  for i = 1, #stored, 2 do
    if changes[stored[i]] == nil then
      found[#found + 1] = { member = stored[i], score = tonumber(stored[i + 1]) }
    end
  end
  if handle.change_count == 0 then return found end
  for member, score in pairs(changes) do
    if score and score >= low and score <= high then
      found[#found + 1] = { member = member, score = score }
    end
  end
  table.sort(found, order)
  for i = #found, most + 1, -1 do found[i] = nil end
  return found
end

-- Returns up to `most` of { member, score } from `low` to `high`, lowest first.
function zset.range(name, low, high, most, skipped)
  local handle = buffer.handle(name, KIND)
  local stored = buffer.read(handle, 'ZRANGE', bound(low), bound(high), 'BYSCORE', 'LIMIT',
    skipped or 0, most + handle.change_count, 'WITHSCORES')
  return merged(handle, stored or EMPTY, low, high, most, ascending)
end

-- The same, highest first.
function zset.reverse_range(name, low, high, most)
  local handle = buffer.handle(name, KIND)
  local stored = buffer.read(handle, 'ZRANGE', bound(high), bound(low), 'BYSCORE', 'REV', 'LIMIT',
    0, most + handle.change_count, 'WITHSCORES')
  return merged(handle, stored or EMPTY, low, high, most, descending)
end

function zset.first(name, most)
  return zset.range(name, -math.huge, math.huge, most)
end

-- The members whose score, a time, has come.
function zset.due(name, most)
  return zset.range(name, -math.huge, now, most)
end
