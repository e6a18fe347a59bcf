"""Who may do what: the one table of roles and jobs, and of what a signature can mean."""

import os
import pwd
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from pillgate.core.alarms import Role
from pillgate.core.errors import BadInput

NO_LOGIN = 2**32 - 1
ACCOUNT_VARIABLE = "PILLGATE_ACCOUNT"


class Job(StrEnum):
    VIEW = "view"
    OPERATE = "operate"
    REVIEW = "review"
    MARK = "mark"
    TUNE = "tune"
    TEACH = "teach"
    CHANGE = "change"
    QUALIFY = "qualify"
    APPROVE = "approve"
    RELEASE = "release"
    ADMINISTER = "administer"


_OPERATOR, _TECHNICIAN, _QA = Role.OPERATOR, Role.TECHNICIAN, Role.QA
# Whoever makes recipes cannot approve them, and so cannot be allowed to make accounts either.
_TABLE: dict[Job, tuple[set[Role], str]] = {
    Job.VIEW: ({_OPERATOR, _TECHNICIAN, _QA}, "see the line"),
    Job.OPERATE: ({_OPERATOR, _TECHNICIAN, _QA}, "run batches, challenges and captures, or acknowledge"),
    Job.REVIEW: ({_TECHNICIAN, _QA}, "browse the rejects"),
    Job.MARK: ({_TECHNICIAN}, "mark tablets"),
    Job.TUNE: ({_TECHNICIAN}, "tune a recipe"),
    Job.TEACH: ({_TECHNICIAN}, "teach or adopt a recipe"),
    Job.CHANGE: ({_TECHNICIAN}, "change the recipe or the station"),
    Job.QUALIFY: ({_TECHNICIAN}, "run a qualification"),
    Job.APPROVE: ({_QA}, "approve a recipe or a qualification"),
    Job.RELEASE: ({_QA}, "review, release or reject a batch"),
    Job.ADMINISTER: (set(), "manage accounts"),  # root and the daemon's own Unix user alone
}


class Subject(StrEnum):
    """What can be signed."""

    RECIPE = "recipe"
    BATCH = "batch"
    QUALIFICATION = "qualification"


class Meaning(StrEnum):
    ADOPTED = "adopted"  # the signer stands as the author of a recipe that names none
    APPROVED = "approved"
    WITHDRAWN = "withdrawn"
    PERFORMED = "performed"
    REVIEWED = "reviewed"
    RELEASED = "released"
    REJECTED = "rejected"


MEANINGS: dict[Subject, dict[Meaning, Job]] = {
    Subject.RECIPE: {
        Meaning.ADOPTED: Job.TEACH,
        Meaning.APPROVED: Job.APPROVE,
        Meaning.WITHDRAWN: Job.APPROVE,
    },
    Subject.BATCH: {
        Meaning.PERFORMED: Job.OPERATE,
        Meaning.REVIEWED: Job.RELEASE,
        Meaning.RELEASED: Job.RELEASE,
        Meaning.REJECTED: Job.RELEASE,
    },
    Subject.QUALIFICATION: {
        Meaning.PERFORMED: Job.QUALIFY,
        Meaning.APPROVED: Job.APPROVE,
        Meaning.REJECTED: Job.APPROVE,
    },
}
_PEOPLE = {_OPERATOR: "an operator", _TECHNICIAN: "a technician", _QA: "QA"}


def may(role: Role, job: Job) -> bool:
    return role in _TABLE[job][0]


def check_may(name: str, role: Role, job: Job) -> None:
    roles, words = _TABLE[job]
    if role not in roles:
        others = " or ".join(_PEOPLE[one] for one in _PEOPLE if one in roles)
        cure = f"Ask {others}." if others else "Do that from the command line, as root."
        raise BadInput(f"{name} is {_PEOPLE[role]}, and may not {words}. {cure}")


def role_named(label: str) -> Role:
    try:
        return Role[label.strip().upper()]
    except KeyError:
        raise BadInput(f"There is no role {label!r}. Choose operator, technician or qa.") from None


def user_name(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return f"user {user}"


def login_of(user: int, pid: int) -> int:
    """sudo changes the user, but not who logged in."""
    with suppress(OSError, ValueError):
        if (login := int(Path(f"/proc/{pid}/loginuid").read_text())) != NO_LOGIN:
            return login
    return user


def name_of(user: int, pid: int) -> str:
    """For the audit trail."""
    login = login_of(user, pid)
    return user_name(user) if login == user else f"{user_name(login)} as {user_name(user)}"


def this_person() -> str:
    """The account for which the console has started this process, or else who has logged in."""
    return os.environ.get(ACCOUNT_VARIABLE) or user_name(login_of(os.geteuid(), os.getpid()))
