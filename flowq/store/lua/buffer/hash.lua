-- A hash, read a field at a time. A field holds text or a record, and `false` if it is absent.

local KIND = { type = 'hash' }

function KIND.reset(handle)
  handle.cells, handle.dirty, handle.absent = {}, {}, {}
end

function KIND.plan(handle)
  local set, unset, size = {}, {}, 0
  for field in pairs(handle.dirty) do
    local value = handle.cells[field]
    if type(value) == 'table' then value = next(value) ~= nil and pack(value) end
    if value then
      set[size + 1], set[size + 2], size = field, value, size + 2
    elseif not (handle.blank or handle.absent[field]) then
      unset[#unset + 1] = field
    end
  end
  handle.dirty = {}
  if size > 0 then buffer.plan('HSET', handle.name, set) end
  if unset[1] then buffer.plan('HDEL', handle.name, unset) end
end

function hash.open(name)
  return buffer.handle(name, KIND)
end

function hash.text(handle, field)
  local value = handle.cells[field]
  if value == nil then
    value = buffer.read(handle, 'HGET', field) or false
    handle.cells[field], handle.absent[field] = value, not value
  end
  return value
end

-- Reads several fields with one command, ahead of their use.
function hash.fetch(handle, ...)
  local fields, cells = { ... }, handle.cells
  local found = buffer.read(handle, 'HMGET', ...) or EMPTY
  for i, field in ipairs(fields) do
    if cells[field] == nil then cells[field], handle.absent[field] = found[i] or false, not found[i] end
  end
end

function hash.number(handle, field)
  return tonumber(hash.text(handle, field) or 0) or buffer.reject(handle.name, field)
end

-- Returns a record to look at, or nil.
function hash.get(handle, field)
  local value = hash.text(handle, field)
  if type(value) == 'string' then
    value = buffer.record(value) or buffer.reject(handle.name, field)
    handle.cells[field] = value
  end
  return value or nil
end

-- Returns a record, which is written back with whatever changes it gets. An empty one is deleted.
function hash.edit(handle, field, default)
  local record = hash.get(handle, field) or default
  if record then handle.cells[field], handle.dirty[field], handle.changed = record, true, true end
  return record
end

-- `false` deletes the field.
function hash.set(handle, field, value)
  handle.cells[field], handle.dirty[field], handle.changed = value, true, true
end

-- Sets a field that cannot exist yet, so that deleting it in the same call costs nothing.
function hash.add(handle, field, value)
  if handle.cells[field] == nil then handle.absent[field] = true end
  hash.set(handle, field, value)
end

-- Changes a field that holds a count, and deletes it at zero.
function hash.count(handle, field, change)
  local total = hash.number(handle, field) + change
  hash.set(handle, field, total ~= 0 and total)
  return total
end

-- How many fields Redis has, without the changes of this call.
function hash.stored_size(handle)
  return buffer.read(handle, 'HLEN') or 0
end

-- Returns up to `most` of the fields, in no order.
function hash.some(handle, most)
  local fields, seen = {}, {}
  local function offer(field)
    if #fields < most and not seen[field] and handle.cells[field] ~= false then
      fields[#fields + 1], seen[field] = field, true
    end
  end
  local deleted = 0
  for field in pairs(handle.dirty) do
    if handle.cells[field] then offer(field) else deleted = deleted + 1 end
  end
  for _, field in ipairs(buffer.read(handle, 'HRANDFIELD', most + deleted) or EMPTY) do
    offer(field)
  end
  return fields
end
