-- Closes a step, with everything that it did. This is also the ack of its Celery message.
--   lease
--   payloads     what the steps below pick their values from, by position
--   steps        its successors
--   events       { type, payload }...: outputs, and executor_completed
--   attributes   the executor's changed attributes, if they changed again
--   writes       { key, payload, the version that was read or false }... of shared state
--   requests     see requests.open
--   maps         { collector, pages }...
--   batch        { join, target, values, links, laps }: buffer these in a join
--   result       { payload, link }: a map item's
-- Replies false if the lease is stale, with the links of every batch if its join fired, else true.

local function check(run, commit)
  for _, write in ipairs(commit.writes or {}) do
    local version = tonumber(runs.read(run, 'n:' .. write[1]) or 0)
    if write[3] and write[3] ~= version then return refuse('state_conflict', write[1]) end
  end
  for _, request in ipairs(commit.requests or {}) do
    if runs.read(run, 'q:' .. request.id) then return refuse('request_id_taken', request.id) end
  end
  if commit.batch and not joins.is_planned(run, commit.batch.join) then
    return refuse('unplanned_join')
  end
end

local function write_state(run, step, commit)
  for _, write in ipairs(commit.writes or {}) do
    run.cells['v:' .. write[1]] = write[2]
    run.cells['n:' .. write[1]] = (runs.read(run, 'n:' .. write[1]) or 0) + 1
  end
  if commit.attributes then
    values.release(run, runs.edit(run, step.site, {}))
    run.cells[step.site], run.head.attributes = { values.retain(run, commit.attributes) }, true
  end
end

function ops.commit(commit)
  local run, step = leases.check(commit.lease)
  if not run then return false end
  local refusal = check(run, commit)
  if refusal then return refusal end

  leases.finish(run, step)
  write_state(run, step, commit)
  for _, event in ipairs(commit.events or {}) do
    events.add(run, event[1], step, event[2], step.collector)
  end
  for _, request in ipairs(commit.requests or {}) do requests.open(run, request) end
  for _, successor in ipairs(commit.steps or {}) do
    successor.values = values.pick(run, commit.payloads, successor.values)
    steps.open(run, successor)
  end
  for _, map in ipairs(commit.maps or {}) do maps.start(run, step.site, map[1], map[2]) end
  if commit.result then maps.record(run, step, commit.result[1], commit.result[2]) end
  if commit.batch then
    joins.buffer(run, step, commit.batch, commit.payloads)
  else
    steps.close(run, step)
  end
  life.settle(run)
  return run.fired and run.fired[step.n] or true
end
