from contextlib import ExitStack, closing

import pytest

from pillgate.acquisition.drivers.gentl.stream import GenTLCamera
from pillgate.config.camera import CameraSettings
from tests.gentl.producer import SOURCE_VARIABLE
from tests.gentl.source import start_source


@pytest.fixture(scope="module")
def lasting_source(tmp_path_factory, wall_clock):
    with closing(start_source(tmp_path_factory.mktemp("source") / "camera")) as source:
        yield source


@pytest.fixture
def source(lasting_source, monkeypatch, toolchain):
    monkeypatch.setenv(SOURCE_VARIABLE, str(lasting_source.path))
    return lasting_source


@pytest.fixture
def open_camera(producer, source):
    """Opens the test producer's camera. Further keywords are raw features."""

    def open_camera(settings=(), producer=producer, **features):
        usual = {"scan": "area", "frame_rate_hz": 200, "mm_per_px": 0.06, "max_delay_ms": 5, "buffers": 256}
        features = [(name, str(value)) for name, value in features.items()]
        given = {key: value for key, value in (usual | dict(settings)).items() if value is not None}
        return stack.enter_context(
            closing(GenTLCamera(producer, None, CameraSettings(**given, features=features)))
        )

    with ExitStack() as stack:
        yield open_camera
