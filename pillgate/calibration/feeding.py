"""Follows test tablets past the camera, with the line's own finder."""

from collections.abc import Iterator

from pillgate.acquisition.blobs import Advance
from pillgate.acquisition.lookout import FrameProcessor, Scene
from pillgate.calibration.findings import Refused
from pillgate.calibration.guide import Setup
from pillgate.calibration.session import CalibrationSession
from pillgate.core.clock import Moment
from pillgate.core.odometer import Odometer

FEEDING_S = 180
WARM_UP_S = 10


def feed(session: CalibrationSession, setup: Setup, odometer: Odometer) -> Iterator[tuple[Advance, Moment]]:
    """Each look at the belt and when it was taken, until the time is up."""
    if session.field is None:
        raise Refused("Tablets cannot be found without a flat field. Run the flat step first.")
    session.ask(setup)
    camera, min_contrast = session.identity, session.min_contrast(session.field.min_contrast)
    scene = Scene(camera, session.field.unpacked(camera), min_contrast, session.dust_px)
    processor = FrameProcessor(session.settings, scene, session.site.max_speed_mm_s, odometer)
    began, is_watching = None, False
    for frame in session.frames():
        began = frame.arrival.latest if began is None else began
        if look := processor.see(frame):
            if not is_watching:  # the camera's clock takes a second to fit
                session.guide.watching()
            is_watching = True
            yield look
        if frame.arrival.latest - began > (FEEDING_S if is_watching else WARM_UP_S):
            return
