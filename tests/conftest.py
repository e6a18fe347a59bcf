import shutil
import signal

import pytest
from hypothesis import settings

from pillgate.core.progress import silently
from pillgate.rig.drawn import draw_dataset

pytest.register_assert_rewrite(
    "tests.kit", "tests.virtual_line", "tests.plc.comparing", "tests.inference.gpu.networks"
)

from tests.gentl.producer import build  # noqa: E402
from tests.kit import OVAL, STEPS, report_of  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    draw_dataset(folder, OVAL, (70, 10, 3), seed=1, progress=silently)
    return folder


@pytest.fixture(scope="session")
def taught(dataset, tmp_path_factory):
    """A recipe from photographs, among which a chipped tablet and a copy have slipped; and teach's report."""
    folder = tmp_path_factory.mktemp("taught")
    good = shutil.copytree(dataset / "train/good", folder / "good")
    shutil.copy(dataset / "test/chip/000.png", good / "slipped in.png")
    shutil.copy(good / "000.png", good / "zz copy.png")
    return folder / "recipe", report_of("teach", good, "--out", folder / "recipe", "--steps", STEPS)


@pytest.fixture(scope="session")
def recipe_folder(taught):
    return taught[0]


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's folder and its report. Its calibration and recipe serve every test of the whole line."""
    folder = tmp_path_factory.mktemp("work")
    return folder, report_of("demo", "--work", folder, "--steps", STEPS, "--seconds", 4, "--rate", 15)


@pytest.fixture(scope="session")
def work(demo):
    return demo[0]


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


@pytest.fixture(scope="session", autouse=True)
def children_hear_ctrl_c():
    """A background job ignores SIGINT, and hands that on to what it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def producer(tmp_path_factory):
    return build(tmp_path_factory.mktemp("area"))


@pytest.fixture(scope="session")
def line_producer(tmp_path_factory):
    return build(tmp_path_factory.mktemp("line"), line_scan=True)
