-- Queues an ordinary Celery task, and wakes a worker for it.
--   list, step (its place among kombu's priorities, from 0), message

function ops.post(task)
  if memory.fullness(#task.message) > 1 then return refuse('full') end
  queues.put_task(task)
end
