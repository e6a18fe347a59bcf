import json
import shlex
import sys
from importlib.metadata import PackageNotFoundError
from types import SimpleNamespace

import pytest

from pillgate.core.errors import extra_cure


def cure_for(monkeypatch, origin):
    """The arguments of `pip install`, for a pillgate whose direct_url.json is this."""

    def distribution(name):
        if origin is None:
            raise PackageNotFoundError(name)
        return SimpleNamespace(read_text=lambda _: json.dumps(origin) if origin else None)

    monkeypatch.setattr("importlib.metadata.distribution", distribution)
    words = shlex.split(extra_cure("s7").partition("un: ")[2])
    assert words[:4] == [sys.executable, "-m", "pip", "install"]
    return words[4:]


def test_the_cure_names_the_wheel_or_the_checkout_that_was_installed(tmp_path, monkeypatch):
    (wheel := tmp_path / "our wheels.whl").touch()
    assert cure_for(monkeypatch, {"url": wheel.as_uri(), "archive_info": {}}) == [f"{wheel}[s7]"]
    editable = {"url": tmp_path.as_uri(), "dir_info": {"editable": True}}
    assert cure_for(monkeypatch, editable) == ["-e", f"{tmp_path}[s7]"]


@pytest.mark.parametrize("origin", [None, {}, {"url": "file:///gone"}, {"url": "ssh://git@localhost/"}])
def test_without_one_it_never_gives_pip_the_bare_name(monkeypatch, origin):
    assert cure_for(monkeypatch, origin) == [".[s7]"]
