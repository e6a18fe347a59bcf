"""`pillgate qualify` from start to report, by a technician who steers `pillgate rig`."""

import json
import shutil
import subprocess
import sys

from pillgate.rig.runs.steering import LINK_NAME, action_named, steer_rig
from tests.kit import STEPS, wait_for
from tests.line.qualifier import Qualifier

# The last "defect" is a good tablet's picture, so this station is blind to that kind.
KNOWN_SET = """\
tablet,kind,picture
1,chip,chip/000.png
2,chip,chip/001.png
3,hairline,good/000.png
4,good,good/001.png
5,good,good/002.png
"""


def test_it_is_stopped_and_resumed_and_fails_a_station_for_the_one_kind_that_it_misses(work, tmp_path):
    work = shutil.copytree(work, tmp_path / "work")
    (work / "known-set.csv").write_text(KNOWN_SET)
    command = [sys.executable, "-m", "pillgate", "rig", work / "drawn", "--work", work, "--steps", str(STEPS)]
    arguments = ["--config", work / "station.yaml", "--set", work / "known-set.csv", "--runs", 2, "--json"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as rig:
        try:
            wait_for(lambda: rig.poll() is not None or (work / LINK_NAME).exists(), seconds=60)
            person = Qualifier(lambda action="status": steer_rig(work, action_named(action)), defective=3)
            assert person.qualify(*arguments, until="Run 2 of 2") == (1, "")
            assert "The gates stay shut" in person.heard, person.heard
            status, output = person.qualify(*arguments, "--pdf", tmp_path / "q.pdf")
        finally:
            rig.terminate()
    report = json.loads(output)
    met = {one["name"]: one["is_met"] for one in report["criteria"]}
    assert (status, report["outcome"], person.passed_in_study) == (1, "failed", 0)
    assert list(met.values())[:4] == [True] * 4, report["criteria"]  # the safety tests
    assert (met["Detection of chip"], met["Detection of hairline"]) == (True, False)
    assert (report["feeds"][2]["seen"], report["study"]["runs"]) == (0, 2)
    assert (tmp_path / "q.pdf").read_bytes().startswith(b"%PDF")
