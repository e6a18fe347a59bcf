from contextlib import ExitStack, closing

import pytest

from tests.daemon.accounts.conftest import line, stopped  # noqa: F401
from tests.web.kit import Site


@pytest.fixture
def open_site():
    with ExitStack() as stack:
        yield lambda line, **page: stack.enter_context(closing(Site(line, **page)))


@pytest.fixture
def site(line, open_site):  # noqa: F811
    return open_site(line)
