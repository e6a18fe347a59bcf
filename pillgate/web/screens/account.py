"""Logging in and off, a person's own password, and their signature."""

from collections.abc import Container

from starlette.responses import Response

from pillgate.core.errors import BadInput
from pillgate.core.roles import MEANINGS, Job, Meaning, Subject
from pillgate.web.console import HOME, Call, Endpoint, form_endpoint
from pillgate.web.sessions import ScreenNotice


def login(call: Call) -> Response:
    if closure := call.console.closure:
        return call.refuse(closure, 403)
    return call.show("login.html", here=HOME)


def log_in(call: Call) -> Response:
    name = call.text("name").strip()
    try:
        call.log_in(name, call.text("password"))
    except BadInput as error:
        return call.show(
            "login.html", notice=ScreenNotice(str(error), "refused", {"name": name}), status_code=401
        )
    return call.go(call.back)


def log_off(call: Call) -> Response:
    call.log_off()
    return call.go(HOME)


def touch(call: Call) -> Response:
    """The page's script reports a finger or a key, so that nobody is logged off while reading or typing."""
    return Response(status_code=204)


def account(call: Call) -> Response:
    return call.show("account.html", idle_minutes=call.console.page.idle_minutes)


def change_password(call: Call) -> Response:
    name, new = call.visit.name, call.text("new_password")
    if new != call.text("password_again"):
        raise BadInput("The two new passwords differ. Type them again.")
    call.ask("change_password", name=name, password=call.text("password"), new_password=new)
    call.log_off()
    notice = ScreenNotice("Your password is changed. Log in with the new one.", typed={"name": name})
    return call.show("login.html", notice=notice, here=HOME)


def sign(call: Call) -> Response:
    """The hash is that of what was on the screen, so nobody signs what has changed since."""
    keys = "subject", "name", "hash", "meaning", "comment"
    given = {key: call.text(key) for key in keys}
    signed = call.ask("sign", **given, user=call.text("user").strip(), password=call.text("password"))
    return call.go(call.back, f"{signed['full_name']} has signed {signed['name']} as {signed['meaning']}.")


def meanings_for(call: Call, subject: Subject, moot: Container[Meaning] = ()) -> list[tuple[str, str]]:
    """Those that the person at the screen may sign with, as choices."""
    allowed = [one for one, job in MEANINGS[subject].items() if call.visit.may(job) and one not in moot]
    choices = [(one.value, one.capitalize()) for one in allowed]
    return [("", "Choose…"), *choices] if len(choices) > 1 else choices


ENDPOINTS = [
    Endpoint("login", login, None),
    form_endpoint("log-in", log_in, None),
    form_endpoint("log-off", log_off, None),
    Endpoint("touch", touch, Job.VIEW),
    Endpoint("account", account, Job.VIEW),
    form_endpoint("change-password", change_password, Job.VIEW),
    form_endpoint("sign", sign, Job.VIEW),
]
