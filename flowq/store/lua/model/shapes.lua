-- The shapes that one version of a workflow has had. They rank by when a worker first registered
-- them. One that nobody has registered is the newest, and one that has been released is the oldest.

local function rank(flow, shape)
  local known = hash.get(hash.open(key.shapes .. flow), shape)
  return known and known.rank or math.huge
end

function shapes.register(flow, shape, about)
  local all = hash.open(key.shapes .. flow)
  local known = hash.edit(all, shape, {})
  known.rank = known.rank or hash.count(hash.open(key.state), 'shapes', 1)
  known.about = about
end

function shapes.release(flow, shape)
  hash.edit(hash.open(key.shapes .. flow), shape, {}).released = true
end

-- Whether a worker with the shape `own` may take a step that needs `needed`, or a newer one.
function shapes.suffices(flow, own, needed)
  if own == needed or needed == '' then return true end
  local known = hash.get(hash.open(key.shapes .. flow), needed)
  return known and (known.released or rank(flow, own) > (known.rank or math.huge)) or false
end

function shapes.is_newer(flow, one, other)
  return rank(flow, one) > rank(flow, other)
end
