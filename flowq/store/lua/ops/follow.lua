-- Reads a page of a run's events.
--   run, after (how many the reader has had)
--   most    how many, if fewer than a page
--   inbox   send this client the events to come
-- Replies with a snapshot that has `entries`.

local PAGE = 512

function ops.follow(follow)
  local run, refusal = runs.look(follow.run)
  if not run then return refusal end
  if follow.inbox and not run.head.ended then mail.subscribe(run, 'followers', follow.inbox) end
  local reply = runs.snapshot(run)
  reply.entries = log.read(run, follow.after + 1, follow.after + (follow.most or PAGE), SCHEMA.READ_BYTES)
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
