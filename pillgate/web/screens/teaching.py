"""A new product: `capture`, then `teach --preview`, then `teach`."""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import Field
from starlette.responses import Response

from pillgate.core.errors import BadInput, extra_cure
from pillgate.core.files import DRAFTS, write_whole
from pillgate.core.roles import Job
from pillgate.inference.provenance import clean_label
from pillgate.web.console import Call, Endpoint, Fields, cancel_endpoint, form_endpoint
from pillgate.web.jobs import JobStep
from pillgate.web.screens.files import CAPTURES, entries, entry_of, fresh_name, picture_file

SCREEN = "teach"
CAPTURE_S = 300
MOST_CAPTURES = 20
CROPS_SHOWN = 16


class CaptureForm(Fields):
    product: str
    count: int = Field(ge=1, le=2000, title="Tablets")


class TeachingForm(Fields):
    name: str
    percent: float | None = Field(default=None, title="False rejects")
    steps: int | None = None


@dataclass(frozen=True)
class Capture:
    """A folder of good tablets' pictures, with their product's name and their preview."""

    folder: Path

    @property
    def pictures(self) -> Path:
        return self.folder / "pictures"

    @property
    def preview(self) -> Path:
        return self.folder / "preview"

    @property
    def product(self) -> str:
        with suppress(OSError, ValueError):
            return (self.folder / "product.txt").read_text(encoding="utf-8")
        return self.folder.name

    @property
    def cameras(self) -> list[str]:
        """Several have a subfolder each. A lone one has no name, and no subfolder."""
        return [folder.name for folder in entries(self.pictures) if folder.is_dir()] or [""]

    @property
    def count(self) -> int:
        """Of the camera that has the fewest."""
        return min(sum(1 for _ in (self.pictures / camera).glob("*.png")) for camera in self.cameras)

    @property
    def findings(self) -> dict[str, Any] | None:
        with suppress(OSError, ValueError):
            return dict(json.loads((self.folder / "preview.json").read_bytes()))
        return None

    def preview_step(self) -> JobStep:
        command = ["teach", f"--preview={self.preview}"]
        return JobStep("Finding the tablets", command, [self.pictures], saves=self.folder / "preview.json")


def _lack() -> str | None:
    if find_spec("torch"):
        return None
    return (
        "This station has no torch, so it can capture and preview, but not teach. Copy the pictures to a PC "
        f"that can, or add the extra `train` here. {extra_cure('train')}"
    )


def _named(call: Call) -> Capture:
    return Capture(entry_of(call.records / CAPTURES, call.text("name")))


def teach(call: Call) -> Response:
    captures = [Capture(folder) for folder in entries(call.records / CAPTURES)]
    return call.show(
        "teach.html",
        captures=sorted(captures, key=lambda one: one.folder.stat().st_mtime, reverse=True),
        job=call.jobs.last(SCREEN),
        lack=_lack(),
        open_batch=call.ask("status")["batch"],
        capture_s=CAPTURE_S,
    )


def start_capture(call: Call) -> Response:
    form, kept = call.parsed(CaptureForm), entries(call.records / CAPTURES)
    product = clean_label(form.product, "product")
    if len(kept) >= MOST_CAPTURES:
        raise BadInput(f"{MOST_CAPTURES} captures are kept already. Delete one that is no longer needed.")
    call.jobs.check_free(SCREEN)
    capture = Capture(call.records / CAPTURES / fresh_name(product, [folder.name for folder in kept]))
    write_whole(capture.folder / "product.txt", product.encode())
    command = ["capture", f"--config={call.console.config_file}", f"--out={capture.pictures}"]
    command += [f"--count={form.count}", f"--seconds={CAPTURE_S}"]
    capturing = JobStep("Capturing", command, is_prompt=True, counted=lambda: (capture.count, form.count))
    call.start_job(SCREEN, capture.folder.name, capturing, capture.preview_step())
    return call.go(SCREEN)


def show_capture(call: Call) -> Response:
    capture = _named(call)
    previews = [_preview(capture, camera) for camera in capture.cameras]
    return call.show("capture.html", capture=capture, previews=previews, lack=_lack())


def _preview(capture: Capture, camera: str) -> dict[str, Any]:
    folder = capture.preview / camera
    crops = entries(folder / "crops")
    return {
        "camera": camera,
        "has_outlines": (folder / "outlines.png").is_file(),
        "crops": crops[:: max(1, len(crops) // CROPS_SHOWN)][:CROPS_SHOWN],
    }


def captured_picture(call: Call) -> Response:
    preview, crop = _named(call).preview, call.text("crop")
    if camera := call.text("camera"):
        preview = entry_of(preview, camera)
    return picture_file(entry_of(preview / "crops", crop) if crop else preview / "outlines.png")


def start_preview(call: Call) -> Response:
    capture = _named(call)
    call.start_job(SCREEN, capture.folder.name, capture.preview_step())
    return call.go(SCREEN)


def start_teaching(call: Call) -> Response:
    form, capture = call.parsed(TeachingForm), _named(call)
    if lack := _lack():
        raise BadInput(lack)
    # One that was cut short has left its name free, and so resumes.
    draft = fresh_name(capture.folder.name, call.ask("list_recipes")["recipes"])
    options = [f"--product={capture.product}"]
    options += [f"--false-reject-rate={form.percent / 100:g}"] if form.percent is not None else []
    options += [f"--steps={form.steps}"] if form.steps is not None else []
    call.jobs.check_free(SCREEN)
    call.ask("note", action="teaching_started", detail={"draft": draft, "options": options})
    command = ["teach", f"--out={call.records / DRAFTS / draft}", *options]
    call.start_job(SCREEN, draft, JobStep("Teaching", command, [capture.pictures]))
    return call.go(SCREEN)


def delete_capture(call: Call) -> Response:
    capture = _named(call)
    call.jobs.check_free(SCREEN)
    shutil.rmtree(capture.folder)
    call.jobs.forget(SCREEN)
    return call.go(SCREEN, f"The pictures of {capture.folder.name} are deleted.")


ENDPOINTS = [
    Endpoint(SCREEN, teach, Job.TEACH),
    Endpoint("capture", show_capture, Job.TEACH),
    Endpoint("captured-picture", captured_picture, Job.TEACH, is_touch=False),
    form_endpoint("start-capture", start_capture, Job.TEACH),
    form_endpoint("start-preview", start_preview, Job.TEACH),
    form_endpoint("start-teaching", start_teaching, Job.TEACH),
    form_endpoint("delete-capture", delete_capture, Job.TEACH),
    cancel_endpoint(SCREEN, Job.TEACH),
]
