"""The tests build small C programs of their own."""

import subprocess

from tests.needs import program


def run_compiler(name, *arguments):
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
