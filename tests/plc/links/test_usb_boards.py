"""A board with its own USB ignores the baud rate. If it is slow, no reply outruns the wire to show it."""

from contextlib import closing

import pytest
import yaml

from pillgate.config.loader import load_config
from pillgate.daemon.bench import link as bench
from pillgate.daemon.devices import link_over, open_link
from pillgate.plc import commissioning
from pillgate.plc.links import ports
from pillgate.plc.links.text import encode_reply
from pillgate.plc.protocol import Reply, Request, State
from pillgate.rig.links import Pty
from tests.kit import STATION, wait_for

PICO, MEGA, FTDI = ("cdc_acm", "2e8a", "000a"), ("cdc_acm", "2341", "0042"), ("ftdi_sio", "0403", "6001")


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """A pty, with the entries that the kernel would make for this USB device."""

    def plug_in(driver, vendor, product, **keys):
        (interface := tmp_path / "usb1/1-2/1-2:1.0").mkdir(parents=True)
        (interface / "driver").symlink_to(tmp_path / "drivers" / driver)
        (interface.parent / "idVendor").write_text(f"{vendor}\n")
        (interface.parent / "idProduct").write_text(f"{product}\n")
        (tty := tmp_path / "tty" / (tmp_path / "plc").resolve().name).mkdir(parents=True)
        (tty / "device").symlink_to(interface)
        values = yaml.safe_load(STATION) | {"plc": {"port": "plc", "scan_ms": 5, "mm_per_count": 0.4, **keys}}
        (tmp_path / "station.yaml").write_text(yaml.safe_dump(values))
        return load_config(tmp_path / "station.yaml"), cable

    monkeypatch.setattr(ports, "TTYS", tmp_path / "tty")
    cable = Pty(tmp_path / "plc")
    yield plug_in
    cable.pull()


@pytest.mark.parametrize(
    ("device", "keys", "has_wire"),
    [(PICO, {}, False), (PICO, {"usb_uart": True}, True), (MEGA, {}, True), (FTDI, {}, True)],
)
def test_wire_time_narrows_the_counters_time_only_where_there_is_a_wire(plug_in, device, keys, has_wire):
    config, cable = plug_in(*device, **keys)
    time = 0.0
    with closing(open_link(config).port) as port:
        link = link_over(port, config.plc, lambda: time)
        link.send(Request(1, 2, 3, 4))
        time = 0.012
        cable.write(encode_reply(Reply(1, 2, 3, 500, State.TAKEN)))
        [(_, read)] = wait_for(link.receive)
    assert (read.earliest > 0.002, read.latest < 0.010) == (has_wire, has_wire)
    assert has_wire or read.length == pytest.approx(0.012)


@pytest.mark.parametrize(("device", "is_told"), [(PICO, True), (MEGA, False)])
def test_plc_test_names_the_key_where_wire_time_may_pass_for_turnaround(plug_in, device, is_told):
    config, _ = plug_in(*device)
    report = commissioning.LinkReport(9, 9, 0, None, {}, 400, {"p50": 21, "p90": 22, "max": 23})
    [fault] = bench._turnaround_faults(config, report, None)
    assert ("plc.usb_uart: true" in fault) == is_told
