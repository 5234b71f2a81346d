-- Finds the old runs that a worker should convert, and in the end removes format 1's own keys.

local PAGE, SCANNED_KEYS = 16, 1000
-- While old workers live, a run is left to them unless one of its steps has been queued this long.
local OVERDUE_MS = 1000
local QUIET_MS = 1000
local LIVE, ENDED = { 'running', 'paused', 'idle' }, { 'failed', 'cancelled', 'completed' }
local OLD_STEMS = {
  'queue:', 'ready$', 'roster$', 'idle$', 'serves:', 'servers:', 'lease:', 'losses$', 'timers$',
  'cancelling$', 'holders:', 'starts:', 'line:', 'index:', 'expiry$', 'reply:',
}

local function some_of(name, most)
  return buffer.ask('SRANDMEMBER', migration.key(name), most) or EMPTY
end

-- The old keys are removed once nothing has happened for a while.
function migration.note_activity()
  hash.set(hash.open(key.migration), 'tidying', { due = now + QUIET_MS, cursor = '0' })
end

local function is_overdue(message)
  local id, nonce, n = migration.parse_ref(string.match(message, '^{"headers":{"id":"([^"]*)"'))
  local old = id and migration.old_head(id)
  local step = old and old.nonce == nonce and hash.get(hash.open(key.run .. id), 's:' .. n)
  if not (step and step.place == 'queue') then return nil end
  return wall - step.since >= OVERDUE_MS, id
end

