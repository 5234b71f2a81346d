-- Ends a lease that no commit has ended: Celery's ack and reject.
--   worker, token, outcome (see leases.release)

function ops.release(request)
  leases.release(request.worker, request.token, request.outcome)
end
