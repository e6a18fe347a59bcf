"""The same feed with no page open, with ten, and with a technician at work on the console.

The ten are clients that ask for all that the page does, as often. Ten browsers would themselves take both
cores, so they belong on other machines. The technician pages through the rejects without pause, and keeps
a tuning and a report running. Run: python -m benchmarks.open_pages DATASET WORK
"""

import html
import re
import sys
import threading
from functools import partial
from pathlib import Path

import httpx2

from benchmarks.stations import station_from
from pillgate.rig.runs.logins import issue_logins

PAGES, RATE_PER_S, SECONDS, REFRESH_S = 10, 30, 25, 0.7
BATCH = "bench"


def watch(url: str, stop: threading.Event, answered: list[str]) -> None:
    with httpx2.Client(base_url=url, trust_env=False) as client:
        cached: set[str] = set()
        while not stop.wait(REFRESH_S):
            rejects = set(re.findall(r"rejects/\d+", client.get("panel").text))
            answered += [path for path in ("belt.jpg", *rejects - cached) if client.get(path).is_success]
            cached |= rejects


def work(password: str, url: str, stop: threading.Event, answered: list[str]) -> None:
    with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:

        def send(screen: str, action: str, **fields: str) -> None:
            token = re.findall(r'name="token" value="([^"]+)"', client.get(screen).text)[0]
            assert client.post(action, data={"token": token, **fields}).status_code == 303

        send("login", "log-in", name="technician1", password=password)
        while not stop.wait(REFRESH_S):
            send("tune", "start-tuning", name="recipe", sensitivity="1.05")  # refused while one runs
            send("reports", "make-report", batch=BATCH)
            pictures = re.findall(r'src="(picture[^"]+)"', client.get("tablets").text)
            answered += [path for path in ("trends", *pictures) if client.get(html.unescape(path)).is_success]


def main(dataset: Path, work_folder: Path) -> None:
    with station_from(dataset, work_folder) as station, station.start() as daemon:
        daemon.wait_until_running()
        password = issue_logins(station.rig.control_socket)["technician1"]
        station.ask("batch", "start", BATCH)
        url = daemon.page(patience_s=30)
        loads = {"no page": [], "ten pages": [watch] * PAGES, "a technician": [partial(work, password)]}
        for name, clients in loads.items():
            stop, answered, count = threading.Event(), [], RATE_PER_S * SECONDS
            threads = [threading.Thread(target=one, args=(url, stop, answered)) for one in clients]
            for thread in threads:
                thread.start()
            report = station.judged(station.feed(count, SECONDS), count)
            stop.set()
            for thread in threads:
                thread.join()
            drafts = len(list(station.config.parent.glob("records/drafts/[!.]*")))
            figures = {key: report[key] for key in ("fed", "late", "unproven_passes", "latency_ms")}
            print(f"{name}, {len(answered)} pictures, {drafts} drafts:", figures)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
