"""Patches to harvesters and genicam. Nothing else in pillgate touches their internals."""

import functools
import inspect
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from genicam import genapi, gentl
from harvesters import core

CAMERA_ERRORS = gentl.GenericException, genapi.GenericException


@functools.cache
def apply_patches() -> None:
    for name, function in inspect.getmembers(gentl._gentl, inspect.isbuiltin):
        if not name.endswith(("_swiginit", "_swigregister")):
            setattr(gentl._gentl, name, _raising_gentl_errors(function))
    core.Module._create_node_map = _tolerating_no_description(core.Module._create_node_map)
    core.ImageAcquirer.destroy = _giving_up_quietly(core.ImageAcquirer.destroy)
    # Its time-outs run on the wall clock, which may be set back.
    core.time = SimpleNamespace(time=time.monotonic, sleep=time.sleep)
    core._logger.setLevel(logging.CRITICAL)  # it prints tracebacks of errors that it also raises


@contextmanager
def muted() -> Iterator[None]:
    """genicam prints a line for each optional function that a producer lacks, into our structured log."""
    log, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(log, 2)
        os.close(log)
        os.close(nowhere)


def forget_answers(node_map: Any) -> None:
    """GenApi takes a question that an exception broke off for a cycle, and answers yes the next time."""
    node_map._invalidate_nodes()


def explain(error: Exception) -> str:
    """Without the source file that GenApi adds, or a producer's words in an unknown encoding."""
    noise = r"^GenTL exception: |\.? *\(Message from the source: [^)]*\ufffd.*?\)| *: \w+Exception thrown.*"
    return re.sub(noise, "", str(error), flags=re.DOTALL).strip().rstrip(".")


def _raising_gentl_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    """If a producer's error text is not UTF-8, every error, even a time-out, comes as UnicodeDecodeError."""

    def patched(*arguments: Any, **named: Any) -> Any:
        try:
            return function(*arguments, **named)
        except UnicodeDecodeError as error:
            text = error.object.decode(errors="replace")
            raise _exception_for(text)(text) from None

    return patched


def _exception_for(text: str) -> type[Exception]:
    codes = re.findall(r"\(ID: (-\d+)\)", text)
    names = [code.name for code in gentl.GC_ERROR_LIST if codes and code == int(codes[-1])]
    name = "".join(names).removeprefix("GC_ERR_").title().replace("_", "") + "Exception"
    exception: type[Exception] = getattr(gentl, name, gentl.ErrorException)
    return exception


def _tolerating_no_description(create: Callable[..., Any]) -> Callable[..., Any]:
    """Only the camera's own port needs to describe its features."""

    def patched(module: Any, **named: Any) -> Any:
        try:
            return create(module, **named)
        except genapi.LogicalErrorException:
            if isinstance(module, core.RemoteDevice):
                raise
            return None

    return patched


def _giving_up_quietly(destroy: Callable[[Any], None]) -> Callable[[Any], None]:
    """A pulled camera cannot be closed in order, and harvesters would try again at exit, with a traceback."""

    def patched(acquirer: Any) -> None:
        try:
            destroy(acquirer)
        except CAMERA_ERRORS:
            acquirer._is_valid = False

    return patched
