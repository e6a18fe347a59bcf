"""A printout as one HTML file that loads nothing else."""

import base64

import jinja2

from pillgate.records.documents.model import Printout, as_plain


def as_html(printout: Printout) -> bytes:
    loader = jinja2.PackageLoader("pillgate.records.documents", ".")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return pages.get_template("printout.html").render(as_plain(printout)).encode()
