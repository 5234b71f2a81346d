-- A worker hands back everything that it holds, at no fault of the steps.
--   worker
-- Replies true when nothing is left.

function ops.leave(request)
  return leases.retire(request.worker, 'returned')
end
