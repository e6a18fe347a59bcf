"""Stands where the acquisition process would, and does its work on a loop, at the rate that it is told."""

import time
from itertools import count

from pillgate.acquisition.blobs import Blob
from pillgate.core.clock import now
from pillgate.core.processes import keep_to_one_of_two_cores, settle_memory
from pillgate.core.time import HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.bench.steps import Loop
from pillgate.daemon.ipc.messages import Detection
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Parent, serve
from pillgate.imaging.product import Crop


def feed(loop: Loop, ring_descriptor: int, parent: Parent) -> None:
    """Sends each block's time of exposure and its detections. A rate of 0 stops it."""
    ring, strip = ImageRing(ring_descriptor), loop.strip()

    def detection(blob: Blob) -> Detection:
        crop = loop.isolate(blob)
        if not isinstance(crop, Crop) or blob.patch is None:
            return Detection(blob.box, Reason.CUT_OFF)
        raw = blob.raw_cut(crop.cut) if ring.wants_raw else None
        return Detection(blob.box, ring.put(blob.patch, raw or crop.pixels))

    ring.prepare()
    settle_memory()
    keep_to_one_of_two_cores(0)
    rate_per_s, exposed = 0.0, now()
    parent.send((exposed, []))
    for number in count():
        for told in parent.waiting():
            rate_per_s, exposed = told, now()
        while not rate_per_s:
            rate_per_s, exposed = parent.receive(), now()
        exposed = HostTime(exposed + loop.tablets_a_block / rate_per_s)
        time.sleep(max(0, exposed - now()))
        advance = strip.push(loop.blocks[number % len(loop.blocks)], number)
        parent.send((exposed, list(map(detection, advance.blobs if advance else ()))))


if __name__ == "__main__":
    serve(feed)
