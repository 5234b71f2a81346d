"""The workflows that `celery -A flowq worker` serves when it is started beside this package."""
