"""The tests of docs/how-to/pytest.md."""

import subprocess
import sys

from tests.support.pages import Page


def test_the_pages_tests_pass_and_leave_the_configured_redis_alone(fleet, tmp_path):
    Page("docs/how-to/pytest.md").write_files(tmp_path)
    command = [sys.executable, "-m", "pytest", "-W", "error"]
    done = subprocess.run(command, cwd=tmp_path, env=fleet.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " 4 passed " in done.stdout
    assert fleet.redis.client.dbsize() == 0
