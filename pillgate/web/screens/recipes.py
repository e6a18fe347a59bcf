"""The station's recipes: what each is, what a tuning changed in it, who signed it, and putting one to use."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette.responses import Response

from pillgate.core.errors import BadInput, PillgateError
from pillgate.core.roles import Job, Meaning, Subject
from pillgate.imaging.files import encode_picture
from pillgate.inference.description import draw_tuning, setting_rows, typical_crop
from pillgate.inference.recipe import load_recipe
from pillgate.web.console import Call, Endpoint, form_endpoint
from pillgate.web.screens.account import meanings_for
from pillgate.web.screens.files import COMPARISONS, entry_of, picture_file
from pillgate.web.sessions import ScreenNotice

Listed = dict[str, Any]  # a recipe, as the command `list_recipes` gives it


def recipe_in_use(call: Call) -> Listed | None:
    listing = call.ask("list_recipes")
    return next((one for one in listing["details"] if one["name"] == listing["in_use"]), None)


def named_recipe(listing: dict[str, Any], name: str) -> Listed:
    """With no name, the one in use."""
    name = name or listing["in_use"]
    found: list[Listed] = [one for one in listing["details"] if one["name"] == name]
    if not found:
        raise BadInput(f"{listing['folder']} has no recipe {name}. Choose one of those under Recipes.")
    return found[0]


def recipes(call: Call) -> Response:
    listing = call.ask("list_recipes")
    newest_first = sorted(listing["details"], key=lambda one: one["date"] or "", reverse=True)
    listed = sorted(newest_first, key=lambda one: one["name"] != listing["in_use"])
    return call.show("recipes.html", listing=listing, listed=listed)


def recipe(call: Call) -> Response:
    listing = call.ask("list_recipes")
    one = named_recipe(listing, call.text("name"))
    settings, camera_names, trouble = None, [""], one["trouble"]
    try:
        loaded = load_recipe(Path(one["path"]))
        settings, camera_names = setting_rows(loaded), [model.camera for model in loaded.per_camera]
    except (PillgateError, OSError) as error:  # its approval can still be withdrawn
        trouble = str(error)
    is_adopted = any(signed["meaning"] == Meaning.ADOPTED for signed in one["signatures"])
    moot = {Meaning.APPROVED if one["approval"] else Meaning.WITHDRAWN}
    moot |= {Meaning.ADOPTED} if one["author"] or is_adopted else set()
    return call.show(
        "recipe.html",
        one=one,
        listing=listing,
        settings=settings,
        camera_names=camera_names,
        trouble=trouble,
        parent=next((other["name"] for other in listing["details"] if other["id"] == one["parent"]), None),
        changes=_changes(call, one),
        meanings=meanings_for(call, Subject.RECIPE, moot),
        open_batch=call.ask("status")["batch"],
    )


def _changes(call: Call, one: Listed) -> dict[str, Any] | None:
    """What its tuning found, if that was done here."""
    with suppress(OSError, ValueError, KeyError):
        changes: dict[str, Any] = json.loads(
            (call.records / COMPARISONS / one["name"] / "changes.json").read_bytes()
        )
        if changes["recipe"] == one["id"]:
            return changes
    return None


def typical_tablet(call: Call) -> Response:
    one = named_recipe(call.ask("list_recipes"), call.text("name"))
    draw = draw_tuning if call.text("tuned") else typical_crop
    model = load_recipe(Path(one["path"])).for_camera(call.text("camera"))
    return Response(encode_picture(draw(model), ".png"), media_type="image/png")


def compared_tablet(call: Call) -> Response:
    folder = entry_of(call.records / COMPARISONS, call.text("name"))
    return picture_file(entry_of(folder, call.text("file")))


def use_recipe(call: Call) -> Response:
    name = call.text("name")
    caution = call.ask("use_recipe", name=name, reason=call.text("reason").strip())["caution"]
    return call.go(
        call.back, ScreenNotice(f"{name} is in use. {caution or ''}", "caution" if caution else "done")
    )


ENDPOINTS = [
    Endpoint("recipes", recipes, Job.VIEW),
    Endpoint("recipe", recipe, Job.VIEW),
    Endpoint("typical-tablet", typical_tablet, Job.VIEW, is_touch=False),
    Endpoint("compared-tablet", compared_tablet, Job.VIEW, is_touch=False),
    form_endpoint("use-recipe", use_recipe, Job.CHANGE),
]
