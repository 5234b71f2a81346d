-- The operations that convert a family: a run, and the descendants that it still needs.
--
-- All of it is frozen, moved a page at a time, and then thawed. Its job is { root, size, moved,
-- thawed, owner, serial, due }. Only the owner may go on, and each operation must have the next
-- serial number. So a converter that is killed, overtaken or ahead of a failover does no harm.

-- With old workers about, a family must be frozen in one call, and this is the most that fit.
local MOST_AT_ONCE = 40
local PAGE, PAGE_BYTES = 256, 256 * 1024

local function jobs()
  return hash.open(key.conversions)
end

local function member(job, position)
  return deque.slice(deque.open_log(key.family .. job.root), position, position, job.size)[1]
end

local function root_of(id)
  local notes, old = hash.get(hash.open(key.run .. id), 'converting'), migration.old_head(id)
  if notes then return notes.root end
  local parent, nonce = migration.parse_ref(old and not old.released and old.parent)
  if not parent then return id end
  local stored = hash.open(key.run .. parent)
  local elder = migration.old_head(parent) or hash.get(stored, 'converting') and hash.get(stored, 'spec')
  return elder and elder.nonce == nonce and root_of(parent) or id
end

-- Returns { id, old head } of the family's first members, and whether an old worker may hold it.
local function survey(root)
  local found, position, is_leased = { { root, migration.old_head(root) } }, 1, false
  while found[position] do
    local id, old = unpack(found[position])
    local run = hash.open(key.run .. id)
    runs.blame(id)
    is_leased = is_leased or old.leased > 0
    for n in pairs(hash.get(run, 'children') or EMPTY) do
      if #found == MOST_AT_ONCE then return found, true end
      local child_id = hash.get(run, 's:' .. n).child
      runs.blame(child_id)
      local child = migration.old_head(child_id)
      if child and child.parent == id .. ':' .. old.nonce .. ':' .. n then
        found[#found + 1] = { child_id, child }
      end
      runs.blame(id)
    end
    position = position + 1
  end
  return found, is_leased
end

local function progress(job)
  local following = job.moved < job.size and member(job, job.moved + 1) or nil
  return { root = job.root, serial = job.serial, run = following }
end

-- Begins to convert a run's family, or takes over from a converter that has gone silent.
--   run, owner, lease (ms), is_cautious
-- Replies 'done', 'held' by an old worker, 'busy', or { root, serial, run (the next to move) }.
function ops.claim_old(request)
  if call.budget <= 0 then return 'busy' end
  runs.blame(request.run)
  if hash.text(hash.open(key.run .. request.run), 'damage') and not hash.get(jobs(), request.run) then
    return 'done'
  end
  local root = root_of(request.run)
  local job = hash.edit(jobs(), root)
  if job and job.due > now then return 'busy' end
  if not job then
    if not migration.old_head(root) then return 'done' end
    local family, may_be_held = survey(root)
    spend(4 * #family)
    if may_be_held and migration.has_old_workers(request.is_cautious) then return 'held' end
    job = hash.edit(jobs(), root, { root = root, size = 0, moved = 0, thawed = 0, serial = 0 })
    migration.note_activity()
    migration.while_frozen(root, function()
      for _, each in ipairs(family) do migration.freeze(job, unpack(each)) end
    end)
  end
  job.owner, job.due = request.owner, now + request.lease
  return progress(job)
end

local function owned(claim)
  local job = hash.get(jobs(), claim.root)
  if not (job and job.owner == claim.owner and job.serial == claim.serial) then return nil end
  job.serial, job.due = job.serial + 1, now + claim.lease
  return hash.edit(jobs(), claim.root)
end

local function source_of(id, is_gather)
  return hash.open(is_gather and migration.gather_key(id) or key.old_run .. id)
end

-- Reads fields of a frozen run's old records: those named, or else any that are left.
--   run, is_gather, fields
-- Replies with { field, value } for as many as fit. A large value is `true`: read it outside Lua.
function ops.read_old(read)
  local source, found, room = source_of(read.run, read.is_gather), {}, PAGE_BYTES
  for i, field in ipairs(read.fields or hash.some(source, PAGE)) do
    local size = buffer.read(source, 'HSTRLEN', field) or 0
    found[i], room = { field, size > PAGE_BYTES or hash.text(source, field) }, room - size
    if room <= 0 then break end
  end
  return found
end

local function apply(job, run, page)
  local source = source_of(run.id)
  for _, move in ipairs(page.moves) do migration.moves[move.kind](run, source, move, job) end
  for _, field in ipairs(page.used) do hash.set(source_of(run.id, page.is_gather), field, false) end
  if page.events == 0 then return end
  local old_log = deque.open(key.old_log .. run.id)
  if deque.length(old_log) < page.events then buffer.reject(old_log.name) end
  buffer.plan('LTRIM', old_log.name, { page.events, -1 })
end

local function conclude(run)
  if (run.head.events or 0) < hash.get(run, 'converting').events then buffer.reject(key.log .. run.id) end
  migration.forget(run.id)
end

-- Writes a page of a run's records in the new format, and deletes them in the old.
--   claim      root, owner, serial, lease
--   moves      each with a `kind` from `migration.moves`
--   uploads    the values in those that were written outside Lua
--   used, is_gather, events   the old fields, and how many old log entries, that these replace
--   is_last    the run has no more
--   damage     why the run cannot be moved. Its old records stay until it is deleted.
-- Replies false if the claim is stale, and otherwise like claim_old.
function ops.move_old(page)
  -- A converter that was overtaken discards its uploads, and this one may have the same.
  for _, upload in ipairs(page.uploads or EMPTY) do
    if not values.is_complete(upload) then return refuse('missing_value', upload.id) end
  end
  local job = owned(page.claim)
  if not job then return false end
  local id = member(job, job.moved + 1)
  if page.damage then runs.mark_damaged(id, page.damage) end
  migration.while_frozen(job.root, function()
    local run = runs.find(id)
    if run then apply(job, runs.edit(run), page) end
    if run and page.is_last then conclude(run) end
    if page.is_last or not run then job.moved = job.moved + 1 end
  end)
  return progress(job)
end

-- Lets some of a moved family go on, beginning with its root.
--   claim
-- Replies false if the claim is stale, 'done', or like claim_old.
function ops.thaw_old(request)
  local job = owned(request.claim)
  if not job then return false end
  repeat
    job.thawed = job.thawed + 1
    migration.thaw(member(job, job.thawed))
  until not spend(20) or job.thawed == job.size
  runs.blame(nil)
  if job.thawed < job.size then return progress(job) end
  hash.set(jobs(), job.root, false)
  buffer.drop(deque.open_log(key.family .. job.root))
  return 'done'
end
