"""The batches, each with its report and its signatures; and the station's qualifications."""

import shutil
from pathlib import Path

from starlette.responses import FileResponse, Response

from pillgate.core.errors import BadInput
from pillgate.core.roles import Job, Subject
from pillgate.inference.engines.cache import cache_folder, digest
from pillgate.records import audit
from pillgate.records.batches import batches, find_batch
from pillgate.records.pictures import LAST_NUMBER
from pillgate.records.qualification.evidence import qualifications
from pillgate.records.qualification.verdict import glance, qualification_report
from pillgate.records.report.head import result_in_words
from pillgate.records.signatures import read_signatures
from pillgate.web.console import Call, Endpoint, cancel_endpoint, form_endpoint
from pillgate.web.jobs import ConsoleJob, JobState, JobStep
from pillgate.web.screens.account import meanings_for
from pillgate.web.screens.files import fresh_name
from pillgate.web.screens.operating import Paging

SCREEN = "report"
A_PAGE = 8
FORMS = "html", "pdf", "csv"
# The report has its style and its pictures inside it. It gets no script, and no right of the console's.
REPORT_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
)


def reports(call: Call) -> Response:
    after = call.parsed(Paging).after
    with call.reading() as database:
        clause = "WHERE is_named AND id < ? ORDER BY id DESC LIMIT ?"
        found = list(batches(database, clause, min(after or LAST_NUMBER, LAST_NUMBER), A_PAGE + 1))
        last_signed = {one.name: one for one in read_signatures(database, Subject.BATCH)}
        rows = [(one, audit.description(database, one.name), last_signed.get(one.name)) for one in found]
        studies = [glance(one) for one in reversed(qualifications(database))]
    older = found[A_PAGE - 1].id if len(found) > A_PAGE else None
    return call.show("reports.html", rows=rows[:A_PAGE], after=after, older=older, qualifications=studies)


def report(call: Call) -> Response:
    name, job = call.text("batch"), call.jobs.last(SCREEN)
    with call.reading() as database:
        batch, seal = find_batch(database, name), audit.seals(database).get(name)
        return call.show(
            "report.html",
            batch=batch,
            description=audit.description(database, name),
            seal=seal.hash if seal else None,
            archive=audit.archived(database).get(name),
            signed=read_signatures(database, Subject.BATCH, name),
            meanings=meanings_for(call, Subject.BATCH),
            result_in_words=result_in_words,
            job=job if job and (job.subject == name or job.is_running) else None,
        )


def qualification(call: Call) -> Response:
    with call.reading() as database:
        found = qualification_report(database, call.text("name") or None)
    return call.show("qualification.html", one=found, meanings=meanings_for(call, Subject.QUALIFICATION))


def _folder(call: Call) -> Path:
    """For the last report's files. The records' own folder takes none."""
    return cache_folder() / f"report-{digest(str(call.records))[:16]}"


def make_report(call: Call) -> Response:
    name, folder = call.text("batch"), _folder(call)
    with call.reading() as database:
        audit.stored_batch(database, name)
    call.jobs.forget(SCREEN)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    command = ["report", f"--records={call.records}", *(f"--{form}={folder}/report.{form}" for form in FORMS)]
    call.start_job(SCREEN, name, JobStep("Writing the report", command, [name], saves=folder / "report.json"))
    return call.go(call.back)


def _made(call: Call) -> ConsoleJob:
    job = call.jobs.last(SCREEN)
    if not job or job.subject != call.text("batch") or job.state is not JobState.DONE:
        raise BadInput("That report is no longer kept. Make it again, under Reports.")
    return job


def read_report(call: Call) -> Response:
    return call.show("reading.html", batch=_made(call).subject)


def report_file(call: Call) -> Response:
    batch, form = _made(call).subject, call.text("form")
    if form not in (*FORMS, "json"):
        raise BadInput(f"A report is one of {', '.join(FORMS)} and json.")
    name = None if call.text("shown") else f"{fresh_name(batch, ())}.{form}"
    policy = {"Content-Security-Policy": REPORT_POLICY} if form == "html" else None
    return FileResponse(_folder(call) / f"report.{form}", headers=policy, filename=name)


ENDPOINTS = [
    Endpoint("reports", reports, Job.VIEW),
    Endpoint(SCREEN, report, Job.VIEW),
    Endpoint("qualification", qualification, Job.VIEW),
    Endpoint("read-report", read_report, Job.VIEW),
    Endpoint("report-file", report_file, Job.VIEW, is_touch=False),
    form_endpoint("make-report", make_report, Job.VIEW),
    cancel_endpoint(SCREEN, Job.VIEW),
]
