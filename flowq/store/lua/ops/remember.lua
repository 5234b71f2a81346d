-- Records a call that a step has finished, for its later attempts, and what that call used.
--   lease
--   key, value   the call and its result
--   usage        model -> kind of token -> count
-- Replies false if the lease is stale.

local function add_usage(run, usage)
  local totals = hash.edit(runs.edit(run), 'usage', {})
  for model, counts in pairs(usage) do
    totals[model] = totals[model] or {}
    for kind, tokens in pairs(counts) do count(totals[model], kind, tokens) end
  end
  local parent = runs.parent(run)
  if parent then add_usage(parent, usage) end
end

function ops.remember(record)
  local run, step = leases.check(record.lease)
  if not run then return false end
  if record.key then
    local position = (step.calls and step.calls.count or 0) + 1
    series.put(run, 'calls', step, position, { key = record.key, values = { record.value } })
  end
  if record.usage then add_usage(run, record.usage) end
  return true
end
