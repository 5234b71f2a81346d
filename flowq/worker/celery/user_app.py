"""Keeps the user's own Celery app, if there is one, in its place beside flowq's."""

from celery import _state


def defer_to_user_app() -> None:
    """Make the user's app the current one, so that its shared tasks keep their broker."""
    # flowq's app is made with `set_as_current=False`.
    for app in (_state.get_current_app(), *_state._get_active_apps()):
        if app.set_as_current:
            app.set_current()
            app.set_default()
            return
