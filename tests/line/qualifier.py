"""A technician who follows the prompts of `pillgate qualify`, and works a running rig by steering it."""

import os
import signal
import subprocess
import sys
import time

from tests.kit import wait_for

SILENCE = object()  # they act, and type nothing


class Qualifier:
    def __init__(self, steer, defective):
        self._steer, self._defective = steer, defective
        self.heard = ""
        self.passed_in_study = 0

    def qualify(self, *arguments, until=None):
        """Gives the exit status and the standard output. At the words `until`, they press Ctrl-C."""
        command = [sys.executable, "-m", "pillgate", "qualify", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, **pipes, text=True, bufsize=1) as guide:
            os.set_blocking(guide.stderr.fileno(), False)
            output, words, give_up = b"", "", time.monotonic() + 140
            os.set_blocking(guide.stdout.fileno(), False)
            while guide.poll() is None and time.monotonic() < give_up:
                time.sleep(0.02)
                output += guide.stdout.buffer.read() or b""
                self.heard += (news := (guide.stderr.buffer.read() or b"").decode())
                words += news
                if until and until in words and words.endswith(". "):
                    guide.send_signal(signal.SIGINT)
                    until, words = None, ""
                elif (answer := self._follow(" ".join(words.split()))) is not None:
                    if answer is not SILENCE:
                        print(answer, file=guide.stdin)
                    words = ""
            guide.kill()
            self.heard += (guide.stderr.buffer.read() or b"").decode()
            output += guide.stdout.buffer.read() or b""
        return guide.returncode, output.decode()

    def _follow(self, words):
        """What they type, if the words ask for anything."""
        if words.endswith("tray at the good bin?"):
            self.passed_in_study = self._cleared()["passed"]
            return self.passed_in_study
        if words.endswith("in the tray?"):
            return self._cleared()["passed"]
        if words.endswith("How many are in it?"):
            return self._defective
        if words.endswith(("the tray is empty.", "all other tablets.")):
            self._cleared()
            self._steer("reset")
            return ""
        if words.endswith("left the belt."):
            self._steer("known-good" if "good tablets" in words else "known-defects")
        if words.endswith(("left the belt.", "will be counted.")):
            self._cleared()
            return ""
        return self._work(words)

    def _work(self, words):
        if "Now pull" in words:
            wait_for(lambda: not self._steer()["fault"])
            self._steer("camera-unplug" if "pull the camera" in words else "plc-unplug")
        elif "Feed good tablets" in words:
            self._steer("one-by-one")
        else:
            return None
        return SILENCE

    def _cleared(self):
        self._steer("stop")
        wait_for(lambda: not self._steer()["on_belt"])
        return self._steer()
