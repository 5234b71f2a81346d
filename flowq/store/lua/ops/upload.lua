-- Announces a value that is about to be written in chunks. If no commit takes it up, it is swept.
--   value
--   run, growth   for a started run, about how many more bytes it will then hold
-- Replies true if Redis has the value already.

local ABANDONED_MS = 60000

local function refusal_to_grow(run_id, size, growth)
  local run = run_id and runs.look(run_id)
  if not run_id and not memory.admits_submission(size) then return refuse('crowded') end
  if run and not memory.admits_growth(run, growth) then return refuse('full') end
end

function ops.stage(request)
  local value = request.value
  local is_there = values.is_complete(value)
  local refusal = not is_there and refusal_to_grow(request.run, value.size, request.growth)
  if refusal then return refusal end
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

-- Adds segments to a chain. If no commit takes up the last one, they are swept.
--   previous   the segment before the first, if there is one
--   segments   each { id, bytes }
--   run, bytes
-- Replies false if `previous` has gone.

function ops.put_segments(request)
  local previous = request.previous
  if previous and not values.has_segment(previous) then return false end
  local refusal = refusal_to_grow(request.run, request.bytes, request.bytes)
  if refusal then return refusal end
  for _, segment in ipairs(request.segments) do
    values.add_segment(segment[1], segment[2], previous)
    previous = segment[1]
  end
  zset.set(key.staged, previous, now + ABANDONED_MS)
  return true
end
