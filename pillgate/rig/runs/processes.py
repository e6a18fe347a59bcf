"""Runs pillgate's own commands against the rig, and strikes the daemon from outside."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from pillgate.core.alarms import Alarm
from pillgate.core.clock import now
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed, PillgateError
from pillgate.core.processes import cpu_clock, die_with_parent

TURN_S = 0.002

READY_S = 90
FOR_A_PERSON = {Alarm.SORTING_UNPROVEN, Alarm.BATCH_DISTURBED, Alarm.RECORDS_LOST}

SIZE_MB = 256  # the records keep a recipe and a calibration too, and an area sensor's is large
MOUNT = 'mount -t tmpfs -o size=$1m tmpfs "$2" && echo mounted && exec cat'


class Throttle:
    """Holds a process to a share of the processor time that it used between `watch` and `tighten`."""

    def __init__(self, pid: int, share: float) -> None:
        self._process = os.pidfd_open(pid)
        self._share = share
        self._clock = cpu_clock(pid)
        self._released = threading.Event()
        self._holding = threading.Thread(target=self._hold, name="throttle", daemon=True)

    def watch(self) -> None:
        self._watched_at, self._used_then = now(), time.clock_gettime(self._clock)

    def tighten(self) -> None:
        self._holding.start()

    def _hold(self) -> None:
        with suppress(OSError):  # the process has been replaced
            began, used = now(), time.clock_gettime(self._clock)
            allowance = self._share * (used - self._used_then) / (began - self._watched_at)
            while not self._released.wait(TURN_S):
                is_ahead = time.clock_gettime(self._clock) - used > allowance * (now() - began)
                signal.pidfd_send_signal(self._process, signal.SIGSTOP if is_ahead else signal.SIGCONT)
            signal.pidfd_send_signal(self._process, signal.SIGCONT)

    def release(self) -> None:
        self._released.set()
        if self._holding.is_alive():
            self._holding.join()
        os.close(self._process)


def alarms_of(status: dict[str, Any]) -> set[str]:
    return {one["alarm"] for one in status["alarms"]}


def only_awaits_a_person(status: dict[str, Any]) -> bool:
    """Whether every alarm is latched, or is otherwise for a person to see to."""
    return all(one["latched"] or one["alarm"] in FOR_A_PERSON for one in status["alarms"])


def _failure(process: subprocess.Popen[bytes]) -> type[PillgateError]:
    return BadInput if process.returncode == BadInput.exit_status else CheckFailed


def _start(
    *arguments: object,
    output: IO[bytes] | None = None,
    errors: IO[bytes] | None = None,
    within: Sequence[str] = (),
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*within, sys.executable, "-P", "-m", "pillgate", *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=output or sys.stderr,  # our own standard output is kept for the report
        stderr=errors,
        preexec_fn=partial(die_with_parent, signal.SIGTERM),
    )


@contextmanager
def command(*arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    """Runs during the block, which then waits for it to succeed."""
    process = _start(*arguments)
    try:
        yield process
        if process.wait():
            # A command that fails says why itself, unless a signal ended it.
            raise _failure(process)(f"`{arguments[0]}` was killed." if process.returncode < 0 else "")
    finally:
        process.terminate()
        process.wait()


def run_command(*arguments: object) -> None:
    with command(*arguments):
        pass


def run_quietly(*arguments: object) -> None:
    """Shows the command's output only if it fails."""
    with tempfile.TemporaryFile() as output:
        process = _start(*arguments, output=output, errors=output)
        if process.wait():
            output.seek(0)
            raise _failure(process)(f"`{arguments[0]}` failed:\n{output.read().decode(errors='replace')}")


