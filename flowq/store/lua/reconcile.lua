-- Requeues what Redis has leased to a worker but the worker does not hold, as after a restart
-- in which Redis lost its last writes.
--   worker, held (token -> true)

function ops.reconcile(request)
  for _, token in ipairs(call('HKEYS', key.lease .. request.worker)) do
    if not request.held[token] then leases.release(request.worker, token, 'returned') end
  end
end
