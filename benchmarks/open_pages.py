"""The same feed with no page open, and with ten.

The ten are clients that ask for all that the page does, as often. Ten browsers would themselves take both
cores, so they belong on other machines. Run: python -m benchmarks.open_pages DATASET WORK
"""

import re
import sys
import threading
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from benchmarks.stations import station_from

PAGES, RATE_PER_S, SECONDS, REFRESH_S = 10, 30, 25, 0.7


def watch(url: str, stop: threading.Event, answered: list[str]) -> None:
    fetch, cached = build_opener(ProxyHandler({})).open, set()
    while not stop.wait(REFRESH_S):
        rejects = set(re.findall(r"rejects/\d+", fetch(url + "panel").read().decode()))
        for path in ("belt.jpg", *rejects - cached):
            with suppress(HTTPError):
                fetch(url + path).read()
                answered.append(path)
        cached |= rejects


def main(dataset: Path, work: Path) -> None:
    with station_from(dataset, work) as station, station.start() as daemon:
        daemon.wait_until_running()
        for pages in (0, PAGES):
            stop, answered, count = threading.Event(), [], RATE_PER_S * SECONDS
            for _ in range(pages):
                threading.Thread(target=watch, args=(daemon.page(), stop, answered), daemon=True).start()
            report = station.judged(station.feed(count, SECONDS), count)
            stop.set()
            print(
                f"{pages} pages, {len(answered)} pictures:",
                {key: report[key] for key in ("fed", "late", "latency_ms")},
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
