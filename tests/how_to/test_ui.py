"""The two pages that mount the web UI behind a host's own login."""

import subprocess
import sys

import pytest

from tests.conftest import short_folder
from tests.support.fleet import Fleet
from tests.support.pages import Page
from tests.ui import flows, servers

ANSWER = {"answer": {"amount": 1, "note": "fine"}}

SETTINGS = """
from pathlib import Path

SECRET_KEY, ALLOWED_HOSTS, ROOT_URLCONF = "for a test", ["127.0.0.1"], "mysite.urls"
INSTALLED_APPS = [f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(__file__).with_name("db")}
}
"""
URLS = """
from django.contrib.auth.views import LoginView
from django.urls import path

urlpatterns = [path("accounts/login/", LoginView.as_view())]
"""
USERS = """
import django
from django.core.management import call_command

django.setup()
call_command("migrate", verbosity=0)
from django.contrib.auth.models import User

User.objects.create_superuser("admin", password="a")
User.objects.create_user("approver", password="b", is_staff=True)
User.objects.create_user("customer", password="c")
"""


@pytest.fixture(scope="module")
def fleet():
    with short_folder() as folder, Fleet(folder, [flows.__name__]) as started:
        started.start_worker(wait=False)
        yield started


def check_roles(approver, admin):
    run = flows.asking.submit("How much?")
    run.result(60)
    api = f"/api/runs/{run.id}"
    assert "How much?" in approver.get("/inbox").text
    assert approver.post(f"{api}/cancel").status_code == 403
    assert approver.post(f"{api}/requests/the%2Fverdict/answer", json=ANSWER).status_code == 204
    assert run.result(60).get_outputs() == ["1 fine"]
    assert [each["by"] for each in admin.get(api).json()["actions"]] == ["approver"]
    assert admin.delete(api).status_code == 204


def test_fastapis_own_login_guards_the_ui(fleet, monkeypatch):
    Page("docs/how-to/ui-in-fastapi.md").write_files(fleet.folder)
    monkeypatch.setenv("ADMIN_PASSWORD", "a")
    monkeypatch.setenv("APPROVER_PASSWORD", "b")
    with (
        servers.mounted(fleet, "backoffice:app", "/flowq") as url,
        servers.client(url, auth=("approver", "b")) as approver,
        servers.client(url, auth=("admin", "a")) as admin,
    ):
        for login in (None, ("admin", "b")):
            refused = admin.get("/", auth=login)
            assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Basic")
        check_roles(approver, admin)


def test_djangos_own_login_guards_the_ui(fleet):
    Page("docs/how-to/ui-in-django.md").write_files(fleet.folder)
    (fleet.folder / "mysite/settings.py").write_text(SETTINGS)
    (fleet.folder / "mysite/urls.py").write_text(URLS)
    env = fleet.env | {"DJANGO_SETTINGS_MODULE": "mysite.settings"}
    subprocess.run([sys.executable, "-c", USERS], cwd=fleet.folder, env=env, check=True)

    def log_in(web, username, password):
        sent_on = web.get("/inbox").next_request.url
        assert (sent_on.path, sent_on.params["next"]) == ("/accounts/login/", "/flowq/inbox")
        web.cookies["csrftoken"] = token = "t" * 32
        form = {"username": username, "password": password, "csrfmiddlewaretoken": token}
        return web.post(sent_on, data=form, follow_redirects=True).status_code

    with (
        servers.mounted(fleet, "mysite.asgi:application", "/flowq") as url,
        servers.client(url) as customer,
        servers.client(url) as approver,
        servers.client(url) as admin,
    ):
        assert log_in(customer, "customer", "c") == 403
        assert log_in(approver, "approver", "b") == log_in(admin, "admin", "a") == 200
        check_roles(approver, admin)
