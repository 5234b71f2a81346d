-- A value is a payload, or the number of a large one that is stored once and counts its users.

local INLINE_BYTES = 1024

function values.retain(run, value)
  if type(value) == 'number' then
    local users = runs.edit(run, 'c:' .. value)
    users[1] = users[1] + 1
  elseif #value > INLINE_BYTES then
    local n = (run.head.blobs or 0) + 1
    run.head.blobs, run.cells['b:' .. n], run.cells['c:' .. n] = n, value, { 1 }
    return n
  end
  return value
end

-- Retains the payloads at the given positions, so that many steps can share one.
function values.pick(run, payloads, positions)
  local picked = {}
  for i, position in ipairs(positions) do
    picked[i] = values.retain(run, payloads[position])
    payloads[position] = picked[i]
  end
  return picked
end

function values.release(run, held)
  for _, value in ipairs(held) do
    if type(value) == 'number' then
      local users = runs.edit(run, 'c:' .. value)
      users[1] = users[1] - 1
      if users[1] == 0 then run.cells['b:' .. value], run.cells['c:' .. value] = false, false end
    end
  end
end

function values.payload(run, value)
  return type(value) == 'number' and runs.read(run, 'b:' .. value) or value
end
