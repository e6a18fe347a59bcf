import csv
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import ValidationError
from typer.testing import CliRunner

from pillgate.cli.app import app
from pillgate.config.camera import GenTLSettings, PlaybackSettings, SharedMemorySettings
from pillgate.config.loader import known_keys, load_config
from pillgate.config.model import BeltMachine, IndexedMachine
from pillgate.config.plc import ModbusRtuConfig, ModbusTcpConfig, SerialConfig
from pillgate.core.errors import BadInput
from pillgate.daemon.control.server import Tasks, serving
from pillgate.daemon.station import Station
from pillgate.web.board import Board
from tests.kit import STATION
from tests.records.kit import batch_of, counted, judged, written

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
        STATION + 'recipe: ""\nrecipes: None\n',
        STATION + "  baud: 1.152e5\n  link: Serial\n  parity: NONE\n  address: none\n",
        STATION.replace("scan_ms: 5", "scan_ms: 5.000") + "  function_23: on\n  rs485_rts: No\n",
        STATION.replace("port: plc", "port: plc\xa0"),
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
            "line 11: gate.distanse_mm is not a known key. Did you mean gate.distance_mm",
        ),
        (STATION + "baud: 9600", "line 17: baud is not a known key. Did you mean plc.baud"),
        (
            STATION.replace("lanes: 7", "lanes: 70"),
            "line 8: belt.lanes is '70'. It should be less than or equal to 16",
        ),
        (STATION.replace("0.06", "0,06"), "line 5: camera.mm_per_px is '0,06'. Write a plain number"),
        (STATION.replace("150", "nan"), "line 11: gate.distance_mm is 'nan'"),
        (STATION.replace("  port: plc\n", ""), "line 13: plc.port is missing"),
        (STATION + "  link: modbus-tcp", "line 13: plc.address is missing"),
        (STATION.replace("  close_ms: 15\n", ""), "gate.close_ms is missing"),
        (STATION.replace("  scan_ms: 5\n", ""), "plc.scan_ms is missing"),
        (STATION.replace("0.05", "0.002"), "The gate is over 65535 counts away"),
        (STATION + "  port: other", "line 17: plc.port is already set on line 14"),
        (STATION.replace("  lanes", "\tlanes"), "line 8: YAML does not take tabs"),
        (
            STATION + "inference: &loop\n  threads: *loop",
            "line 18: inference.threads holds a list or a section",
        ),
        (STATION + "  link: CAN", "line 17: plc.link is 'CAN'. It should be 'serial', 'modbus-rtu', 'modbu"),
        (STATION.replace("shared-memory", "usb"), "line 3: camera.kind is 'usb'. It should be 'gentl', "),
        (STATION + "inference:\n  workers: 0", "line 18: inference.workers is '0'"),
        (STATION + "inference: fast", "line 17: inference is a section"),
        (STATION.replace(": cal", ":\xa0cal"), "line 1: YAML does not take no-break spaces"),
        (STATION + "recipie:", "line 17: recipie is not a known key. Did you mean recipe"),
        (STATION + "\ufeffpage:", "line 17: '\\ufeffpage' is not a known key"),
        (STATION + "page.port: 80", "line 17: page.port is the manual's name for it. Write `port:`"),
        (STATION + "records: {picture_quota_mb: 1,5}", "line 17: records.5 is not a known key. Write num"),
        (STATION + "records:\n  picture_quota_mb: 5.000", "line 18: records.picture_quota_mb is '5.000'"),
        (STATION + "  baud: 115.200", "That may mean 115.2 or 115200"),
        (STATION + "  baud: 115,200", "line 17: plc.baud is '115,200'. Write a whole number"),
        (STATION + "  rs485_rts: ja", "line 17: plc.rs485_rts is 'ja'. Write true or false"),
        (STATION + "page:\n  address: localhost", "line 18: page.address is 'localhost'. Write an IP"),
        (STATION.replace("0.06", ""), "line 5: camera.mm_per_px is empty"),
        (STATION.replace("lanes: 7", "lanes:7"), "line 8: 'lanes:7' is not a setting"),
        (STATION.replace("lanes: 7", "lanes = 7"), "line 8: 'lanes = 7' is not a setting"),
        (STATION.replace("  port", "\u3000port"), "line 14: YAML does not take full-width spaces"),
        (STATION.replace(": plc", ': "plc'), "line 14: A quote is left open"),
        (STATION + "---\n" + STATION, "line 17: `---` begins a second document"),
        ("", "holds no settings"),
        (STATION.encode() + b"# 40 \xb5s", "Save it as UTF-8"),
        (STATION + "#" * 70_000, "too large"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_mistake_gets_its_line_and_its_cure(load, typed, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(typed)


FEATURES = STATION.replace("  path", "  features: HERE\n  path")


@pytest.mark.parametrize(
    "typed",
    [
        "\n    - Mode: Off\n    - Level: 010\n    - Mode: no\n    - Load",
        "\n  - Mode: Off\n  - Level: '010'\n    Mode: no\n  - Load:\n  -",
        "\n    Mode: Off\n    Level: 010\n    Mode: no\n    Load:",
        "[Mode: Off, Level: 010, Mode: no, Load]",
    ],
)
def test_features_keep_their_order_their_repeats_and_their_text(load, typed):
    features = load(FEATURES.replace("HERE", typed)).camera.features
    assert features == (("Mode", "Off"), ("Level", "010"), ("Mode", "no"), ("Load", ""))


GENTL = STATION.replace("kind: shared-memory\n  path: camera", "serial: 00420\n  height: 128")
LINE_CAMERA = GENTL.replace("  height", "  line_rate_hz: 16000\n  height")
INDEXED = STATION.replace("  path", "  scan: triggered\n  path").replace("max_speed_mm_s", "cycle_ms")


def test_a_serial_number_keeps_its_zeros(load):
    assert load(LINE_CAMERA).camera.serial == "00420"


def test_a_batchs_name_keeps_its_zeros_from_the_command_to_the_page_and_the_reports(load, tmp_path):
    def start_batch(caller, name: str, product: str, lot: str, order: str):
        written(config.records.path, batch_of(name, judged(), counted(1)))
        return {"batch": name}

    def command(*arguments):
        arguments = *arguments, "--config", tmp_path / "station.yaml", "--json"
        return json.loads(CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout)

    config = load(STATION + "control_socket: control")
    with serving(config.control_socket, {"start_batch": start_batch}, Tasks(), lambda caller, _: caller):
        started = command("batch", "start", "00420")
    assert started == {"batch": "00420"}
    assert [one["name"] for one in command("batch", "list")["batches"]] == ["00420"]
    page, table = tmp_path / "report.html", tmp_path / "report.csv"
    assert command("report", "00420", "--html", page, "--csv", table)["batch"] == "00420"
    assert "00420" in page.read_text()
    [row] = csv.DictReader(table.read_text("utf-8-sig").splitlines())
    assert row["batch"].removeprefix("'") == "00420"  # the apostrophe keeps it text in a spreadsheet

    board = Board("station", config.records.path, lambda: None)
    idle = {"batch_counts": {}, "rate_per_s": 0, "latency_ms": {"p50": None}, "light_drift": None}
    board.post(idle | started | {"state": "running", "warnings": [], "cameras": []})
    assert b'<b id="batch">00420</b>' in board.page("panel.html")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (FEATURES.replace("HERE", "[Gamma=1]"), "line 4: camera.features holds 'Gamma=1'"),
        (FEATURES.replace("HERE", "[Gamma: [1]]"), "camera.features is nested too deeply"),
        (LINE_CAMERA.replace("height", "encoder_b: Line1\n  height"), "line 2: camera.encoder_a is missing"),
        (LINE_CAMERA.replace("height", "encoder_divider: 2\n  height"), "camera.encoder_a is missing"),
        (GENTL, "camera.trigger_source is missing"),
        (LINE_CAMERA.replace("  max_delay_ms: 2\n", ""), "camera.max_delay_ms is missing"),
        (STATION.replace("  max_delay_ms: 2\n", ""), "camera.max_delay_ms is missing"),
        (
            LINE_CAMERA.replace("height", "offset_x: 3\n  height"),
            "offset_x is '3'. It should be a multiple of 2",
        ),
        (LINE_CAMERA.replace("height", "pixel_format: YUV\n  height"), "pixel_format is 'YUV'. Use Mono"),
        (LINE_CAMERA.replace("height", "thin_window: yes\n  height"), "camera.frame_rate_hz is missing"),
        (STATION.replace("  kind: shared-memory\n", ""), "camera.path is not for a `gentl` camera"),
        (STATION.replace("  distance_mm: 150\n", ""), "gate.distance_mm is missing"),
        (INDEXED, "Remove plc.mm_per_count"),
        (INDEXED.replace("mm_per_count: 0.05", "batch: 4"), "Raise plc.batch"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_what_a_kind_of_camera_needs_is_asked_for(load, typed, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(typed)


def test_what_a_shared_memory_camera_cannot_take_is_known(load):
    strobed = load(STATION.replace("  path", "  strobe_line: Line1\n  offset_x: 0\n  path"))
    assert (strobed.camera.unapplied_keys, load(LINE_CAMERA).camera.unapplied_keys) == (
        ["camera.strobe_line"],
        [],
    )


WHOLE_INDEXED = INDEXED.replace("  mm_per_count: 0.05\n", "")


@pytest.mark.parametrize(
    ("typed", "classes"),
    [
        (STATION, (BeltMachine, SharedMemorySettings, SerialConfig)),
        (LINE_CAMERA + "  link: Modbus-RTU", (BeltMachine, GenTLSettings, ModbusRtuConfig)),
        (
            WHOLE_INDEXED.replace("shared-memory", "files") + "  link: modbus-tcp\n  address: 127.0.0.1",
            (IndexedMachine, PlaybackSettings, ModbusTcpConfig),
        ),
    ],
)
def test_each_kind_of_machine_camera_and_link_has_its_class(load, typed, classes):
    config = load(typed)
    assert (type(config), type(config.camera), type(config.plc)) == classes


def test_a_section_cannot_be_built_without_what_its_kind_needs():
    with pytest.raises(ValidationError, match="address"):
        ModbusTcpConfig(scan_ms=5, port="plc")
    with pytest.raises(ValidationError, match="trigger_source"):
        GenTLSettings(scan="triggered", mm_per_px=0.06, max_delay_ms=2)


def test_the_audited_facts_hold_every_key_whatever_the_kind(load):
    def facts_of(typed):
        return Station(load(typed), Path(), SimpleNamespace(id="r"), (SimpleNamespace(id="c"),)).facts

    belt, indexed = facts_of(STATION), facts_of(WHOLE_INDEXED)
    assert belt.keys() == indexed.keys() == facts_of(LINE_CAMERA).keys()
    assert (belt["belt.cycle_ms"], indexed["belt.max_speed_mm_s"], indexed["plc.mm_per_count"]) == (0, 0, 1)
    assert belt["inference.workers"] is None
    assert facts_of(STATION + "inference:\n  workers: 3") == belt | {"inference.workers": 3}


def test_every_missing_key_is_named_at_once(load):
    with pytest.raises(BadInput) as refusal:
        load("camera:\n  scan: area\n  mm_per_px:\n")
    assert set(re.findall(r"([\w.]+) is (?:missing|empty)", str(refusal.value))) == {
        "calibration",
        *("camera.mm_per_px", "camera.max_delay_ms", "camera.frame_rate_hz", "belt.max_speed_mm_s"),
        *("gate.distance_mm", "gate.close_ms", "plc.mm_per_count", "plc.scan_ms", "plc.port"),
    }


def test_the_manual_lists_every_key_and_its_example_loads(load):
    settings = [key for key in known_keys() if not any(other.startswith(f"{key}.") for other in known_keys())]
    assert re.findall(r"^\| `([\w.]+)`", MANUAL.partition("## Keys")[2], re.MULTILINE) == settings
    assert load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]).belt.lanes == 7
