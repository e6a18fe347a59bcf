"""A long feed with the records on and a page open. Then the daemon is killed, started again and stopped.

Run from the project's folder, on an idle PC: python -m benchmarks.soak DATASET WORK
WORK is a folder that `pillgate simulate DATASET --work WORK` has taught, with the same --rig. The status is 1
if a check failed.

The same round of tablets is fed again and again. Twice, amid a round, the daemon's wall clock jumps; that
needs a C compiler. The encoder, the camera's ticks and the sequence numbers start just below their wrap.
"""

import argparse
import re
import statistics
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from benchmarks.open_pages import watch
from benchmarks.stations import station_from
from pillgate.core.position import Span
from pillgate.plc.protocol import Code
from pillgate.rig.description import line_for, load_description
from pillgate.rig.faults import Script
from pillgate.rig.layout import CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.runs.processes import DaemonProcess
from pillgate.rig.runs.simulation import Trial
from tests.line.station import Station

WARM_UP_SHARE = 0.2
MOST_GROWTH = 0.02
JUMPS_DAYS = {0.5: +400, 0.75: -400}  # at these shares of the run
EXIT_S = 3
BETWEEN_S = 0.5  # from one round to the next, beyond the way to the gate
# Preloaded, it moves the wall clock of the daemon alone, by the seconds in a file.
CLOCK_C = """
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    static volatile long long *ahead;
    if (!real) {
        int file = open(CLOCK_FILE, O_RDONLY);
        ahead = mmap(0, sizeof *ahead, PROT_READ, MAP_SHARED, file, 0);
        close(file);
        real = dlsym(RTLD_NEXT, "clock_gettime");
    }
    int failed = real(clock, now);
    if (!failed && clock == CLOCK_REALTIME) now->tv_sec += *ahead;
    return failed;
}
"""


@dataclass(frozen=True)
class Round:
    at_gate: dict
    codes: dict[int, Code]  # by place in the feed, of the tablets that were judged in time
    has_jump: bool
    pids: frozenset[int]
    memory_mb: dict[str, float]  # of each process
    descriptors: int


def processes_of(daemon: DaemonProcess) -> dict[str, int]:
    return {name: pid for name, pid in daemon.status()["pids"].items() if pid}


def memory_mb(pid: int) -> float:
    """Pages that processes share are divided among them.

    Those of libraries are left out: they cannot leak, and their share changes when another program starts.
    """
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(r"^Pss_(?:Anon|Shmem): +(\d+)", rollup, re.M))) / 1024


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def shared_memory() -> set[str]:
    """What outlives its process, the rig's own aside."""
    named = {path.name for path in Path("/dev/shm").iterdir() if "-rig-" not in path.name}
    return named | {line.split()[1] for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]}


def left_behind(daemon: DaemonProcess, end, memory_before: set[str]) -> list:
    pids = processes_of(daemon)
    end()
    time.sleep(EXIT_S)
    return [*filter(is_running, pids.values()), *shared_memory() - memory_before]


def feed_rounds(
    station: Station, daemon: DaemonProcess, clock: Path, each_round: Trial, minutes: float
) -> list[Round]:
    rig, line = station.rig, each_round.view.line
    between_s = BETWEEN_S + each_round.view.gate_mm / line.speed_mm_s
    total = max(5, round(60 * minutes / (each_round.seconds + between_s)))
    jumps = {int(share * total): days for share, days in JUMPS_DAYS.items()}
    placements, rounds = each_round.placements(station.cutouts), []
    rig.play(Script(soiled=Span(0, 60 * minutes * line.speed_mm_s).shifted(rig.feed_from(0))))
    print("round    fed  passed  late  unproven  p99 ms       MB  descriptors")
    for number in range(total):
        referee = station.play(placements)
        time.sleep(each_round.seconds / 2)
        if number in jumps:
            set_clock(clock, jumps[number])
        at_gate = station.judged(referee, len(placements))
        daemon.check_alive()
        processes = processes_of(daemon)
        pids, memory = (
            frozenset(processes.values()),
            {name: memory_mb(pid) for name, pid in processes.items()},
        )
        descriptors = sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids)
        codes = {place: fate.judged.code for place, fate in enumerate(referee.fates) if fate.judged}
        rounds.append(Round(at_gate, codes, number in jumps, pids, memory, descriptors))
        print(
            "{:5} {fed:6} {passed:7} {late:5} {unproven_passes:9}".format(number + 1, **at_gate),
            f"{at_gate['latency_ms']['p99']!s:>7} {sum(memory.values()):8.1f} {descriptors:12}",
            f"  wall clock set to {jumps[number]:+} days" if number in jumps else "",
            flush=True,
        )
    return rounds


def with_own_clock(clock: Path) -> list[str]:
    """A command that runs another under the clock that `set_clock` sets."""
    clock.write_bytes(bytes(8))
    library = clock.with_suffix(".so")
    flags = "-shared", "-fPIC", "-D_GNU_SOURCE", f'-DCLOCK_FILE="{clock}"'
    subprocess.run(["cc", *flags, "-o", library, "-xc", "-", "-ldl"], input=CLOCK_C, text=True, check=True)
    return ["env", f"LD_PRELOAD={library}"]


