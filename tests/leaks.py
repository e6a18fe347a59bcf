"""Fails a test that leaves a child process, a thread or shared memory behind."""

import ctypes
import gc
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

SHM = Path("/dev/shm")
PATIENCE_S = 5  # what has been told to end may take a moment
PR_SET_CHILD_SUBREAPER = 36
# Python and tqdm each start one of these on first use, and keep it until the process ends.
LASTING_CHILD, LASTING_THREAD = "multiprocessing.resource_tracker", "TMonitor"
POOLED_THREAD = "WorkerThread"  # anyio's, which ends by itself when it has been idle
HAS_FAILED = pytest.StashKey[bool]()


def children():
    """The process ids, including those of children that have ended and were never waited for."""
    pids = set()
    for path in Path("/proc/self/task").glob("*/children"):
        with suppress(OSError):  # the thread has ended
            pids.update(map(int, path.read_text().split()))
    return pids


def memory_held(pid="self"):
    """The names of the memfds and the files in /dev/shm that a process has open, by inode."""
    held = {}
    for descriptor in os.scandir(f"/proc/{pid}/fd"):
        with suppress(OSError):  # it has been closed
            name = os.readlink(descriptor.path)  # noqa: PTH115 (a Path for each would slow every test)
            if name.startswith(("/memfd:", f"{SHM}/")):
                held[descriptor.stat().st_ino] = name
    return held


def used_by_others(entries):
    """Those entries of /dev/shm that another program, or another run of the tests, has open or mapped."""
    inodes, others = set(), set(psutil.pids()) - {os.getpid()}
    for pid in others:
        with suppress(OSError):
            inodes.update(memory_held(pid))
            maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
            inodes.update(int(line.split()[4]) for line in maps if f" {SHM}/" in line)
    # A rig's folder is its process's, even while nothing in it is open.
    rigs = tuple(f"pillgate-rig-{pid}-" for pid in others)
    used = {entry for entry in entries if entry.name.startswith(rigs)}
    for entry in entries:
        try:
            if any(path.lstat().st_ino in inodes for path in (entry, *entry.glob("*"))):
                used.add(entry)
        except OSError:  # its owner is removing it, or is another user
            used.add(entry)
    return used


class Inventory:
    """What there was before a test."""

    def __init__(self):
        self._children = children()
        self._threads = set(threading.enumerate())
        self._memory = memory_held()
        self._entries = set(SHM.iterdir())

    def new_children(self):
        running = []
        for pid in children() - self._children:
            with suppress(psutil.NoSuchProcess, ChildProcessError):
                has_ended = os.waitpid(pid, os.WNOHANG)[0]
                if not has_ended and LASTING_CHILD not in " ".join(psutil.Process(pid).cmdline()):
                    running.append(psutil.Process(pid))
        return running

    def leaks(self):
        threads = set(threading.enumerate()) - self._threads
        entries = set(SHM.iterdir()) - self._entries
        if entries:
            entries -= used_by_others(entries)
        return [
            *(f"the process {child.pid} ({child.name()})" for child in self.new_children()),
            *(
                f"the thread {one.name}"
                for one in threads
                if type(one).__name__ not in (LASTING_THREAD, POOLED_THREAD)
            ),
            *(f"the open {name}" for inode, name in memory_held().items() if inode not in self._memory),
            *(f"the shared memory {entry}" for entry in entries),
        ]


def pytest_exception_interact(node):
    node.stash[HAS_FAILED] = True


@pytest.fixture(scope="session")
def orphans_are_adopted():
    """A process whose parent has died then becomes a child of this one, where it is noticed."""
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


@pytest.fixture(autouse=True)
def nothing_leaks(request, orphans_are_adopted):
    before = Inventory()
    yield
    if not before.leaks():
        return
    request.node.funcargs = {}  # the other fixtures have ended, but their values may map memory
    gc.collect()
    gc.freeze()  # or each later test would walk the survivors again, such as a library imported since
    has_failed = HAS_FAILED in request.node.stash  # then its traceback holds on to its things
    give_up = time.monotonic() + (0 if has_failed else PATIENCE_S)
    while (leaks := before.leaks()) and time.monotonic() < give_up:
        time.sleep(0.05)
    for child in before.new_children():
        child.kill()  # or it would disturb later tests
    if leaks and not has_failed:
        pytest.fail(f"The test left behind {', '.join(leaks)}.", pytrace=False)
