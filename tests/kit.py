"""Things that many tests build."""

import io
import json
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from unittest.mock import patch

import cv2
import numpy as np

from pillgate.cli.app import main
from pillgate.imaging.alignment import learn_template, signature
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.product import Product, learn_geometry, shade_of
from pillgate.imaging.segmentation import belt_colour, find_contours
from pillgate.imaging.silhouette.learning import learn_silhouette
from pillgate.imaging.silhouette.segmenter import Segmenter
from pillgate.rig.cutouts import Truth, cut_out
from pillgate.rig.drawn import Design, draw_tablet
from pillgate.rig.sensor import Sensor

OVAL = Design()
ROUND = Design(220, 220, colour=(170, 70, 80), belt=(210, 210, 205), imprint="A7")
STEPS = 300

STATION = """\
calibration: calibration.json
camera:
  kind: shared-memory
  path: camera
  mm_per_px: 0.06
  max_delay_ms: 2
belt:
  lanes: 7
  max_speed_mm_s: 1030
gate:
  distance_mm: 150
  close_ms: 15
plc:
  port: plc
  mm_per_count: 0.05
  scan_ms: 5
"""


def run_apart(*arguments):
    command = [sys.executable, "-m", "pillgate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)


def run_here(*arguments):
    """In this process, which has the libraries loaded. That saves about a second."""
    with (
        patch.object(sys, "argv", ["pillgate", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
    ):
        try:
            main()
        except SystemExit as ended:
            status = ended.code or 0
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


run_command = run_apart


def pillgate(*arguments):
    """In a process of its own, unless the test has the fixture `pillgate`."""
    return run_command(*arguments)


def report_of(*arguments, run=pillgate):
    result = run(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal_of(*arguments, run=pillgate):
    """The one message of a command that was given bad input."""
    result = run(*arguments)
    assert result.returncode == 2, result.stderr
    assert result.stdout == ""
    [message] = [line for line in result.stderr.splitlines() if not line.endswith("...")]
    return message


def wait_for(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.02)
    return result


def assert_good_tablets_pass(report):
    """For the rig's count at the gate. A slow machine makes verdicts late, so some of that is allowed."""
    in_time = report["fed_good"] - report["late"]
    assert report["unproven_passes"] == 0, report
    assert in_time >= report["fed_good"] / 2, report
    assert report["fed_good"] - report["false_rejects"] > 2 / 3 * in_time, report


@cache
def tablet(design=OVAL, blemish=None, seed=0):
    return draw_tablet(design, blemish, np.random.default_rng(seed))[0]


def turned(picture, degrees, scale=1.0, shift=(0, 0)):
    height, width = picture.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, scale)
    matrix[:, 2] += shift
    return cv2.warpAffine(picture, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


@cache
def product_of(design=OVAL):
    return product_from([turned(tablet(design, seed=seed), 47 * seed) for seed in range(8)])


def product_from(pictures):
    silhouette = learn_silhouette(pictures)
    contours = [Segmenter(silhouette).contours(picture)[0] for picture in pictures]
    shades = list(map(shade_of, pictures, contours))
    geometry = learn_geometry(contours, shades, belt_colour(pictures[0]), colour=True, silhouette=silhouette)
    faces = list(map(signature, pictures, contours))
    return Product(geometry, learn_template(faces, oblong=geometry.oblong))


@cache
def cutout_of(design=OVAL, truth=Truth.GOOD):
    return cut_out("drawn", truth, tablet(design), find_contours(tablet(design))[0], 1.0)


def sensor_and_flat(design, pixel_format):
    sensor = Sensor([cutout_of(design)], np.array(design.belt), 0, pixel_format)
    empty = sensor.block(0, 1024)
    return sensor, FlatField(empty.reshape(-1, 2, *empty.shape[1:]).mean(axis=0), pixel_format)
