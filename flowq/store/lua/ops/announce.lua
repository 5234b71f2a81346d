-- Logs that attempts have begun. A quick one needs no such call, since its commit does that too.
--   leases

function ops.announce(request)
  for _, lease in ipairs(request.leases) do
    local run, step = leases.look(lease)
    if run and step.announced ~= step.attempt then steps.announce(runs.edit(run), steps.get(run, step.n)) end
  end
end
