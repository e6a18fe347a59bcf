"""The operator's page in Chromium, and the metrics beside it."""

import json
import signal
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pillgate.core.clock import now
from pillgate.rig.cutouts import canaries
from pillgate.rig.faults import Fault, Script
from tests.browser import chromium
from tests.kit import wait_for
from tests.line.station import fetch

BATCH = "<img src=x> & co"


@pytest.fixture
def cutouts(taught_cutouts):
    return [*taught_cutouts[:8], *canaries(taught_cutouts[0])]


@pytest.mark.browser
def test_the_page_follows_the_line_and_never_looks_well_when_it_is_not(station):
    def shows(words):
        return wait_for(lambda: words in browser.execute_script("return document.body.innerText"))

    def loaded(selector):
        return browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].filter(one => one.naturalWidth).length",
            selector,
        )

    with station.start() as daemon, chromium() as browser:
        daemon.wait_until_running()
        station.ask("batch", "start", BATCH)
        daemon.wait_until_running()
        browser.get(url := daemon.page(patience_s=30))
        shows("PASSING")
        station.judged(station.feed(40, seconds=2), 40)
        shows(f"Batch {BATCH}")
        wait_for(
            lambda: (
                shows("passed") and f"{daemon.status()['batch_counts']['good']} of " in browser.page_source
            )
        )
        wait_for(lambda: loaded("#rejects img") and loaded("#view img"))
        assets = browser.execute_script(
            "return performance.getEntriesByType('resource').map(one => one.name)"
        )
        assert all(asset.startswith(url) for asset in assets)
        assert abs(daemon.status()["light_drift"]) < 0.05

        station.rig.play(Script(faults=frozenset([Fault.PLC_UNPLUG]), faults_begin=now(), faults_last_s=600))
        shows("EJECTING EVERYTHING")
        shows("PLC LOST The PLC does not answer")
        assert fetch(url, "/health")[0] == 503
        daemon.process.send_signal(signal.SIGSTOP)
        shows("NO WORD FROM THE LINE")
        assert json.loads(fetch(url, "/health")[1])["state"] == "silent"
        daemon.kill()
        shows("NO CONNECTION")


def test_metrics_agree_with_status_and_nothing_can_be_changed(station):
    with station.start() as daemon:
        daemon.wait_until_running()
        url = daemon.page(patience_s=30)
        station.judged(station.feed(20, seconds=1), 20)

        def agrees():
            families = text_string_to_metric_families(fetch(url, "/metrics")[1].decode())
            counts = [
                one for family in families for one in family.samples if one.name == "pillgate_tablets_total"
            ]
            return sum(one.value for one in counts) == daemon.status()["tablets"]["seen"] > 0

        wait_for(agrees)
        wait_for(lambda: fetch(url, "/health")[0] == 200)
        assert fetch(url, "/", "POST")[0] == 405
        assert fetch(url, "/", Host="another.example")[0] == 400
        assert fetch(url, "/rejects/99999999999999999999")[0] == 404


def test_a_port_that_is_taken_stops_the_page_but_not_the_line(station):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        station.change(page={"port": taken.getsockname()[1]})
        with station.start() as daemon:
            daemon.wait_until_running()
            wait_for(lambda: "Correct page.port" in station.log.read_text())
