"""What a test needs beyond Python: the wall clock, a toolchain or a browser.

Each need is a marker, and a fixture of the same name. A fixture that has a need asks for that fixture, and so
marks every test that uses it. `make test` runs the tests that have no need and are not `slow`, and
`make test-line` the others.
"""

import os
import shutil

import pytest

NEEDS = {
    "wall_clock": "runs against the real clock, so no other test may run beside it",
    "toolchain": "runs a compiler, a TensorRT build or systemd's tools",
    "browser": "drives Chromium",
}
_declared = set(NEEDS)  # by the running test; outside pytest anything goes


@pytest.fixture(scope="session")
def wall_clock():
    pass


@pytest.fixture(scope="session")
def toolchain():
    pass


@pytest.fixture(scope="session")
def browser():
    pass


def program(name, need="toolchain"):
    """The path of an installed program, for a test that has the need's marker."""
    assert need in _declared, f"{name} is for tests with the marker or the fixture `{need}`"
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def pytest_configure(config):
    for name, meaning in NEEDS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    config.addinivalue_line("markers", "slow: trains, compiles or starts processes for seconds")
    config.addinivalue_line("markers", "gpu: needs an NVIDIA card, and is the only kind that may skip in CI")


def pytest_itemcollected(item):
    for need in NEEDS.keys() & item.fixturenames:
        item.add_marker(need)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    _declared.clear()
    _declared.update(marker.name for marker in item.iter_markers())


def _forbid_skip(report):
    """CI must not go green for want of a tool."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Only a GPU test may skip in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else _forbid_skip(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