class DaemonProcess:
    def __init__(self, config: Path, control_socket: Path, log: Path, within: Sequence[str] = ()) -> None:
        """`within` is a command that runs it in a namespace."""
        self._within = within
        self._config, self._socket, self._log = config, control_socket, log
        self._frozen: list[int] = []  # a pidfd for each
        log.write_bytes(b"")
        self.start()

    def start(self) -> None:
        self._was_killed = False
        with self._log.open("ab") as log:
            self.process = _start("run", "--config", self._config, errors=log, within=self._within)

    def status(self) -> dict[str, Any] | None:
        try:
            return ask(self._socket, "status")
        except CheckFailed:
            return None

    def wait_until_running(self, state: str = "running") -> dict[str, Any]:
        return self._wait_until(lambda status: status["state"] == state)

    def wait_until_sound(self) -> dict[str, Any]:
        """Until no alarm stands but those that a person must see to."""
        return self._wait_until(lambda status: alarms_of(status) <= FOR_A_PERSON)

    def wait_until_started(self) -> dict[str, Any]:
        """It may still hold what an earlier run latched."""
        return self._wait_until(only_awaits_a_person)

    def _wait_until(self, condition: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
        give_up = now() + READY_S
        while not ((status := self.status()) and condition(status)):
            self.check_alive()
            if now() > give_up:
                raise CheckFailed(f"The daemon did not get ready. {self._end_of_log()}")
            time.sleep(0.1)
        return status

    def restart(self) -> None:
        self.close()
        self.start()

    def page(self, patience_s: float = 2) -> str | None:
        give_up = now() + patience_s
        while True:
            url: str | None = (self.status() or {}).get("page")
            if url or now() >= give_up:
                return url
            time.sleep(0.05)

    def check_alive(self) -> None:
        if not self._was_killed and self.process.poll() is not None:
            raise _failure(self.process)(f"The daemon has ended. {self._end_of_log()}")

    def _end_of_log(self) -> str:
        return f"{self._log} ends: " + self._log.read_text(encoding="utf-8").strip().rpartition("\n")[2]

    def kill(self) -> None:
        self._was_killed = True
        self.process.kill()
        self.process.wait()

    def _inference_pids(self) -> list[int]:
        """Of every worker in the pool: `inference`, `inference2` and so on."""
        status = self.status() or {"pids": {}}
        pids = [pid for name, pid in status["pids"].items() if name.startswith("inference")]
        if not pids or not all(pids):
            raise CheckFailed(f"The daemon had no inference process to strike. {self._end_of_log()}")
        return pids

    def throttle_inference(self, share: float) -> list[Throttle]:
        return [Throttle(pid, share) for pid in self._inference_pids()]

    def freeze_inference(self) -> None:
        self._frozen = [os.pidfd_open(pid) for pid in self._inference_pids()]
        for process in self._frozen:
            signal.pidfd_send_signal(process, signal.SIGSTOP)

    def thaw_inference(self) -> None:
        while self._frozen:
            process = self._frozen.pop()
            with suppress(ProcessLookupError):  # the daemon has replaced it
                signal.pidfd_send_signal(process, signal.SIGCONT)
            os.close(process)

    def close(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            self.kill()


class SmallDisk:
    """A tmpfs in a namespace of its own, for `disk-full`. `entrance` runs a command in that namespace."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        # It holds the namespace open until its input ends, as it does if the rig dies.
        unshare = ["unshare", "--map-root-user", "--mount"]
        mount = ["sh", "-c", MOUNT, "sh", str(SIZE_MB), str(folder.resolve())]
        self._holder = subprocess.Popen(unshare + mount, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout
        if not self._holder.stdout.readline():
            raise CheckFailed("--fault disk-full needs user namespaces. Allow them, or run it as root.")
        self.folder = Path(f"/proc/{self._holder.pid}/root{folder.resolve()}")
        self._filler = self.folder / "filler"
        self._emptied = threading.Event()
        self._filling: threading.Thread | None = None
        target = f"--target={self._holder.pid}"
        self.entrance = ["nsenter", target, "--user", "--mount", "--preserve-credentials", "--wd=."]

    def fill(self) -> None:
        self._emptied.clear()
        self._filling = threading.Thread(target=self._keep_full, name="filler", daemon=True)
        self._filling.start()

    def _keep_full(self) -> None:
        """It takes whatever the daemon frees, too."""
        with self._filler.open("wb", buffering=0) as file:
            while not self._emptied.wait(0.002):
                with suppress(OSError):
                    while file.write(bytes(1 << 20)):
                        pass
        self._filler.unlink()

    def empty(self) -> None:
        self._emptied.set()
        if self._filling:
            self._filling.join()

    def close(self) -> None:
        self.empty()
        self._holder.communicate()
