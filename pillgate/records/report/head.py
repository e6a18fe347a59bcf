"""The lines that head a batch's report, on paper and in the terminal."""

from typing import Any

from pillgate.core.roles import Meaning
from pillgate.records.report.checks import FAIL, PASS, Report
from pillgate.records.times import to_the_second

UNKNOWN = "not recorded"
_RESULTS = {
    PASS: "No check fails.",
    "open": "The batch is still open, so its figures are not final.",
    "unverified": "The seal was not verified, so this report is no ground for a release.",
    "empty": "The batch holds no tablets.",
}


def result_in_words(report: Report) -> str:
    """What the checks found, and what QA has decided."""
    failed = [check["name"] for check in report["checks"] if check["result"] == FAIL]
    found = f"Checks that fail: {', '.join(failed)}." if failed else _RESULTS[report["result"]]
    if decision := decision_on(report):
        return f"{found} {decision['full_name']} {decision['meaning']} the batch on {decision['time'][:10]}."
    return f"{found} Nobody has signed its release." if report["seal"] else found


def decision_on(report: Report) -> dict[str, Any] | None:
    """The last signature that released or rejected this very batch."""
    decisions = (
        one for one in report["signatures"] if one["meaning"] in (Meaning.RELEASED, Meaning.REJECTED)
    )
    return next((one for one in reversed(list(decisions)) if one["fits_seal"]), None)


def head_rows(report: Report) -> list[tuple[str, str]]:
    recipe, cameras = report["recipe"], report["cameras"]
    station = report["station"] | ({"camera": None} if len(cameras) > 1 else {})
    ended = report["ended"] and f"{to_the_second(report['ended'])} UTC by {report['ended_by']}"
    rows = {
        "Product": report["product"] or recipe["product"],
        "Lot": report["lot"],
        "Order": report["order"],
        "Started": f"{to_the_second(report['started'])} UTC by {report['started_by']}",
        "Ended": ended or "still open",
        "Recipe": _stated(recipe, name="{}", version="version {}", id="id {}", product="for {}"),
        "Recipe's author": _stated(recipe, author="{}", date="on {:.10}", parent="from recipe {}"),
        **{label: words for camera in cameras for label, words in _camera_rows(camera).items()},
        "Station": _stated(station, name="{}", host="on the PC {}", camera="camera {}"),
        "Software": report["software"] and f"pillgate {report['software']}",
    }
    return [(label, value or UNKNOWN) for label, value in rows.items()]


def _camera_rows(camera: dict[str, Any]) -> dict[str, str]:
    """A lone camera has no name, and the station's row says what it is."""
    forms = {"version": "version {}", "id": "id {}", "who": "by {}", "taken": "on {:.10}"}
    calibration = _stated(camera["calibration"], **forms)
    if not (name := camera["name"]):
        return {"Calibration": calibration}
    device = _stated(camera, sees="sees the {}", mm_per_px="{:g} mm a pixel", device="{}")
    return {f"Camera {name}": device, f"Calibration of {name}": calibration}


def _stated(values: dict[str, Any], **forms: str) -> str:
    return ", ".join(form.format(values[key]) for key, form in forms.items() if values[key] is not None)
