"""The checks that every test gets can fail. Each test here runs pytest on a few tests of its own."""

from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]


@pytest.fixture
def run(pytester, monkeypatch):
    def run(source, *options):
        plugins = "-p", "tests.leaks", "-p", "tests.needs"
        settings = "-c", PROJECT / "pyproject.toml", "--rootdir", pytester.path
        return pytester.runpytest_subprocess(pytester.makepyfile(source), *plugins, *settings, *options)

    monkeypatch.setenv("PYTHONPATH", str(PROJECT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("CI", raising=False)
    return run


LEAKY = """
import os, subprocess, threading, warnings
from tests import leaks

leaks.PATIENCE_S = 0.1
leaks.SHM = leaks.Path("shm").resolve()  # a leak in the real one would be laid to the test beside this
leaks.SHM.mkdir()
kept = []

def test_child():
    kept.append(subprocess.Popen(["sleep", "60"]))

def test_orphan():
    assert kept.pop().wait(10) < 0
    subprocess.run(["sh", "-c", "sleep 60 &"])

def test_thread():
    threading.Thread(target=threading.Event().wait, name="idler", daemon=True).start()

def test_memfd():
    os.memfd_create("forgotten")

def test_file():
    (leaks.SHM / "frames").touch()

def test_warning():
    os.memfd_create("not held against a test that has failed already")
    warnings.warn("outdated", DeprecationWarning)

def test_tidy():
    subprocess.run(["true"])
    os.close(os.memfd_create("closed"))
"""


def test_a_leak_or_a_warning_fails_its_own_test_and_no_other(run):
    result = run(LEAKY, "-vv")
    result.assert_outcomes(passed=6, errors=5, failed=1)
    result.stdout.fnmatch_lines_random(
        [
            "ERROR *::test_child - *the process * (sleep).",
            "ERROR *::test_orphan - *the process * (sleep).",
            "ERROR *::test_thread - *the thread idler.",
            "ERROR *::test_memfd - *the open /memfd:forgotten*",
            "ERROR *::test_file - *the shared memory */frames.",
            "FAILED *::test_warning - DeprecationWarning*",
        ]
    )


NEEDY = """
import pytest
from tests.needs import program

@pytest.fixture
def built(toolchain):
    return program("no-such-compiler")

def test_through_a_fixture(built):
    pass

def test_unmarked():
    program("sh")

@pytest.mark.gpu
def test_card():
    pytest.skip("no card")
"""


def test_a_fixture_marks_its_tests_and_an_unmarked_test_gets_no_tool(run):
    result = run(NEEDY, "-m", "not toolchain")
    result.assert_outcomes(deselected=1, failed=1, skipped=1)
    result.stdout.fnmatch_lines(["*sh is for tests with the marker*"])


def test_in_ci_only_a_gpu_test_may_skip(run, monkeypatch):
    monkeypatch.setenv("CI", "true")
    result = run(NEEDY, "-m", "toolchain or gpu")
    result.assert_outcomes(deselected=1, errors=1, skipped=1)
    result.stdout.fnmatch_lines(["Only a GPU test may skip in CI.*no-such-compiler is not installed"])
