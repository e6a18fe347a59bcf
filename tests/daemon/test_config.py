import re
from pathlib import Path

import pytest

from pillgate.core.errors import BadInput
from pillgate.daemon.config_file import known_keys, load_config
from tests.kit import STATION

MANUAL = (Path(__file__).parents[2] / "docs/configuration.md").read_text()


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "station.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(tmp_path / "station.yaml")

    return load


@pytest.mark.parametrize(
    "typed",
    [
        STATION.encode("utf-8-sig"),
        STATION.encode("utf-16"),
        STATION.replace("\n", "\r\n"),
        STATION.replace("0.06", "6e-2"),
        STATION.replace("150", "0150"),
        STATION.replace("7", '"7"'),
        STATION + "recipe: ~\ninference:\n",
    ],
)
def test_a_file_as_people_type_it_means_the_same(load, typed):
    assert load(typed) == load(STATION)


def test_paths_are_beside_the_file_and_are_never_numbers_or_truths(load, tmp_path):
    assert load(STATION + "recipe: 007").recipe == tmp_path / "007"
    assert load(STATION + "recipe: no").recipe == tmp_path / "no"
    assert load(STATION + "recipe: ~/aspirin").recipe == Path.home() / "aspirin"


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (
            STATION.replace("distance", "distanse"),
            "line 9: gate.distanse_mm is not a known key. Did you mean gate.distance_mm",
        ),
        (STATION + "baud: 9600", "line 13: baud is not a known key. Did you mean plc.baud"),
        (
            STATION.replace("lanes: 7", "lanes: 70"),
            "line 6: belt.lanes is '70'. It should be less than or equal to 16",
        ),
        (STATION.replace("0.06", "0,06"), "line 4: camera.mm_per_px is '0,06'. Write a plain number"),
        (STATION.replace("150", "nan"), "line 9: gate.distance_mm is 'nan'"),
        (STATION.replace("  port: plc\n", ""), "line 10: plc.port is missing"),
        (STATION + "  link: modbus-tcp", "line 10: plc.address is missing"),
        (STATION.replace("0.05", "0.002"), "The gate is over 65535 counts away"),
        (STATION + "  port: other", "line 13: plc.port is already set on line 11"),
        (STATION.replace("  lanes", "\tlanes"), "line 6: YAML does not take tabs"),
        (
            STATION + "inference: &loop\n  threads: *loop",
            "line 14: inference.threads holds a list or a section",
        ),
        (STATION + "inference: fast", "line 13: inference is a section"),
        (STATION.replace(": cal", ":\xa0cal"), "line 1: YAML does not take no-break spaces"),
        ("", "holds no settings"),
        (STATION.encode() + b"# 40 \xb5s", "Save it as UTF-8"),
        (STATION + "#" * 70_000, "too large"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_mistake_gets_its_line_and_its_cure(load, typed, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(typed)


def test_the_manual_lists_every_key_and_its_example_loads(load):
    settings = [key for key in known_keys() if not any(other.startswith(f"{key}.") for other in known_keys())]
    assert re.findall(r"^\| `([\w.]+)`", MANUAL, re.MULTILINE) == settings
    assert load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]).belt.lanes == 7
