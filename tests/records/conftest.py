import pytest


@pytest.fixture(autouse=True)
def commands_run_here(pillgate):
    """They only read and write files, so a process of their own would prove no more."""
