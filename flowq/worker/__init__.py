"""The worker: its step loop, its intake and its heartbeat.

Nothing here knows of Celery. `processes/` runs steps in child processes, and `celery/` makes a
Celery worker of both.
"""
