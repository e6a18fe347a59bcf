import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.main import get_command

from pillgate.cli.app import app
from tests.kit import STATION, pillgate, refusal_of


def commands_of(group):
    for name, command in getattr(group, "commands", {}).items():
        yield name
        yield from (f"{name} {below}" for below in commands_of(command))


COMMANDS = get_command(app)


@pytest.mark.parametrize("command", list(commands_of(COMMANDS)))
def test_every_help_has_an_example(command, capsys):
    COMMANDS.main([*command.split(), "--help"], "pillgate", standalone_mode=False)
    assert f"Example: pillgate {command}" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["run", "check"])
def test_the_daemon_refuses_a_station_that_does_not_fit(command, work, recipe_folder, tmp_path):
    def refusal(station):
        (tmp_path / "station.yaml").write_text(station + "control_socket: control\n")
        return refusal_of(command, "--config", tmp_path / "station.yaml")

    station = STATION + f"recipe: {work}/recipe\n"
    assert "No such file" in refusal_of(command, "--config", tmp_path / "gone.yaml")
    assert "colour is not a known key" in refusal(station + "colour: red\n")
    assert "recipe is missing" in refusal(STATION)
    assert "pillgate calibrate" in refusal(station)
    shutil.copy(work / "calibration.json", tmp_path)
    assert "unknown scale" in refusal(STATION + f"recipe: {recipe_folder}\n")
    assert "taught at 0.06 mm" in refusal(station.replace("0.06", "0.07"))
    if command == "check":  # the daemon itself waits for its devices
        assert f"{tmp_path}/plc does not exist" in refusal(station)


@pytest.mark.parametrize(
    ("station", "cure"),
    [
        (STATION.replace("150", "60"), "gate.distance_mm"),
        (STATION.replace("scan_ms: 5", "scan_ms: 9"), "gate.max_position_error_mm"),
        (STATION.replace("1030", "100") + "  baud: 9600\n", "heartbeat"),
    ],
    ids=["near gate", "slow scan", "slow wire"],
)
def test_a_station_that_cannot_make_its_gate_does_not_run(work, tmp_path, station, cure):
    shutil.copy(work / "calibration.json", tmp_path)
    (tmp_path / "station.yaml").write_text(station + f"recipe: {work}/recipe\n")
    result = pillgate("run", "--config", tmp_path / "station.yaml")
    assert result.returncode == 1
    assert cure in result.stderr


@pytest.mark.usefixtures("pillgate")
def test_simulate_keeps_out_of_a_folder_that_is_not_its_own(dataset, tmp_path):
    (tmp_path / "station.yaml").write_text(STATION)
    assert "did not make" in refusal_of("simulate", dataset, "--work", tmp_path)


def test_it_tells_its_version():
    assert pillgate("--version").stdout == f"pillgate {version('pillgate')}\n"


def test_the_command_line_loads_no_slow_library_before_run_catches_signals():
    program = "import sys, pillgate.cli.app; print(*{'cv2', 'numpy', 'openvino', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