def set_clock(clock: Path, days: int) -> None:
    with clock.open("r+b") as file:
        file.write((86_400 * days).to_bytes(8, sys.byteorder, signed=True))


def judge(rounds: list[Round], batch: dict) -> dict[str, bool]:
    """Each finding, and whether it is as it should be."""
    fed, passed, unproven = (
        sum(one.at_gate[key] for one in rounds) for key in ("fed", "passed", "unproven_passes")
    )
    days = (datetime.fromisoformat(batch["ended"]) - datetime.fromisoformat(batch["started"])).days
    return {
        f"{unproven} of {fed:,} passed unproven": not unproven,
        f"{passed:,} passed; the records have {batch['passed']:,} and {batch['unconfirmed']} unconfirmed": (
            0 < passed <= batch["passed"] + batch["unconfirmed"]
        ),
        f"{batch['seen']:,} are on record, with {batch['unseen']['mm']} mm unseen": (
            batch["seen"] == fed or batch["unseen"]["spans"] > 0
        ),
        "no process was replaced": len({one.pids for one in rounds}) == 1,
        f"the batch ended {days:+} days after it began, so the daemon saw the jump": days < -1,
    }


def judge_growth(rounds: list[Round]) -> dict[str, bool]:
    """From the first tenth of the rounds after the warm-up, to their last tenth."""
    warm = rounds[max(1, round(WARM_UP_SHARE * len(rounds))) :]
    each = 1 + len(warm) // 10
    first, last = warm[:each], warm[-each:]
    before, after = (
        {name: statistics.median(one.memory_mb.get(name, 0) for one in part) for name in first[0].memory_mb}
        for part in (first, last)
    )
    total, grown = sum(before.values()), {name: after[name] - before[name] for name in before}
    growth, tablets = sum(grown.values()), sum(one.at_gate["fed"] for one in warm[each:])
    by_process = ", ".join(f"{name} {mb:+.1f}" for name, mb in grown.items())
    # The page's requests come and go, so the fewest count.
    opened, still_open = (min(one.descriptors for one in part) for part in (first, last))
    return {
        f"{total:.1f} MB grew by {growth / total:+.2%} over {tablets:,} tablets (MB: {by_process})": (
            growth / total < MOST_GROWTH
        ),
        f"descriptors went from {opened} to {still_open}": still_open <= opened,
    }


def judge_jumps(rounds: list[Round]) -> dict[str, bool]:
    """Every round shows the same tablets, under fresh noise that can tip one at the threshold."""
    jumped, calm = ([one for one in rounds if one.has_jump is has_jump] for has_jump in (True, False))

    def oddities(own: Round) -> int:
        usual = {verdict for one in calm if one is not own for verdict in one.codes.items()}
        return len(own.codes.items() - usual)

    changed, by_noise = max(map(oddities, jumped)), max(map(oddities, calm))
    judged, fewest = [len(one.codes) for one in jumped], min(len(one.codes) for one in calm)
    return {
        f"rounds with a jump gave up to {changed} verdicts of their own; others, {by_noise}": (
            changed <= by_noise
        ),
        f"they judged {judged} in time, and the other rounds {fewest} or more": min(judged) >= fewest,
    }


def main(options: argparse.Namespace) -> int:
    view = CameraView(line=load_description(options.rig) if options.rig else line_for(options.rate))
    view.check()
    each_round = Trial(options.rate, options.round_seconds, 0.1, frozenset(), 0, Wiring(), view)
    with station_from(options.dataset, options.work, rehearsed=each_round) as station:
        faked = with_own_clock(clock := station.config.with_name("clock"))
        memory_before, stop = shared_memory(), threading.Event()
        with closing(DaemonProcess(station.config, station.rig.control_socket, station.log, faked)) as daemon:
            daemon.wait_until_running()
            station.ask("batch", "start", "soak")
            daemon.wait_until_running()
            page = threading.Thread(target=watch, args=(daemon.page(), stop, []), daemon=True)
            page.start()
            rounds = feed_rounds(station, daemon, clock, each_round, options.minutes)
            findings = {"the page answered throughout": page.is_alive()}
            stop.set()
            page.join()
            station.ask("batch", "end")
            findings |= judge(rounds, station.ask("report", "soak"))
            findings |= judge_growth(rounds) | judge_jumps(rounds)
            left = left_behind(daemon, daemon.kill, memory_before)
            findings[f"SIGKILL left {left or 'no process or shared memory'} behind"] = not left
            daemon.start()
            daemon.wait_until_running()
            left = left_behind(daemon, daemon.close, memory_before)
            findings[f"SIGTERM left {left or 'no process or shared memory'} behind"] = not left
    for finding, is_right in findings.items():
        print("ok    " if is_right else "FAILED", finding)
    return int(not all(findings.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", type=Path, help="a folder in MVTec layout")
    parser.add_argument("work", type=Path)
    parser.add_argument("--rig", type=Path, help="as for `pillgate simulate --rig`")
    parser.add_argument("--minutes", type=float, default=45)
    parser.add_argument("--rate", type=float, default=100, help="tablets a second, unless the gaps set it")
    parser.add_argument("--round-seconds", type=float, default=30, help="at most 50")
    sys.exit(main(parser.parse_args()))
