"""flowq as a user installs it: into a clean environment, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import flowq
from tests.support.fleet import ROOT, Fleet
from tests.support.pages import END_OF_BLOCK, Page

# The first run downloads every dependency.
pytestmark = pytest.mark.timeout(600)

# Without bytecode, each process would compile every dependency again.
CLEAN = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}


def run(*command, cwd, env=None):
    env = {"UV_SYSTEM_CERTS": "1", **(env or os.environ), **CLEAN}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(requirement, folder):
    uv, locked = find_uv_bin(), f"--constraints={ROOT / 'requirements.lock'}"
    run(uv, "venv", f"--python={sys.executable}", "env", cwd=folder)
    run(uv, "pip", "install", "--python=env", locked, requirement, cwd=folder)
    return folder / "env"


@pytest.fixture(scope="module")
def from_a_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # By way of the source distribution, which so has to be complete as well.
    run(find_uv_bin(), "build", f"--python={sys.executable}", "--out-dir=.", ROOT, cwd=folder)
    [wheel] = folder.glob("*.whl")
    return install(wheel, folder)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """The repository holds what `git add` would take from the work tree as it is now."""
    folder = tmp_path_factory.mktemp("git")
    git = ["git", f"--git-dir={folder / 'flowq.git'}", "-c", "commit.gpgsign=false"]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init", "--bare", cwd=folder)
    run(*git, "--work-tree=.", "add", ".", cwd=ROOT)
    run(*git, "--work-tree=.", "commit", "--no-verify", "--message=Snapshot", cwd=ROOT)
    return install(f"flowq @ git+{(folder / 'flowq.git').as_uri()}", folder)


@pytest.fixture(params=["from_a_wheel", "from_git"])
def environment(request):
    return request.getfixturevalue(request.param)


def files_in(package):
    found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in found}


def test_the_package_is_installed_whole_and_alone(environment):
    [package] = environment.glob("lib/*/site-packages/flowq")
    assert files_in(package) == files_in(ROOT / "flowq")
    assert {Path("py.typed"), Path("store/lua/main.lua")} <= files_in(package)
    assert not {"tests", "workers", "bench"} & {path.name for path in package.parent.iterdir()}


def test_the_demo_runs(environment, tmp_path):
    assert "Output: ['Qux']" in run(environment / "bin/flowq", "demo", cwd=tmp_path)


def test_the_ui_without_its_extra_says_how_to_get_it(from_a_wheel):
    done = subprocess.run([from_a_wheel / "bin/flowq", "ui"], capture_output=True, text=True)
    assert (done.returncode, 'pip install ".[ui]"' in done.stderr) == (2, True)


def test_the_readmes_workflow_runs_from_a_users_own_directory(environment, folder):
    page = Page("README.md")
    page.write_files(folder)
    (folder / "workers/__init__.py").unlink()  # which the README does not ask for
    python = environment / "bin/python"
    with Fleet(folder) as fleet:
        fleet.start_worker(cwd=folder, python=python, env=CLEAN)
        printed = run(python, "-c", page.script(), cwd=folder, env=fleet.env)
    assert printed.split(END_OF_BLOCK)[0] == page.blocks[0].output


def test_a_users_code_passes_strict_mypy_and_its_mistakes_do_not(from_a_wheel, tmp_path):
    code = (ROOT / "tests/typed_usage.py").read_text()
    assert [name for name in flowq.__all__ if f"flowq.{name}" not in code] == []
    (tmp_path / "usage.py").write_text(code)
    options = ["--strict", f"--python-executable={from_a_wheel / 'bin/python'}"]
    assert "Success" in run(sys.executable, "-m", "mypy", *options, "usage.py", cwd=tmp_path)


SLOW_FIRST_IMPORT = """
import sys, time
import flowq, flowq.store.connection

class SlowDisk:
    def find_spec(self, name, *_):
        if name == "redis":
            time.sleep(flowq.store.connection._CONNECT_SECONDS + 0.1)

flowq.store.connection._CONNECT_SECONDS = 2
sys.meta_path.insert(0, SlowDisk())
print(flowq.runs())
"""


def test_a_slow_first_import_is_not_taken_for_an_absent_redis(fleet):
    env = fleet.env | {"FLOWQ_REDIS_URL": f"{fleet.redis.url}?db=0"}  # redis-py reads options.
    assert run(sys.executable, "-c", SLOW_FIRST_IMPORT, cwd=ROOT, env=env) == "[]\n"
