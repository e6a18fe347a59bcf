"""The console in front of a daemon on the virtual clock, and a browser with no screen."""

import html
import re
from functools import partial

from starlette.testclient import TestClient

from pillgate.config.model import PageConfig
from pillgate.core.control import ask
from pillgate.web.board import Board
from pillgate.web.console import WebConsole
from pillgate.web.site import make_site
from tests.daemon.attended import PASSWORD

MARKUP = "<img src=x> \"&' {{ 7*7 }}"


class Site:
    def __init__(self, line, **page):
        self.line, self.time, self.complaints = line, 0.0, []
        self.board = Board("station", line.records, lambda camera: None)
        self.console = WebConsole(
            self.board, PageConfig(**page), line.config, partial(ask, line.socket), lambda: self.time
        )
        self.app = make_site(self.console, 8460, lambda: None, self.complaints.append)

    def close(self):
        self.console.close()

    def browser(self, name=None, url="http://127.0.0.1:8460"):
        browser = Browser(self, TestClient(self.app, url))
        if name:
            assert browser.log_in(name).status_code == 200
        return browser


class Browser:
    def __init__(self, site, client):
        self.site, self.client, self.token, self.here = site, client, "", "."

    def request(self, method, path, **more):
        line = self.site.line
        line.daemon.publish_status()
        self.site.board.post(line.daemon.status)
        answer = line.together(lambda: self.client.request(method, f"/{path}", **more))[0].result()
        if "text/html" in answer.headers.get("content-type", ""):
            self.token = hidden(answer, "token") or self.token
            self.here = hidden(answer, "back") or self.here
        return answer

    def get(self, path, **query):
        return self.request("GET", path, params=query or None)

    def poll(self, path):
        return self.request("GET", path, headers={"X-Poll": "1"})

    def send(self, action, /, headers=None, **fields):
        """As a form on the last screen would."""
        data = {"token": self.token, "back": self.here} | fields
        return self.request("POST", action, data=data, headers=headers)

    def log_in(self, name, password=PASSWORD):
        self.get("login")
        return self.send("log-in", name=name, password=password)


def hidden(answer, name):
    found = re.search(rf'name="{name}" value="([^"]*)"', answer.text)
    return html.unescape(found[1]) if found else None


def notice(answer):
    found = re.search(r'<p id="notice"[^>]*>(.*?)</p>', answer.text, re.DOTALL)
    return html.unescape(found[1]) if found else ""


def words(answer):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", answer.text)).split())


def link(answer, label):
    found = re.search(rf'href="([^"]*)">{label}</a>', answer.text)
    return html.unescape(found[1]) if found else None
