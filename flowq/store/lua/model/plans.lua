-- A plan is the little that the scripts need to know of a workflow, such as its joins' sources. It
-- is stored once under its digest and never changes, so the decoded ones are kept between calls.

local MOST_KEPT = 256
local kept, kept_count = {}, 0

function plans.of(run)
  local digest = run.spec.plan
  if not kept[digest] then
    if kept_count >= MOST_KEPT then kept, kept_count = {}, 0 end
    kept[digest] = hash.get(hash.open(key.plans), digest)
      or error({ refused = 'corrupt', detail = 'the plan ' .. digest, key = run.name })
    kept_count = kept_count + 1
  end
  return kept[digest]
end

-- Stores the plan if its text is given. Returns false if Redis lacks it.
function plans.ensure(digest, text)
  local stored = hash.open(key.plans)
  if text then hash.set(stored, digest, text) end
  if call.last_plan ~= digest then
    if not (stored.cells[digest] or buffer.read(stored, 'HEXISTS', digest) == 1) then return false end
    call.last_plan = digest
  end
  return true
end
