"""The manual's examples run, and its links lead somewhere. `support/pages.py` has the rules."""

import re
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.fleet import ROOT, Fleet
from tests.support.pages import END_OF_BLOCK, Page, every_page

PAGES = every_page()


@pytest.fixture
def fleet(folder):
    with Fleet(folder) as started:
        yield started


@pytest.mark.parametrize("page", [p for p in PAGES if p.blocks], ids=lambda page: page.name)
def test_examples_run_and_print_what_the_page_says(page, fleet, tmp_path):
    page.write_files(tmp_path)
    if (tmp_path / "workers").exists():
        fleet.start_worker(cwd=tmp_path)
    (tmp_path / "page.py").write_text(page.script())

    command = [sys.executable, "-W", "error", "page.py"]
    done = subprocess.run(command, cwd=tmp_path, env=fleet.env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    # A warning in a finalizer or in another thread is printed, and leaves the exit code alone.
    assert not re.search(r"^\w*Warning: ", done.stderr, re.MULTILINE), done.stderr
    for block, printed in zip(page.blocks, done.stdout.split(END_OF_BLOCK)[:-1], strict=True):
        if block.output is not None:
            assert printed == block.output, f"{page.name}:{block.line}"


def anchors(path):
    headings = re.findall(r"^#+ (.*)", Page(path.relative_to(ROOT)).prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = (page.path.parent / unquote(url.path)).resolve() if url.path else page.path
    return target.exists() and (not url.fragment or url.fragment in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_images_resolve(page):
    text = re.sub(r"`[^`]*`", "", page.prose)
    links = re.findall(r'(?:\]\(|\b(?:src|href)=")([^\s)"]+)', text)
    assert [link for link in links if not resolves(page, link)] == []
