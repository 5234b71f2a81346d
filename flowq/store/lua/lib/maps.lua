-- Maps. The collector's step is made first and carries the map:
-- { count, window, collect, line, item (what every item's step starts from), issued, done, page }.
--
-- The run's `gather` hash has the items in pages, `{n}/{page}`, and the results, `{n}:{item}`.

local function gather(run)
  run.gather = run.gather or { key = key.gather .. run.id, cells = {} }
  return run.gather
end

local function next_item(run, collector)
  local map = collector.map
  local field = collector.n .. '/' .. map.page
  run.pages = run.pages or {}
  local page = run.pages[field] or decode(runs.read(gather(run), field))
  run.pages[field], map.offset = page, map.offset + 1
  local item = page[map.offset]
  if map.offset == #page then
    gather(run).cells[field], map.page, map.offset = false, map.page + 1, 0
  end
  return item
end

-- Opens items until the window is full.
function maps.fill(run, collector)
  local map, item = collector.map, collector.map.item
  local wanted = math.min(map.count, map.done + map.window) - map.issued
  for _ = 1, math.min(wanted, BUDGET) do
    map.issued = map.issued + 1
    steps.open(run, {
      site = item.site, queue = item.queue, sources = item.sources, links = item.links,
      role = 'item', collector = collector.n, item = map.issued,
      values = { values.retain(run, next_item(run, collector)) },
    })
  end
  if wanted > BUDGET then timers.set_step(run, collector, 0) end
end

-- Lists reach the collector in the order they were sent, whichever finished first.
local function deliver(run, line)
  local collector = steps.first(run, line)
  while collector and collector.map.done == collector.map.count do
    steps.pop(run, line)
    timers.clear_step(run, collector)
    steps.enter(run, collector)
    collector = steps.first(run, line)
  end
end

function maps.start(run, line, collector, pages)
  local map = collector.map
  map.line, map.issued, map.done, map.page, map.offset = line, 0, 0, 1, 0
  collector.place, collector.values = 'map', {}
  steps.add(run, collector)
  run.head.maps = (run.head.maps or 0) + 1
  for i, page in ipairs(pages) do gather(run).cells[collector.n .. '/' .. i] = page end
  events.add(run, 'map_started', collector, nil, { steps.executor(map.item), map.count })
  steps.push(run, line, collector)
  maps.fill(run, collector)
  deliver(run, line)
end

function maps.collects(run, step)
  return steps.get(run, step.collector).map.collect
end

-- With an error, `payload` is the item that failed.
function maps.record(run, step, payload, link, error)
  local collector = steps.get(run, step.collector)
  gather(run).cells[collector.n .. ':' .. step.item] = { payload, link or false, error or false }
  collector.map.done = collector.map.done + 1
  maps.fill(run, collector)
  if collector.map.done == collector.map.count then deliver(run, collector.map.line) end
end

-- Results too many to delete one by one go with the whole hash, once no map is using it.
function maps.drop(run, collector)
  run.head.maps = run.head.maps - 1
  if run.head.maps == 0 then
    run.head.maps, run.gather = nil, { key = key.gather .. run.id, cells = {}, blank = true }
  elseif collector.map.count <= 16 * BUDGET then
    for i = 1, collector.map.count do gather(run).cells[collector.n .. ':' .. i] = false end
  end
end

function maps.flush(run)
  if run.gather.blank then call('UNLINK', run.gather.key) end
  write_hash(run.gather.key, run.gather.cells)
end
