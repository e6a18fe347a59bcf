"""A real systemd in namespaces of its own, in which the shipped units find this checkout at /opt/pillgate."""

import os
import shutil
import site
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import pillgate
from tests.kit import wait_for

PYTHON = """#!/bin/sh
export PYTHONHOME=/opt/python LD_LIBRARY_PATH=/opt/python/lib PYTHONPATH=/opt/source:/opt/packages
exec /opt/python/bin/python{}.{} "$@"
""".format(*sys.version_info)
SYSTEM_UNITS = Path("/lib/systemd/system")


def prepare(stage):
    """`stage` is where `service install --root` has been."""
    etc, units = stage / "etc", stage / "etc/systemd/system"
    for unit in (Path(pillgate.__file__).parent / "systemd").glob("*.service"):
        shutil.copy(unit, units)  # as shipped, with /opt/pillgate
    for unit in ("systemd-journald.service", "systemd-journald.socket"):
        shutil.copy(SYSTEM_UNITS / unit, units)
    for target in ("sysinit", "basic", "shutdown"):
        (units / f"{target}.target").write_text(
            "[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n"
        )
    (etc / "systemd/journald.conf").write_text("[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\n")
    (etc / "machine-id").write_text("1" * 32 + "\n")
    (etc / "passwd").write_text("root:x:0:0::/:/bin/sh\n")
    (etc / "group").write_text("root:x:0:\n")
    shutil.copy("/etc/ld.so.cache", etc)
    subprocess.run(["systemd-sysusers", "--root", stage], check=True, capture_output=True)
    (stage / "own").mkdir()
    (stage / "bin").mkdir()
    (stage / "bin/python").write_text(PYTHON)
    (stage / "bin/python").chmod(0o755)


@contextmanager
def private_systemd(stage, *shared):
    """Gives a function that runs a command inside."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    cgroups = next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)
    if os.geteuid() or not cgroups or not SYSTEM_UNITS.is_dir():
        pytest.skip("a private systemd needs root, cgroup2 and systemd")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    cgroup = cgroups / own / f"pillgate-test-{os.getpid()}"
    cgroup.mkdir()
    folders = {
        stage / "bin": "/opt/pillgate/bin",
        sys.base_prefix: "/opt/python",
        site.getsitepackages()[0]: "/opt/packages",
        Path(pillgate.__file__).parent: "/opt/source/pillgate",
        **{folder: folder for folder in shared},
    }
    unshare = "unshare", "--cgroup", "--mount", "--pid", "--net", "--uts", "--ipc", "--fork", "--kill-child"
    script = Path(__file__).with_suffix(".sh")
    outer = subprocess.Popen(
        [
            "sh",
            "-c",
            'echo $$ > "$0" && exec "$@"',
            cgroup / "cgroup.procs",
            *unshare,
            "sh",
            script,
            stage,
            *(f"{real}:{seen}" for real, seen in folders.items()),
        ],
        stdin=subprocess.DEVNULL,
    )
    try:
        first = wait_for(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text).strip()

        def inside(*command):
            entered = [
                "nsenter",
                "--target",
                first,
                "--all",
                "env",
                "-i",
                "PATH=/usr/bin:/bin",
                *map(str, command),
            ]
            return subprocess.run(entered, capture_output=True, text=True, timeout=200, check=False)

        wait_for(
            lambda: Path(f"/proc/{first}/comm").read_text() == "systemd\n"
        )  # only now is its /run its own
        wait_for(lambda: inside("systemctl", "is-active", "basic.target").returncode == 0)
        try:
            yield inside
        except AssertionError as error:
            error.add_note(inside("journalctl", "--no-pager", "-n", 60).stdout)
            raise
    finally:
        outer.kill()
        outer.wait()
        wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(cgroup, topdown=False):
            Path(folder).rmdir()
