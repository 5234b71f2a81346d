-- Announces a value that is about to be written in chunks. If no commit takes it up, it is swept.
--   value
--   run, growth   for a started run, about how many more bytes it will then hold
-- Replies true if Redis has the value already.

local ABANDONED_MS = 60000

function ops.stage(request)
  local value = request.value
  local is_there, run = values.is_complete(value), request.run and runs.look(request.run)
  if not is_there then
    if not request.run and not memory.admits_submission(value.size) then return refuse('crowded') end
    if run and not memory.admits_growth(run, request.growth) then return refuse('full') end
  end
  zset.set(key.staged, value.id, now + ABANDONED_MS + value.size / 1000)
  return is_there
end

-- Writes a chunk that has been admitted, where a full Redis refuses the plain command.
--   id, position, chunk

function ops.put_chunk(request)
  hash.set(hash.open(key.value .. request.id), tostring(request.position), request.chunk)
end

-- Deletes uploads whose commit will not come.
--   ids

function ops.unstage(request)
  for _, id in ipairs(request.ids) do values.sweep(id) end
end
