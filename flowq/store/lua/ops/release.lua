-- Ends a lease that no commit has ended: Celery's ack and reject.
--   worker, token, outcome (see leases.release)
-- Replies true if that was an ordinary task's last crash.

function ops.release(request)
  return leases.release(request.worker, request.token, request.outcome)
end

-- Requeues what Redis has leased to a worker but the worker does not hold, as after a failover
-- in which Redis lost its last writes.
--   worker, held (token -> true)
-- Replies true when it has seen them all.

function ops.reconcile(request)
  return leases.release_all(request.worker, 'returned', request.held)
end

-- A worker hands back everything that it holds, at no fault of the steps.
--   worker
-- Replies true when nothing is left.

function ops.leave(request)
  return leases.retire(request.worker, 'returned')
end
