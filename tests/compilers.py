"""The tests build small C programs of their own."""

import os
import shutil
import subprocess

import pytest


def missing(reason):
    """CI must not go green for want of a tool."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def run_compiler(name, *arguments):
    if not shutil.which(name):
        missing(f"{name} is not installed")
    done = subprocess.run([name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
