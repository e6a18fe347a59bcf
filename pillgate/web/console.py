"""What every screen and every form goes through: the session, the role, the form's token, and the frame.

No rule of the line is here. A form becomes a command of the control socket, which acts for the account.
"""

import asyncio
import secrets
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from pillgate.config.model import PageConfig
from pillgate.core.clock import now
from pillgate.core.control import SESSION_VARIABLE
from pillgate.core.errors import BadInput, CheckFailed, PillgateError, SessionEnded
from pillgate.core.roles import ACCOUNT_VARIABLE, Job, check_may
from pillgate.records.database import RecordsSnapshot, reading
from pillgate.web.board import Board
from pillgate.web.jobs import ConsoleJob, Jobs, JobStep
from pillgate.web.sessions import Ask, ScreenNotice, Visit, Visits

THREADS = 8
MOST_FIELDS = 100
RECHECK_S = 2.0
HOME = "."
NO_ACCOUNTS = (
    "This station has no accounts, so the page only shows. Make one with `pillgate account add`. "
    "If it had some, run `pillgate audit verify`."
)
NO_TLS = (
    "Passwords would cross the network in the clear, so the page only shows. "
    "Set page.certificate, or a loopback page.address."
)
FORGED = "This form is old, or is not from this console. Nothing was changed. Open the screen again."
TABS = {
    HOME: ("Line", Job.VIEW),
    "batch": ("Batch", Job.OPERATE),
    "challenge": ("Challenge", Job.OPERATE),
    "alarms": ("Alarms", Job.VIEW),
    "trends": ("Trends", Job.VIEW),
    "tablets": ("Rejects", Job.REVIEW),
    "tune": ("Tune", Job.TUNE),
    "teach": ("Teach", Job.TEACH),
    "recipes": ("Recipes", Job.VIEW),
    "reports": ("Reports", Job.VIEW),
}
T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)


class Fields(BaseModel):
    """Of a form or an address. One that is empty counts as left out."""

    model_config = ConfigDict(allow_inf_nan=False, str_strip_whitespace=True)


@dataclass(frozen=True)
class Endpoint:
    """Every address is one word, so that relative links work behind any prefix."""

    name: str
    answer: Callable[["Call"], Response]
    job: Job | None  # None needs no log-in
    method: str = "GET"
    is_touch: bool = True  # a picture is loaded with nobody there


form_endpoint = partial(Endpoint, method="POST")


def cancel_endpoint(screen: str, job: Job) -> Endpoint:
    def cancel(call: Call) -> Response:
        call.jobs.cancel(screen)
        return call.go(call.back)

    return form_endpoint(f"cancel-{screen}", cancel, job)


def address(screen: str, /, **query: object) -> str:
    given = {key: value for key, value in query.items() if value not in (None, "") and value is not False}
    return f"{screen}?{urlencode(given)}" if given else screen


class WebConsole:
    def __init__(
        self, board: Board, page: PageConfig, config_file: Path, ask: Ask, now: Callable[[], float] = now
    ) -> None:
        self.board, self.page, self.config_file, self.ask, self.now = board, page, config_file, ask, now
        self.jobs = Jobs()
        self.visits = Visits(ask, 60 * page.idle_minutes, now, self.jobs.acts_with)
        self.screens: set[str] = set()
        self._threads = ThreadPoolExecutor(THREADS, "console")
        board.may_log_in = lambda: not self.closure

    @property
    def closure(self) -> str | None:
        """Why nobody can log in."""
        if not self.board.has_accounts:
            return NO_ACCOUNTS
        return None if self.page.address.is_loopback or self.page.certificate else NO_TLS

    def tag_of(self, request: Request) -> str:
        """When it changes, a page is out of date and loads again."""
        visit = self.visits.find(request.session.get("visit"))
        return visit.tag if visit else "closed" if self.closure else "open"

    async def serve(self, endpoint: Endpoint, request: Request) -> Response:
        fields: ImmutableMultiDict[str, Any] = request.query_params
        if request.method == "POST":
            try:
                fields = await request.form(max_files=0, max_fields=MOST_FIELDS)
            except ClientDisconnect:
                return Response(status_code=400)
        call = Call(self, request, endpoint, fields)
        return await self.in_thread(call.answer)

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(work))

    def close(self) -> None:
        self.jobs.close()
        self._threads.shutdown(cancel_futures=True)


