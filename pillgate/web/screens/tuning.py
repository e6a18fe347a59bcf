"""The form for `recipe tune`. The command checks every value, and the draft's own screen shows the result."""

from collections import Counter
from pathlib import Path
from typing import Any

from starlette.responses import Response

from pillgate.core.files import DRAFTS
from pillgate.core.roles import Job
from pillgate.core.severity import Severity
from pillgate.inference.description import describe
from pillgate.inference.recipe import load_recipe
from pillgate.inference.tuning import SENSITIVITIES
from pillgate.records.marks import standing_marks
from pillgate.web.console import Call, Endpoint, Fields, address, cancel_endpoint, form_endpoint
from pillgate.web.jobs import JobStep
from pillgate.web.screens.files import COMPARISONS, fresh_name
from pillgate.web.screens.recipes import named_recipe

SCREEN = "tune"
SEVERITY = "severity-"  # and the kind


class TuningForm(Fields):
    name: str
    camera: str = ""  # whose model the other fields change, if the recipe is for several
    sensitivity: float | None = None
    length_low: float | None = None
    length_high: float | None = None
    width_low: float | None = None
    width_high: float | None = None
    shade_percent_low: float | None = None
    shade_percent_high: float | None = None
    colour_delta_e: float | None = None
    areas: str = ""  # each as `--area` takes it, with spaces between


def tune(call: Call) -> Response:
    one = named_recipe(call.ask("list_recipes"), call.text("name"))
    recipe = load_recipe(Path(one["path"]))
    model = recipe.for_camera(call.text("camera"))
    described = describe(model)
    with call.reading() as database:
        marked = Counter(mark.label for mark in standing_marks(database).values())
    job = call.jobs.last(SCREEN)
    is_same_form = job and (job.typed["name"], job.typed.get("camera", "")) == (one["name"], model.camera)
    return call.show(
        "tune.html",
        one=one,
        camera=model.camera,
        camera_names=recipe.camera_names,
        described=described,
        areas=_areas(described),
        marked=marked,
        sensitivities=SENSITIVITIES,
        severities=[(severity, severity) for severity in Severity],
        job=job,
        typed=job.typed if job and is_same_form else {},
    )


def _areas(described: dict[str, Any]) -> str:
    keys = "left", "top", "right", "bottom", "leniency"
    return " ".join(",".join(str(area[key]) for key in keys) for area in described["areas"])


def start_tuning(call: Call) -> Response:
    form, listing = call.parsed(TuningForm), call.ask("list_recipes")
    parent = named_recipe(listing, form.name)
    model = load_recipe(Path(parent["path"])).for_camera(form.camera)
    options = _changed(call, form, describe(model))
    options += [f"--camera={model.camera}"] if model.camera else []
    draft = fresh_name(parent["name"], listing["recipes"])
    call.jobs.check_free(SCREEN)
    call.ask(
        "note", action="tuning_started", detail={"parent": parent["id"], "draft": draft, "options": options}
    )
    places = {
        "config": call.console.config_file,
        "out": call.records / DRAFTS / draft,
        "changes": call.records / COMPARISONS / draft,
    }
    command = ["recipe", "tune", *options, *(f"--{option}={path}" for option, path in places.items())]
    call.start_job(SCREEN, draft, JobStep("Tuning", command, [parent["path"]]))
    return call.go(address(SCREEN, name=form.name, camera=form.camera))


def _changed(call: Call, form: TuningForm, old: dict[str, Any]) -> list[str]:
    """The options for what differs from the recipe. A field that was emptied stays as it is."""
    options, limits = [], old["limits"]
    if form.sensitivity not in (None, old["sensitivity_asked"]):
        options.append(f"--sensitivity={form.sensitivity}")
    for name in filter(limits.get, ("length", "width", "shade_percent")):
        ends = {end: getattr(form, f"{name}_{end}") for end in ("low", "high")}
        if changed := {end: value for end, value in ends.items() if value not in (None, limits[name][end])}:
            options.append("--{}={low},{high}".format(name.replace("_", "-"), **limits[name] | changed))
    if form.colour_delta_e not in (None, limits["colour_delta_e"]):
        options.append(f"--colour-delta-e={form.colour_delta_e}")
    if form.areas != _areas(old):
        options += ["--clear-areas", *(f"--area={area}" for area in form.areas.split())]
    for kind, severity in old["severities"].items():
        if (chosen := call.text(SEVERITY + kind) or severity) != severity:
            options.append(f"--severity={kind}={chosen}")
    return options


ENDPOINTS = [
    Endpoint(SCREEN, tune, Job.TUNE),
    form_endpoint("start-tuning", start_tuning, Job.TUNE),
    cancel_endpoint(SCREEN, Job.TUNE),
]
