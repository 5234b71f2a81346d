-- Replies with the position of the first of these segments that Redis has, or false.
--   ids

function ops.find_segment(request)
  for position, id in ipairs(request.ids) do
    if values.has_segment(id) then return position end
  end
end

-- Reads a chain backwards from a segment, as far as it exists.
--   id, most
-- Replies with a list of { id, previous or '', bytes }.

function ops.segments(request)
  local found, id, room = {}, request.id, SCHEMA.READ_BYTES
  while id and #found < request.most and room > 0 do
    local data, previous = values.segment(id)
    if not data then break end
    found[#found + 1] = { id, previous or '', data }
    id, room = previous, room - #data
  end
  return found
end
