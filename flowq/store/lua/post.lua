-- Queues an ordinary Celery task, and wakes a worker for it.
--   list, message

function ops.post(task)
  queues.put(task.list, task.message)
end
