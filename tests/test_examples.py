"""The workflows in workers/, run as scripts against a worker that found them by itself."""

import codecs
import subprocess
import sys

import pytest

from tests.conftest import short_folder
from tests.support.fleet import ROOT, Fleet


@pytest.fixture(scope="module")
def script():
    with short_folder() as folder, Fleet(folder) as fleet:
        fleet.start_worker(plain=True)

        def run(name, *arguments, typed=""):
            command = [sys.executable, ROOT / "workers" / f"{name}.py", *arguments]
            return subprocess.run(
                command, env=fleet.env, input=typed, capture_output=True, text=True
            )

        yield run


@pytest.mark.parametrize("arguments", [[], ["--local"]])
def test_the_diamond_ends_in_qux(script, arguments):
    assert script("diamond", *arguments).stdout == "Qux\n"


def test_triage_sends_each_ticket_to_its_desk(script):
    desks = [line.partition(":")[0] for line in script("triage").stdout.splitlines()]
    assert desks == ["Paged the on-call engineer", "Sent to billing", "Added to the backlog"]


def test_the_guesser_finds_the_number(script):
    assert script("guess").stdout == "Found 618 in 10 guesses.\n"


TEXT = "the café and the cat\n" * 80 + "1234\n"
REPORT = "3 pages, 400 words, most often the, café, and. Skipped: a.txt, page 3, has no words.\n"


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n\r\n").encode(),
        TEXT.replace("é", "e\u0301").encode(),
    ],
    ids=["clean", "from Windows", "decomposed"],
)
def test_documents_are_counted_and_published_on_approval(script, tmp_path, saved):
    (tmp_path / "a.txt").write_bytes(saved)
    assert script("documents", tmp_path, typed="y\n").stdout == f"Published: {REPORT}"


def test_documents_are_withheld_without_approval(script, tmp_path):
    (tmp_path / "a.txt").write_bytes(TEXT.encode())
    assert script("documents", tmp_path).stdout == f"Withheld: {REPORT}"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_document_in_another_encoding_is_named(script, tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes(TEXT.encode(encoding))
    done = script("documents", tmp_path)
    assert done.returncode == 1
    assert "a.txt is not UTF-8" in done.stderr
    assert "Traceback" not in done.stderr