local function find_overdue(found, worker)
  local stem = migration.key('queue:')
  for _, name in ipairs(some_of('ready', PAGE)) do
    local queue, flow = string.match(string.sub(name, #stem + 1), '^([^:]*):([^:]*)')
    local has_steps = string.sub(name, 1, #stem) == stem
    if has_steps and workers.takes(worker, { label = queue .. ':' .. flow .. ':' }) then
      local list = deque.open(name)
      local oldest, is_front = buffer.read(list, 'LRANGE', -4 * PAGE, -1) or EMPTY, true
      for i = #oldest, 1, -1 do
        local is_readable, is_due, id = pcall(is_overdue, oldest[i])
        if is_front and is_readable and is_due == nil then deque.pop(list) else is_front = false end
        if is_readable and is_due then found[#found + 1] = id end
        if is_due == false or not spend(8) then break end
      end
    end
    if call.budget <= 0 then return end
  end
end

-- Returns true if these indexes are empty.
local function find_listed(found, workflow, statuses)
  local is_empty = true
  for _, status in ipairs(statuses) do
    local name = migration.index_key(status, workflow)
    for _, each in ipairs(#found < 2 * PAGE and zset.first(name, PAGE) or EMPTY) do
      local run = hash.open(key.run .. each.member)
      if hash.text(run, 'format') == migration.OLD and not hash.text(run, 'damage') then
        found[#found + 1] = each.member
      else
        zset.set(name, each.member, false)
      end
    end
    is_empty = is_empty and zset.stored_size(name) == 0
  end
  return is_empty
end

-- Live runs go first. Returns true if any workflow is left.
local function find_any(found)
  local workflows, has_no_live = some_of('workflows', 2 * PAGE), {}
  for _, workflow in ipairs(workflows) do has_no_live[workflow] = find_listed(found, workflow, LIVE) end
  for _, workflow in ipairs(found[1] and EMPTY or workflows) do
    if find_listed(found, workflow, ENDED) and has_no_live[workflow] then
      migration.set_member(migration.key('workflows'), workflow, false)
    end
  end
  return workflows[1] ~= nil
end

-- Queues a dead worker's ordinary tasks again. Its steps are recovered with their runs.
local function retire(worker)
  local held = hash.open(migration.key('lease:' .. worker))
  local tokens = hash.some(held, 4 * PAGE)
  for _, token in ipairs(tokens) do
    local entry = hash.text(held, token)
    if string.byte(entry) >= 128 then
      local list, message = unpack(decode(entry))
      -- kombu's lists are for the priorities 0, 3, 6 and 9.
      local step = tonumber(string.match(list, '\6\22(%d)$') or 0) / 3
      queues.put_task({ list = list, step = step, message = message })
    end
    hash.set(held, token, false)
    if not spend(#entry / 512) then return end
  end
  if #tokens < 4 * PAGE then zset.set(migration.key('workers'), worker, false) end
end

local function escape(text)
  return (string.gsub(text, '[%%:@]', function(sign) return string.format('%%%02X', string.byte(sign)) end))
end

local function move_ending(text)
  local _, old_meta, status, problem, time, invocation, invoked, session, began = unpack(decode(text))
  local meta, id, workflow, version = migration.meta(old_meta)
  deque.push(deque.open(key.endings), pack({
    run = escape(id), flow = escape(workflow) .. '@' .. version, meta = meta, status = status, time = time,
    error = migration.error(problem), invocation = invocation, invoked = invoked or nil,
    session = session - 1, began = began or nil,
  }))
end

-- Returns true if the list had anything.
local function move_list(name, move)
  local list = deque.open(migration.key(name))
  local length = deque.length(list)
  for _ = 1, min(length, PAGE) do move(deque.pop(list)) end
  return length > 0
end

-- Old workers pass the messages of converted runs on to lists that nobody reads.
local function is_old_key(name)
  local format, rest = string.match(string.sub(name, #migration.base() + 1), '^([^:]*):(.*)$')
  if format == SCHEMA.FORMAT or format == migration.CONVERTING then return string.find(rest, '^queue:') end
  for _, stem in ipairs(format == migration.OLD and OLD_STEMS or EMPTY) do
    if string.find(rest, '^' .. stem) then return true end
  end
end

-- Returns true if there is more to do at once.
local function tidy()
  local state = hash.open(key.migration)
  local tidying = hash.edit(state, 'tidying', { due = now, cursor = '0' })
  if tidying.due > now then return false end
  local pattern = string.gsub(migration.base(), '%p', '\\%0') .. '[12]*'
  local cursor, names = unpack(buffer.ask('SCAN', tidying.cursor, 'MATCH', pattern, 'COUNT', SCANNED_KEYS))
  local starts = migration.key('starts:')
  for _, name in ipairs(names) do
    -- A rate's old starts count until their window has passed.
    local left = string.sub(name, 1, #starts) == starts and buffer.ask('PTTL', name) or 0
    if left > 0 then
      tidying.again = max(tidying.again or 0, now + left)
    elseif is_old_key(name) then
      buffer.plan_bare('UNLINK', name)
    end
  end
  tidying.cursor = cursor
  if cursor == '0' then
    hash.set(state, 'tidying', tidying.again and { due = tidying.again, cursor = '0' } or false)
  end
  return cursor ~= '0'
end

-- Does a little of the fleet's part of the migration.
--   worker, is_cautious (see has_old_workers)
-- Replies false if there is no old data, or { runs (to convert), has_more (ask again at once) }.
function ops.find_old(request)
  if not migration.is_under_way() then return false end
  local found, jobs = {}, hash.open(key.conversions)
  local converting = hash.some(jobs, 4 * PAGE)
  for _, root in ipairs(converting) do
    if hash.get(jobs, root).due <= now then found[#found + 1] = root end
  end
  if migration.has_old_workers(request.is_cautious) then
    find_overdue(found, request.worker)
    return { runs = found }
  end
  local dead = zset.first(migration.key('workers'), 1)[1]
  if dead then retire(dead.member) end
  local has_more = find_any(found) or dead ~= nil
  has_more = move_list('endings', move_ending) or move_list('rejected', queues.keep_rejected) or has_more
  if has_more or converting[1] then migration.note_activity() else has_more = tidy() end
  return { runs = found, has_more = has_more and not found[1] }
end

-- Lists the old runs that may have open requests, a page at a time.
--   after   how many of them to pass over
-- Replies { runs, after (to go on from, if there may be more) }.
function ops.find_asking_old(request)
  local found, skipped, most = {}, request.after, 16 * PAGE
  local workflows = migration.is_under_way() and buffer.ask('SMEMBERS', migration.key('workflows')) or {}
  table.sort(workflows)
  local seen = 0
  for _, workflow in ipairs(workflows) do
    for _, status in ipairs({ 'paused', 'running' }) do
      local name = migration.index_key(status, workflow)
      for _, each in ipairs(zset.range(name, -math.huge, math.huge, most - seen, skipped)) do
        local is_readable, old = pcall(migration.old_head, each.member)
        if is_readable and old and old.requests > 0 then found[#found + 1] = each.member end
        seen = seen + 1
      end
      if seen == most then return { runs = found, after = request.after + seen } end
      skipped = max(skipped - zset.stored_size(name), 0)
    end
  end
  return { runs = found }
end
