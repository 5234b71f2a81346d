-- Reads a page of a run's events.
--   run, after (how many the reader has had)
--   most    how many, if fewer than a page
--   inbox   send this client the events to come
-- Replies with a snapshot that has `entries`.

local PAGE, SHORT_PAGE = 512, 16

function ops.follow(follow)
  local run, refusal = runs.look(follow.run)
  if not run then return refusal end
  if follow.inbox and not run.head.ended then mail.subscribe(run, 'followers', follow.inbox) end
  local reply = runs.snapshot(run)
  -- Readers who come together share the call's budget.
  local most = follow.most or (call.budget > 0 and PAGE or SHORT_PAGE)
  reply.entries = log.read(run, follow.after + 1, follow.after + most, SCHEMA.READ_BYTES)
  spend(#reply.entries / 2 + values.total_size(reply.entries) / 2048)
  return reply
end

-- Reads the entries at some positions, as far as they fit one read.
--   run, positions

function ops.entries(read)
  local run, refusal = runs.look(read.run)
  if not run then return refusal end
  local entries, room = {}, SCHEMA.READ_BYTES
  for i, position in ipairs(read.positions) do
    entries[i] = log.at(run, position) or false
    room = room - #(entries[i] or '')
    if room <= 0 then break end
  end
  return entries
end