class Call:
    """One request. It runs in a thread, so it may wait for the daemon or the disk."""

    def __init__(
        self, console: WebConsole, request: Request, endpoint: Endpoint, fields: ImmutableMultiDict[str, Any]
    ) -> None:
        self.console, self.request, self.fields, self._endpoint = console, request, fields, endpoint
        self.records, self.jobs = console.board.records, console.jobs
        self._visit = console.visits.find(request.session.get("visit"))
        self._is_form = request.method == "POST"
        self._is_touch = self._is_form or (endpoint.is_touch and "x-poll" not in request.headers)

    @property
    def visit(self) -> Visit:
        assert self._visit, "only for an endpoint that needs a log-in"
        return self._visit

    def answer(self) -> Response:
        try:
            return self._refusal() or self._endpoint.answer(self)
        except SessionEnded as error:
            self.log_off()
            return self.ask_to_log_in(str(error))
        except (PillgateError, OSError, sqlite3.Error) as error:
            if self._is_form and self._visit:
                return self.go(self.back, ScreenNotice(str(error), "refused", self._typed))
            return self.refuse(str(error), 400 if isinstance(error, BadInput) else 503)

    def _refusal(self) -> Response | None:
        job = self._endpoint.job
        if (job or self._is_form) and (closure := self.console.closure):
            return self.refuse(closure, 403)
        if job and not self._visit:
            return self.ask_to_log_in(self._lapse() or ("Log in first." if self._is_form else ""))
        if self._is_form and not self._is_genuine():
            return self.refuse(FORGED, 403)
        if job and (self._is_touch or self.console.now() - self.visit.checked > RECHECK_S):
            self.ask("who_am_i")
            self.visit.checked = self.console.now()
        if self._visit and self._is_touch:
            self._visit.touched = self.console.now()
        try:
            if job:
                check_may(self.visit.name, self.visit.role, job)
        except BadInput as error:
            return self.refuse(str(error), 403)
        return None

    def _is_genuine(self) -> bool:
        headers, token = self.request.headers, self.request.session.get("token")
        origin = headers.get("origin")
        if origin is not None and origin.partition("://")[2] != headers.get("host"):
            return False
        return bool(token) and secrets.compare_digest(str(token).encode(), self.text("token").encode())

    def _lapse(self) -> str:
        """What to say to a browser whose visit has ended meanwhile."""
        if self._visit or not self._is_touch or "visit" not in self.request.session:
            return ""
        del self.request.session["visit"]
        minutes = self.console.page.idle_minutes
        return f"You are logged off, as happens after {minutes:g} minutes with no touch."

    def log_in(self, name: str, password: str) -> None:
        visit = self.console.visits.begin(name, password)
        self.log_off()
        self._visit, self.request.session["visit"] = visit, visit.id

    def log_off(self) -> None:
        if self._visit:
            self.console.visits.end(self._visit)
        self._visit = None
        self.request.session.clear()  # the forms' token goes too

    def text(self, key: str) -> str:
        return str(self.fields.get(key, ""))

    @property
    def _typed(self) -> dict[str, str]:
        return {key: text for key, text in self.fields.items() if "password" not in key}

    def parsed(self, model: type[Model]) -> Model:
        try:
            return model.model_validate({key: text for key, text in self.fields.items() if text.strip()})
        except ValidationError as error:
            problem = error.errors()[0]
            key = str(problem["loc"][0])
            label = model.model_fields[key].title or key.replace("_", " ").capitalize()
            cure = "Fill it in" if problem["type"] == "missing" else problem["msg"].split(", unable")[0]
            raise BadInput(f"{label}: {cure.removeprefix('Value error, ').replace('Input', 'It')}.") from None

    def ask(self, command: str, /, **arguments: object) -> dict[str, Any]:
        return self.console.ask(command, session=self.visit.token, **arguments)

    @property
    def status(self) -> dict[str, Any]:
        if status := self.console.board.status:
            return status
        raise CheckFailed("There is no word from the line. Run `pillgate status`.")

    def reading(self) -> AbstractContextManager[RecordsSnapshot]:
        return reading(self.records)

    def start_job(self, screen: str, subject: str, *steps: JobStep) -> None:
        environment = {SESSION_VARIABLE: self.visit.token, ACCOUNT_VARIABLE: self.visit.name}
        self.jobs.start(screen, ConsoleJob(subject, self.visit.name, steps, self._typed), environment)

    @property
    def back(self) -> str:
        """The screen that a form was on. It is never another site's."""
        screen, _, query = self.text("back").partition("?")
        if screen not in self.console.screens:
            return HOME
        return f"{screen}?{query}" if query else screen

    @property
    def here(self) -> str:
        query = self.request.url.query
        return self.back if self._is_form else self._endpoint.name + (f"?{query}" if query else "")

    def go(self, target: str, notice: ScreenNotice | str | None = None) -> Response:
        if self._visit:
            self._visit.notice = ScreenNotice(notice) if isinstance(notice, str) else notice
        return RedirectResponse(target, 303)

    def refuse(self, why: str, status: int) -> Response:
        return self.show("frame.html", notice=ScreenNotice(why, "refused"), status_code=status)

    def ask_to_log_in(self, why: str) -> Response:
        if why and self._is_form:
            why += " Nothing was changed."
        return self.show("login.html", notice=ScreenNotice(why, "caution") if why else None, status_code=401)

    def show(
        self, template: str, *, notice: ScreenNotice | None = None, status_code: int = 200, **context: object
    ) -> Response:
        console, visit = self.console, self._visit
        if visit and self._is_touch and not notice:
            notice, visit.notice = visit.notice, None
        if not notice and (lapse := self._lapse()):
            notice = ScreenNotice(lapse, "caution")
        if not console.closure and "token" not in self.request.session:
            self.request.session["token"] = secrets.token_urlsafe()
        frame = {
            "visit": visit,
            "tag": console.tag_of(self.request),
            "token": self.request.session.get("token"),
            "tabs": {name: label for name, (label, job) in TABS.items() if visit and visit.may(job)},
            "tab": self._endpoint.name,
            "here": self.here,
            "notice": notice,
            "typed": {},
            "address": address,
        }
        if notice and notice.typed:
            context["typed"] = notice.typed
        return HTMLResponse(console.board.render(template, frame | context), status_code)
