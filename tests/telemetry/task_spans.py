"""A worker that imports this also traces the Celery task around each step."""

import flowq

flowq.configure_telemetry("tasks-too", celery_task_spans=True)
