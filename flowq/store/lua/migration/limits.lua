-- Keeps a limit whole while both releases use it. New workers count the slots and starts in the old
-- keys, and enter their own there, where old workers count them.

local LOOK_AGAIN_MS = 50

local function holders_key(bucket)
  return migration.key('holders:' .. bucket)
end

local function starts_key(bucket)
  return migration.key('starts:' .. bucket)
end

-- Has an old worker let its waiting steps through, if there is room now.
local function wake_old_line(old_limit)
  if buffer.ask('EXISTS', migration.key('line:' .. old_limit[1])) == 0 then return end
  zset.set(migration.key('timers'), 'limit:' .. pack(old_limit), wall)
  call.messages[migration.key('clock')] = '0'
end

-- Milliseconds to wait, if the bucket has no room once the old release's use is counted.
function migration.wait_for_room(bucket, promised)
  if not migration.is_under_way() then return nil end
  local state = bucket.state
  if state.concurrency then
    local old = (buffer.ask('SCARD', holders_key(bucket.name)) or 0) - (state.mirrored or 0)
    if old > 0 and old + (state.running or 0) + promised >= state.concurrency then return LOOK_AGAIN_MS end
  end
  if state.count then
    local starts = buffer.ask('ZCOUNT', starts_key(bucket.name), wall - state.window, '+inf') or 0
    starts = starts + (bucket.mirrored_starts or 0)
    if starts > 0 and starts + promised >= state.count then return LOOK_AGAIN_MS end
  end
end

-- Without old workers the old starts are left to expire, and count until they do.
function migration.mirror_start(bucket, ref)
  if not migration.is_under_way() then return end
  local name, has_old_workers = starts_key(bucket.name), migration.has_old_workers()
  local left = buffer.ask('PTTL', name)
  if not has_old_workers and left == -2 then return end
  bucket.mirrored_starts = (bucket.mirrored_starts or 0) + 1
  zset.set(name, ref .. '@' .. wall, wall)
  if left == -2 or has_old_workers and left >= 0 then migration.expire(name, bucket.state.window) end
end

function migration.mirror_slots(bucket)
  local state = bucket.state
  local before, slots = state.mirrored or 0, 0
  if state.concurrency and migration.is_under_way() and migration.has_old_workers() then
    slots = (state.running or 0) + (state.reserved or 0) + (state.claimed or 0)
  end
  for slot = min(before, slots) + 1, max(before, slots) do
    migration.set_member(holders_key(bucket.name), 'format 2, slot ' .. slot, slots > before)
  end
  state.mirrored = slots > 0 and slots or nil
  if slots < before then
    wake_old_line({ bucket.name, state.concurrency or 0, state.count or 0, state.window or 0 })
  end
end

-- The old step gives its slots up. One whose child is at work gets them again at once.
function migration.take_over_slots(run, step, old)
  local ref, wanted = run.id .. ':' .. step.name, {}
  for i, limit in ipairs(old.limits) do
    local bucket, concurrency, starts, window = unpack(limit)
    migration.set_member(holders_key(bucket), ref, false)
    if old.grant == 'reserved' then zset.set(starts_key(bucket), ref .. ':' .. old.attempt, false) end
    wake_old_line(limit)
    wanted[i] = {
      bucket = bucket, concurrency = concurrency > 0 and concurrency or nil,
      count = starts > 0 and starts or nil, window = starts > 0 and window or nil,
    }
  end
  if old.place == 'child' then limits.adopt(run, step, wanted) end
end
