"""The operator's screens: the line, the batch, challenges and alarms."""

import sqlite3
from contextlib import suppress

from pydantic import Field
from starlette.responses import Response

from pillgate.core.errors import PillgateError
from pillgate.core.roles import Job
from pillgate.core.verdicts import Reason
from pillgate.records import audit
from pillgate.records.batches import find_batch, last_batch
from pillgate.records.database import recall
from pillgate.records.qualification.evidence import STUDY_KEY
from pillgate.records.queries.alarms import alarm_history
from pillgate.records.report.challenges import challenge_result
from pillgate.tracking.holds import may_end
from pillgate.web.console import HOME, Call, Endpoint, Fields, address, form_endpoint
from pillgate.web.screens.recipes import recipe_in_use
from pillgate.web.sessions import ScreenNotice

ALARMS_A_PAGE = 20
CHALLENGE_ROWS = 100
IN_A_STUDY = "A qualification holds the gates shut. Its study is blind, so its verdicts are not shown here."
WORST_FIRST = "missed", "unjudged", "caught"


class ChallengeEnd(Fields):
    fed: int = Field(ge=1, le=1_000_000, title="Tablets fed")
    reason: str = ""


class Paging(Fields):
    after: int | None = Field(default=None, ge=0)


def line(call: Call) -> Response:
    return call.show("line.html")


def batch(call: Call) -> Response:
    """It asks the daemon, as the status that was last heard may be from before the form that led here."""
    if not (name := call.ask("status")["batch"]):
        return call.show("batch.html", batch=None, recipe=recipe_in_use(call))
    stored, description = None, {}
    with suppress(PillgateError), call.reading() as database:  # the line's alarm says what is wrong
        stored, description = find_batch(database, name), audit.description(database, name)
    return call.show("batch.html", batch=name, stored=stored, description=description)


def start_batch(call: Call) -> Response:
    given = {key: call.text(key).strip() for key in ("name", "product", "lot", "order")}
    started = call.ask("start_batch", **given)
    if started["caution"]:
        return call.go(
            "batch", ScreenNotice(f"Batch {started['batch']} is open. {started['caution']}", "caution")
        )
    return call.go("batch", f"Batch {started['batch']} is open.")


def end_batch(call: Call) -> Response:
    name = call.ask("end_batch", name=call.text("name"))["batch"]
    return call.go(address("report", batch=name), f"Batch {name} is closed and sealed.")


def challenge(call: Call) -> Response:
    with call.reading() as database:
        latest, running = recall(database, "challenges") or (0, None)
        if running and recall(database, STUDY_KEY) == running:
            return call.show("frame.html", notice=ScreenNotice(IN_A_STUDY))
        result = challenge_result(database, last_batch(database), latest) if latest else None
    if result and not running and not result["tablets"]:  # it was of an earlier batch
        result = None
    newest_first = result["tablets"][::-1] if result else []
    return call.show(
        "challenge.html",
        is_running=bool(running),
        result=result,
        tablets=sorted(newest_first, key=lambda one: WORST_FIRST.index(one["result"]))[:CHALLENGE_ROWS],
        may_override=may_end(Reason.CHALLENGE, call.visit.role),
    )


def start_challenge(call: Call) -> Response:
    call.ask("start_challenge")
    return call.go("challenge")


def end_challenge(call: Call) -> Response:
    result = call.ask("end_challenge", **call.parsed(ChallengeEnd).model_dump())
    if result["outcome"] == "all_caught":
        return call.go("challenge", f"All {result['caught']} were caught. The challenge has ended.")
    found = "{caught} of {fed} were caught, and {missed} would have passed.".format(**result)
    if result["has_ended"]:
        return call.go("challenge", ScreenNotice(f"{found} It has ended, on your word.", "caution"))
    then = "The gates stay shut, unless a technician ends the challenge with a reason."
    return call.go("challenge", ScreenNotice(f"The challenge has failed: {found} {then}", "refused"))


def alarms(call: Call) -> Response:
    after, history, trouble = call.parsed(Paging).after, None, ""
    try:
        with call.reading() as database:
            history = alarm_history(database, limit=ALARMS_A_PAGE, after=after)
    except (PillgateError, OSError, sqlite3.Error) as error:  # an alarm about the records needs this screen
        trouble = str(error)
    return call.show(
        "alarms.html", standing=call.ask("status"), history=history, after=after, trouble=trouble
    )


def acknowledge(call: Call) -> Response:
    status = call.ask("acknowledge", reason=call.text("reason").strip())
    if left := [one["alarm"].replace("_", " ") for one in status["alarms"] if one["latched"]]:
        words = f"This still stands: {', '.join(left)}. Mend its cause, then acknowledge it again."
        return call.go("alarms", ScreenNotice(words, "refused"))
    return call.go("alarms", "Acknowledged.")


ENDPOINTS = [
    Endpoint(HOME, line, None),
    Endpoint("batch", batch, Job.OPERATE),
    form_endpoint("start-batch", start_batch, Job.OPERATE),
    form_endpoint("end-batch", end_batch, Job.OPERATE),
    Endpoint("challenge", challenge, Job.OPERATE),
    form_endpoint("start-challenge", start_challenge, Job.OPERATE),
    form_endpoint("end-challenge", end_challenge, Job.OPERATE),
    Endpoint("alarms", alarms, Job.VIEW),
    form_endpoint("acknowledge", acknowledge, Job.OPERATE),
]
