"""Does the work of one camera's acquisition process on a loop, at the rate that it is told."""

import time
from itertools import count

from pillgate.core.clock import now
from pillgate.core.processes import settle_memory
from pillgate.core.time import HostTime
from pillgate.daemon.bench.steps import Loop, grab
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Parent, serve
from pillgate.imaging.compiled import compile_all


def feed(job: tuple[int, Loop], ring_descriptor: int, parent: Parent) -> None:
    """Sends each block's time of exposure and the ids of its images. A rate of 0 stops it."""
    camera, loop = job
    ring, strip = ImageRing(ring_descriptor), loop.strip()

    compile_all()
    ring.prepare(camera)
    settle_memory()
    rate_per_s, exposed = 0.0, now()
    parent.send((exposed, []))
    for number in count():
        for told in parent.waiting():
            rate_per_s, exposed = told, now()
        while not rate_per_s:
            rate_per_s, exposed = parent.receive(), now()
        exposed = HostTime(exposed + loop.tablets_a_block / rate_per_s)
        time.sleep(max(0, exposed - now()))
        parent.send((exposed, grab(strip, loop.blocks[number % len(loop.blocks)], number, ring, camera)))


if __name__ == "__main__":
    serve(feed)
