import fcntl
import gc
import json
import os
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from pillgate.core.progress import silently
from pillgate.rig.drawn import draw_dataset

pytest.register_assert_rewrite(
    "tests.kit",
    "tests.inference.kit",
    "tests.needs",
    "tests.virtual_line",
    "tests.plc.comparing",
    "tests.inference.gpu.networks",
)

from tests import kit  # noqa: E402
from tests.gentl.producer import build  # noqa: E402
from tests.kit import OVAL, STEPS, report_of, run_here  # noqa: E402

pytest_plugins = ["pytester", "tests.leaks", "tests.needs"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """It imports millions of lasting objects, which the garbage collector would walk again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """The files that need the taught recipe come first.

    Each xdist worker starts on its own part of the list, so one teaches while the other has work to do.
    """
    needing = {item.path for item in items if "taught" in item.fixturenames}
    items.sort(key=lambda item: item.path not in needing)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """For what is made once for all xdist workers. With PILLGATE_TEST_KEEP, later runs get it too."""
    if kept := os.environ.get("PILLGATE_TEST_KEEP"):
        return Path(kept).resolve()
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@contextmanager
def locked(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


@pytest.fixture(scope="session")
def dataset(shared_folder):
    with locked(shared_folder / "drawn") as folder:
        if not (done := folder.with_suffix(".done")).exists():
            draw_dataset(folder, OVAL, (70, 10, 3), seed=1, progress=silently)
            done.touch()
    return folder


@pytest.fixture(scope="session")
def taught(dataset, shared_folder):
    """A recipe from photographs, among which a chipped tablet and a copy have slipped; and teach's report."""
    with locked(shared_folder / "taught") as folder:
        if not (saved := folder / "report.json").exists():
            good = shutil.copytree(dataset / "train/good", folder / "good", dirs_exist_ok=True)
            shutil.copy(dataset / "test/chip/000.png", good / "slipped in.png")
            shutil.copy(good / "000.png", good / "zz copy.png")
            report = report_of("teach", good, "--out", folder / "recipe", "--steps", STEPS)
            saved.write_text(json.dumps(report))
    return folder / "recipe", json.loads(saved.read_text())


@pytest.fixture(scope="session")
def recipe_folder(taught):
    return taught[0]


@pytest.fixture(scope="session")
def demo(tmp_path_factory, wall_clock):
    """The demo's folder and its report. Its calibration and recipe serve every test of the whole line."""
    folder = tmp_path_factory.mktemp("work")
    return folder, report_of("demo", "--work", folder, "--steps", STEPS, "--seconds", 4, "--rate", 15)


@pytest.fixture(scope="session")
def work(demo):
    return demo[0]


@pytest.fixture
def pillgate(monkeypatch):
    """Runs commands in this process. So do the kit's `pillgate`, `report_of` and `refusal_of`."""
    monkeypatch.setattr(kit, "run_command", run_here)
    return run_here


@pytest.fixture
def memfd():
    """Shared memory for an image ring."""
    descriptor = os.memfd_create("test")
    yield descriptor
    os.close(descriptor)


@pytest.fixture(scope="session", autouse=True)
def no_installed_producers(tmp_path_factory):
    """A GigE producer on the developer's machine would broadcast."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GENICAM_GENTL64_PATH", str(tmp_path_factory.mktemp("producers")))
        yield


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The developer's own engines are neither used nor replaced."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PILLGATE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A background job ignores SIGINT and hands that on. A library or a command may take it over, too."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def producer(tmp_path_factory, toolchain):
    return build(tmp_path_factory.mktemp("area"))


@pytest.fixture(scope="session")
def line_producer(tmp_path_factory, toolchain):
    return build(tmp_path_factory.mktemp("line"), line_scan=True)
