"""Commands that run out of memory."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.slow

# The limit is set once the libraries are in, so that it does not depend on how much they take.
COMMAND = """
import resource, sys
from pathlib import Path
import cv2, numpy as np
from pillgate.cli import app
from pillgate.imaging.files import read_picture

def work(**_):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + {spare_mb} * 10**6,) * 2)
    {work}

app.app = work
app.main()
"""
SIDE_PX = 4000


def run(work, spare_mb):
    program = COMMAND.format(work=work, spare_mb=spare_mb)
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)


def saved(path, **options):
    Image.fromarray(np.full((SIDE_PX, SIDE_PX, 3), 40, np.uint8)).save(path, **options)
    return f"read_picture(Path({str(path)!r}))"


@pytest.mark.parametrize(
    "work",
    ["np.ones(10**9)", "cv2.resize(np.ones((9, 9)), (30_000, 30_000))"],
    ids=["numpy", "OpenCV"],
)
def test_running_out_of_memory_gets_a_message(work):
    result = run(work, spare_mb=50)
    assert result.returncode == 2
    assert result.stderr.startswith("pillgate: There is not enough memory.")


@pytest.mark.parametrize(("name", "options"), [("large.png", {}), ("large.jpg", {"progressive": True})])
def test_a_picture_that_does_not_fit_is_named_and_not_called_broken(name, options, tmp_path):
    result = run(saved(tmp_path / name, **options), spare_mb=80)
    assert result.returncode == 2
    assert f"not enough memory to read {tmp_path / name}" in result.stderr


def test_reading_a_picture_takes_under_9_bytes_a_pixel(tmp_path):
    result = run(saved(tmp_path / "large.png"), spare_mb=9 * SIDE_PX**2 // 10**6)
    assert result.returncode == 0, result.stderr


def test_another_error_is_not_taken_for_a_lack_of_memory():
    assert "cv2.error" in run("cv2.resize(np.ones((9, 9)), (0, 0))", spare_mb=50).stderr
