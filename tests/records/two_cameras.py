"""The records of a station with a camera above the belt, and one beside it."""

from PIL import Image

from pillgate.records.entries import DefectRow, Event, Judged, Row, ViewRow, worst_first
from pillgate.records.pictures import PICTURE, picture_path
from tests.records.kit import SETUP, START, batch_of, counted, written

TOP, SIDE = 0, 1
WIDTHS_MM = {TOP: 6.0, SIDE: 3.0}


def station(*cameras):
    """Each of `cameras` is a name, what it sees, its calibration's id, its scale and its tablets' width."""
    stated = [
        {"name": name, "sees": sees, "mm_per_px": scale, "calibration": {"id": calibration}}
        | {"limits": {"width_mm": [width - 0.5, width + 0.5]}}
        for name, sees, calibration, scale, width in cameras
    ]
    return Event(START, "station", {"cameras": stated, "severities": {"kinds": {"chip": "minor"}}})


CAMERAS = ("top", "top", "cafe00000000", 0.06, 6), ("edge", "side", "beef00000000", 0.04, 3)
STATION = station(*CAMERAS)


def view(camera, score=0.5, *kinds):
    defects = tuple(DefectRow(kind, 0.5) for kind in kinds)
    reason = "good" if score <= 1 else "defect"
    return ViewRow(camera, reason, score, None, 12.0, WIDTHS_MM[camera], 1.5, defects)


def seen(reason, *views, calibration="cafe00000000+beef00000000"):
    verdict, score = "pass" if reason == "good" else "reject", worst_first(reason, views)[0].score
    row = Row(START + 1, 0, 10.0, None, score, score, None, verdict, reason, 40.5, None)
    return Judged(row, SETUP._replace(calibration=calibration), views=views)


TABLETS = [
    seen("good", view(TOP), view(SIDE)),
    seen("defect", view(TOP, 2.0, "spot"), view(SIDE)),
    seen("defect", view(TOP), view(SIDE, 3.0, "chip")),
    seen("defect", view(TOP, 1.5, "spot"), view(SIDE, 2.5, "chip")),
    seen("missing_view", view(TOP)),
    seen("extra_view", view(SIDE)),
    seen("wrong_faces", view(TOP), view(SIDE)),
]


def two_camera_batch(folder, *more):
    save_pictures(written(folder, [*batch_of("A", STATION, *TABLETS, counted(1)), *more]))
    return folder


def save_pictures(folder):
    """Every view gets one of its own."""
    for number, judged in enumerate(TABLETS, start=1):
        for one in judged.views:
            path = picture_path(folder, number, PICTURE, one.camera)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 8), (number, one.camera, 0)).save(path)
