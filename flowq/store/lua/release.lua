-- Ends a lease that no commit has ended: Celery's ack and reject.
--   worker, token, outcome (see leases.release)
-- Replies true if that was an ordinary task's last crash.

function ops.release(request)
  return leases.release(request.worker, request.token, request.outcome)
end
