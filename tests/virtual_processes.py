"""Stand-ins for the daemon's child processes. They tell the truth, unless a test bends their line."""

from dataclasses import replace

import numpy as np

from pillgate.core.position import Span
from pillgate.core.time import Moment
from pillgate.daemon.ipc.messages import CameraAnswers, CameraOpened, Flush, Inspected, PictureCounts, Written
from pillgate.daemon.ipc.ring import IDS_A_CAMERA
from pillgate.inference.choice import Choice
from pillgate.rig.description import MM_PER_PX
from pillgate.rig.layout import BLOCK_MM, BLOCK_ROWS
from pillgate.rig.referee import Delivered
from pillgate.tracking.part import Detection
from pillgate.tracking.stretch import BeltSeen
from tests.traffic import POCKETS, box_of, place_of


class VirtualProcess:
    """In a worker process's place. `news` gives what it has to say by now."""

    pid, due = None, np.inf

    def __init__(self, line):
        self.line, self.says = line, []

    def start(self):
        self.pid = 1
        return True

    def kill(self):
        self.pid, self.says = None, []

    close = kill

    def fileno(self):
        return None

    def dismiss(self, patience_s):
        return True

    def send(self, message):
        pass

    def news(self):
        return []

    def receive(self):
        self.says += self.news() if self.pid else []
        while self.says and self.pid:
            yield self.says.pop(0)


class VirtualRecorder(VirtualProcess):
    def send(self, message):
        first, entries = message
        self.line.entries += entries
        self.says.append(Written(first + len(entries), [], 0, "", PictureCounts()))


class VirtualInspector(VirtualProcess):
    def __init__(self, line, stage):
        super().__init__(line)
        self.stage = stage

    def twin(self, stage=None, max_batch=None):
        return self.line.keep(VirtualInspector(self.line, stage or self.stage))

    def start(self):
        self.says, self.due = [Choice("virtual", 1.0)], np.inf
        return super().start()

    def send(self, image_ids):
        line = self.line
        self.image_ids, self.seconds = (
            image_ids,
            line.seconds_per_crop if self.stage == 1 else line.seconds_per_look,
        )
        self.due = line.time + max(1, len(image_ids)) * self.seconds + line.waver()

    def news(self):
        if self.line.time < self.due:
            return []
        self.due = np.inf
        return [
            Inspected([self.line.result(self.stage, image_id) for image_id in self.image_ids], self.seconds)
        ]


class VirtualLineCamera(VirtualProcess):
    is_unplugged = False

    def __init__(self, line, camera=0, at_mm=0):
        super().__init__(line)
        self.block = self.stretch = self.origin_rows = 0
        self.camera, self.first_id = camera, camera * IDS_A_CAMERA
        self.unseen = [(index, box_of(one.shifted(at_mm))) for index, one in enumerate(line.placements)]
        self.due = line.motion.time_at(BLOCK_MM) + line.stale_s + 0.001

    def news(self):
        line = self.line
        if line.time < self.due:
            return [] if self.is_unplugged else [CameraAnswers()]
        belt, stamped = Span(self.block * BLOCK_MM, (self.block + 1) * BLOCK_MM), self.due - 0.001
        self.block += 1
        self.due = line.motion.time_at(belt.end + BLOCK_MM) + line.stale_s + 0.001
        end = self.block * BLOCK_ROWS
        if self.block not in line.lost_blocks and not self.is_unplugged:
            line.referee.note([Delivered(belt, line.time)] if self.camera == 0 else [])
            return [self.seen(end, Moment(stamped - 0.001, stamped + 0.001))]
        if line.hides_losses:
            self.origin_rows += BLOCK_ROWS
        else:
            self.stretch, self.origin_rows = self.stretch + 1, end
            self.unseen = [(index, box) for index, box in self.unseen if box.bottom > end]
        return []

    def seen(self, end, exposed):
        def place(box):
            box = box.shifted(-self.origin_rows)
            return place_of(replace(box, top=max(0, box.top)), self.line.line.lanes)

        in_view = [(index, box) for index, box in self.unseen[:64] if box.top < end]
        ended = {index: box for index, box in in_view if box.bottom <= end - 8}
        self.unseen = [(index, box) for index, box in self.unseen if index not in ended]
        length_mm, error = (end - self.origin_rows) * MM_PER_PX, self.line.scale_error
        return BeltSeen(
            self.stretch,
            length_mm,
            exposed,
            length_mm - 4 * MM_PER_PX,
            [
                Detection(place(box), self.first_id + index, self.line.unpictured.get(index))
                for index, box in ended.items()
            ],
            [place(replace(box, bottom=end)) for index, box in in_view if index not in ended],
            () if error is None else ((BLOCK_MM, BLOCK_MM * (1 + error)),),
        )


class VirtualTriggeredCamera(VirtualProcess):
    def __init__(self, line):
        super().__init__(line)
        self.cycle = 0

    def send(self, message):
        if isinstance(message, Flush):
            line = self.line
            line.flushes, line.opens = line.flushes + 1, (self.cycle + 1.5) * POCKETS.pitch_mm
            line.camera = line.reopened or line.camera

    def news(self):
        line, news = self.line, [CameraAnswers()]
        if POCKETS.number_at(line.motion, line.time - 0.002) > self.cycle:
            self.cycle += 1
            news += line.frames(self.cycle)
        if line.opens and line.motion.travel_at(line.time) > line.opens:
            line.opens = None
            news.append(CameraOpened(line.time))
        return news
