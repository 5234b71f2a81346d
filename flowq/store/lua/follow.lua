-- Reads a page of a run's events.
--   run, after (how many the reader has had)
--   most    how many, if fewer than a page
--   inbox   send this client the events to come
-- Replies { snapshot, entries }.

local PAGE_BYTES = 1024 * 1024

function ops.follow(follow)
  local run, refusal = runs.look(follow.run)
  if not run then return refusal end
  if follow.inbox and not life.has_ended(run) then
    local head = runs.open(follow.run).head
    head.followers = head.followers or {}
    for inbox in pairs(head.followers) do
      local listening = call('PUBSUB', 'NUMSUB', key.inbox .. inbox)[2] > 0
      head.followers[inbox] = listening or nil
    end
    head.followers[follow.inbox] = true
  end
  local last = follow.after + (follow.most or BUDGET) - 1
  local entries = call('LRANGE', key.log .. run.id, follow.after, last)
  return { runs.snapshot(run), (events.resolve(run, entries, PAGE_BYTES)) }
end
