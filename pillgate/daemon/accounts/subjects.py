"""Finds what is to be signed, and checks that it is whole. The daemon runs the long checks in a child."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pillgate.config.model import Config
from pillgate.core.errors import BadInput, PillgateError
from pillgate.core.files import DRAFTS
from pillgate.inference.provenance import Provenance
from pillgate.inference.recipe import MANIFEST, identify_recipe, load_recipe
from pillgate.records import audit
from pillgate.records.batches import find_batch
from pillgate.records.database import reading
from pillgate.records.qualification.evidence import find_qualification
from pillgate.records.report.checks import FAIL
from pillgate.records.report.summary import report


@dataclass(frozen=True)
class Examined:
    name: str
    hash: str
    fault: str | None = None  # why it does not verify
    provenance: Provenance | None = None  # of a recipe
    failed_checks: Sequence[str] = ()  # of a batch's report
    has_failed: bool = False  # of a qualification


def recipes_folder(config: Config) -> Path:
    if folder := config.recipes or (config.recipe and config.recipe.parent):
        return folder
    raise BadInput("The configuration names no recipe. Add `recipe` or `recipes` to it.")


def known_recipes(config: Config) -> dict[str, Path]:
    """By name. A draft never hides the configured recipe, and neither hides one of the station's folder."""
    manifests = [
        *(config.records.path / DRAFTS).glob(f"[!.]*/{MANIFEST}"),
        *(config.recipe.glob(MANIFEST) if config.recipe else ()),
        *recipes_folder(config).glob(f"[!.]*/{MANIFEST}"),
    ]
    return dict(sorted({path.parent.name: path.parent for path in manifests}.items()))


def find_recipe(config: Config, name: str) -> Path:
    known = known_recipes(config)
    if name not in known:
        choices = ", ".join(known) or "none"
        raise BadInput(f"{recipes_folder(config)} has no recipe {name}. Choose from: {choices}.")
    return known[name]


def glance_at_recipe(folder: Path) -> Examined:
    """It reads no network, so it is quick."""
    try:
        digest, provenance = identify_recipe(folder)
    except (PillgateError, OSError) as error:
        return Examined(folder.name, "", str(error))
    return Examined(folder.name, digest, None, provenance)


def locate_recipe(config: Config, name: str) -> Path:
    """A path names one that is not among the station's yet."""
    if name not in known_recipes(config) and (Path(name) / MANIFEST).exists():
        return Path(name).absolute()
    return find_recipe(config, name)


def examine_recipe(config: Config, name: str) -> Examined:
    folder = locate_recipe(config, name)
    recipe = load_recipe(folder)
    return Examined(folder.name, recipe.digest, None, recipe.settings.provenance)


def examine_batch(config: Config, name: str) -> Examined:
    with reading(config.records.path) as database:
        batch = find_batch(database, name)
        if batch.ended is None:
            raise BadInput(f"Batch {name} is still open, so it has no seal to sign. End it first.")
        if where := audit.archived(database).get(name):
            raise BadInput(f"Batch {name} is in {where}, whose audit trail is closed. Sign before archiving.")
        seal = audit.seals(database).get(name)
        if not seal:
            raise BadInput(f"Batch {name} has lost its seal. Run `pillgate audit verify`, and tell QA.")
        if faults := audit.verify_batch(database, name).faults:
            return Examined(name, seal.hash, faults[0])
        failed = [one["name"] for one in report(database, name)["checks"] if one["result"] == FAIL]
        return Examined(name, seal.hash, failed_checks=failed)


def examine_qualification(config: Config, name: str) -> Examined:
    with reading(config.records.path) as database:
        one = find_qualification(database, name)
        if not one.ending or not one.seal:
            raise BadInput(
                f"Qualification {one.name} is still open, so it has no seal to sign. Finish it first."
            )
        fault = next(iter(audit.trail_faults(database)), None)
        return Examined(one.name, one.seal, fault, has_failed=one.ending.outcome != "passed")
