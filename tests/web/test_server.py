"""The page's server on a real port: TLS, and clients that go silent."""

import http.client
import socket
import ssl
import threading
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
import trustme

from pillgate.config.model import PageConfig
from pillgate.core.errors import BadInput
from pillgate.daemon.workers.page import open_server
from pillgate.web.board import Board
from pillgate.web.console import WebConsole
from tests.kit import wait_for


def opened(folder, said, **page):
    console = WebConsole(
        Board("station", folder, lambda camera: None), PageConfig(port=0, **page), folder, None
    )
    return open_server(console, SimpleNamespace(send=said.append))


@contextmanager
def served(folder, **page):
    server, listener = opened(folder, said := [], **page)
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield wait_for(lambda: said)[0].url, listener.getsockname()[1]
    finally:
        server.should_exit = True
        thread.join()


def test_with_a_certificate_it_speaks_only_tls(tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "a.pem")
    with served(tmp_path, certificate=pem) as (url, port):
        assert url == f"https://127.0.0.1:{port}/"
        with closing(http.client.HTTPSConnection("127.0.0.1", port, context=trusting)) as connection:
            connection.request("GET", "/")
            assert b"No word from the line" in connection.getresponse().read()
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as plain, pytest.raises(ConnectionError):
            plain.request("GET", "/")
            plain.getresponse()


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), ("junk", "no PEM pair")])
def test_a_bad_certificate_is_named_and_nothing_is_served_in_the_clear(tmp_path, content, cause):
    if content:
        (tmp_path / "a.pem").write_text(content)
    with pytest.raises(BadInput, match=cause):
        opened(tmp_path, [], certificate=tmp_path / "a.pem")


def test_a_client_that_goes_silent_loses_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr("pillgate.daemon.workers.page.REQUEST_S", 0.05)
    half_a_form = (
        b"POST /log-in HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n"
        b"Content-Type: application/x-www-form-urlencoded\r\n\r\na="
    )
    with served(tmp_path) as (_, port):
        for said in (b"", b"GET / HT", half_a_form):
            with socket.create_connection(("127.0.0.1", port), timeout=4) as client:
                client.sendall(said)
                assert client.recv(1) == b""
