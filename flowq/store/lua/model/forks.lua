-- The effects that set a fork up. They are the commit of a step that is there for nothing else.
-- Steps keep the numbers that they had in the original, and get new names. client/fork/ decides
-- what is inherited.

local function renamed(run, seed, step)
  step.name, step.turn = lineage(run.spec.nonce, 'fork' .. step.n, step.site), seed.turn
  return step
end

function effects.kinds.inherit(run, _, effect)
  history.inherit(run, effect.step, effect.detail, effect.past)
end

-- A round of a join keeps its place among the others. A reachable join finds its rounds by origin.
function effects.kinds.seed_round(run, seed, effect)
  if plans.of(run).joins[effect.join].reachable then return end
  joins.open_round(run, effect.join, effect.target, seed.turn, nil, effect.n)
end

function effects.kinds.seed_batch(run, seed, effect)
  local batch, planned = effect.batch, plans.of(run).joins[effect.join]
  batch.name = lineage(run.spec.nonce, 'batch' .. effect.n, effect.source)
  if not planned.reachable then
    return joins.add_batch(run, steps.get(run, effect.n), effect.source, batch)
  end
  local origin = (batch.origins or EMPTY)[planned.parts_at]
  joins.place(run, effect.join, effect.target, seed.turn, origin, effect.source, batch)
end

-- A collector, some of whose results are inherited.
function effects.kinds.seed_map(run, seed, effect)
  maps.start(run, renamed(run, seed, effect.step), effect.source_site)
end

function effects.kinds.seed_result(run, _, effect)
  if effect.result.error then
    effect.result.name = lineage(run.spec.nonce, 'item' .. effect.n, effect.position)
  end
  maps.record(run, steps.get(run, effect.n), effect.position, effect.result)
end

function effects.kinds.seed_item(run, _, effect)
  maps.open_item(run, steps.get(run, effect.n), effect.position, effect.value)
end

-- Any other step. What it has gathered follows, and then the effect that lets it go.
function effects.kinds.seed_step(run, seed, effect)
  local step = renamed(run, seed, effect.step)
  if effect.wait then return waits.open(run, step, effect.wait) end
  steps.add(run, step)
end

function effects.kinds.seed_gathered(run, _, effect)
  series.put(run, 'gathered', steps.get(run, effect.n), effect.position, effect.entry)
end

function effects.kinds.seed_ready(run, _, effect)
  steps.begin(run, steps.get(run, effect.n), effect.delay)
end
