-- An old run's head, meta and plan in today's terms, and how a listing shows old runs.

local HAS_ENDED = { completed = true, failed = true, cancelled = true }
local UNCHANGED = {
  'status', 'stopped', 'steps', 'invocation', 'invoked', 'began', 'resumes', 'idle_timeout', 'closed',
  'released', 'timed', 'attributes',
}

function migration.error(old)
  return old and { type = old[1], message = old[2], traceback = old[3], executor = old[4] } or nil
end

-- Returns the run's id, its nonce and the step's number.
function migration.parse_ref(ref)
  local id, nonce, n = string.match(ref or '', '^([^:]*):([^:]*):(%d+)$')
  return id, nonce, tonumber(n)
end

-- Returns the new meta, and the run's id, workflow and version. The old one is an array of seven.
-- Its last item has binary data, which Lua cannot decode, so those bytes are copied as they are.
function migration.meta(old)
  local at, id, workflow, version, instance, streaming, descendants = cmsgpack.unpack_limit(old, 6, 1)
  local fields = pack('instance', instance, 'streaming', streaming, 'descendants', descendants, 'trace')
  return '\132' .. fields .. string.sub(old, at + 1), id, workflow, version
end

-- Returns the old head, if the run is in the old format and untouched.
function migration.old_head(id)
  local run = hash.open(key.run .. id)
  hash.fetch(run, 'format', 'head', 'damage')
  if run.cells.format ~= migration.OLD or run.cells.damage then return nil end
  return hash.get(run, 'head') or buffer.reject(run.name, 'head')
end

-- Returns the spec and the head. The counts of steps and events are added as those are moved.
function migration.spec_and_head(run, old)
  local parent, _, node = migration.parse_ref(old.parent)
  local spec = {
    flow = old.flow, shape = '', nonce = old.nonce, digest = hash.text(run, 'digest'), created = old.created,
    retention = old.retention, meta = migration.meta(hash.text(run, 'meta')), record = old.record or nil,
    reachable = old.reachable or nil, parent = parent,
  }
  local head = {
    error = migration.error(old.error), ended = HAS_ENDED[old.status], node = node,
    resting = old.status == 'paused' or nil, session = old.session > 1 and old.session - 1 or nil,
  }
  for _, field in ipairs(UNCHANGED) do head[field] = old[field] or nil end
  return spec, head
end

-- Stores the run's plan, and returns its digest.
function migration.store_plan(run)
  local old = hash.text(run, 'plan')
  local digest, plan = string.sub(redis.sha1hex(old), 1, 16), decode(old)
  if not plans.ensure(digest) then
    for _, part in ipairs({ 'joins', 'feeds', 'partings', 'signals', 'signal_types' }) do
      plan[part] = plan[part] or {}
    end
    plans.ensure(digest, pack(plan))
  end
  spend(#old / 256)
  return digest
end

local function preview(id)
  local run, old = hash.open(key.run .. id), migration.old_head(id)
  if not old then
    local is_converting = run.cells.format == migration.CONVERTING
    return is_converting and { id = id, spec = hash.get(run, 'spec'), head = hash.get(run, 'head') } or nil
  end
  local spec, head = migration.spec_and_head(run, old)
  head.events, head.outputs, head.requests = old.events, old.outputs, old.requests > 0 and old.requests or nil
  head.waits = head.requests and { person = { count = head.requests, since = old.created } }
  return { id = id, spec = spec, head = head }
end

-- What a listing needs of a run that has not been converted, or nil. It changes nothing.
function migration.preview(id, query)
  local is_readable, run = pcall(preview, id)
  return is_readable and run and (query.kinds[2] or not run.spec.parent) and run or nil
end

-- Adds the old indexes that may have runs for the query.
function migration.add_indexes(names, query)
  if query.tags or not migration.is_under_way() then return end
  local workflows = query.workflow and { query.workflow }
    or buffer.ask('SMEMBERS', migration.key('workflows'))
  for _, workflow in ipairs(workflows or EMPTY) do
    for _, status in ipairs(query.statuses) do names[#names + 1] = migration.index_key(status, workflow) end
  end
end
