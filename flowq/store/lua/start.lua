-- Submits a run, unless its id is taken.
--   what life.start needs, and check_memory
-- Replies true, or with the meta of the earlier run that this repeats.

local function memory_used()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return 0 end -- an ACL may forbid INFO
  local limit = tonumber(string.match(info, '\nmaxmemory:(%d+)') or 0)
  return limit > 0 and string.match(info, 'used_memory:(%d+)') / limit or 0
end

function ops.start(start)
  local run, refusal = runs.look(start.id)
  if run then
    local same = run.head.flow == start.flow and runs.read(run, 'digest') == start.digest
    return same and run.meta or refuse('id_taken')
  end
  if refusal.refused ~= 'no_run' then return refusal end
  if start.check_memory then caller.memory_used = caller.memory_used or memory_used() end
  if (caller.memory_used or 0) > 0.8 then return refuse('crowded') end
  life.start(start)
  return true
end
