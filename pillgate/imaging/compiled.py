"""Kernels: loops that numba compiles to machine code, for work that NumPy would do in many small passes.

numba is imported at the first call, so a process that touches no pixels does without it. A kernel has the one
signature that its annotations give, so after `compile_all` no call can wait for the compiler.

Two rules hold for a kernel. Nothing checks its indices, so its caller answers for the shapes. And it may name
only what its own file defines, because numba's cache is renewed only when that file changes.
"""

import fcntl
import inspect
import pickle
import threading
from collections.abc import Callable
from functools import cached_property, update_wrapper
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar, cast, get_args

import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])


class Layout(NamedTuple):
    """An argument is converted to this if need be, unless the kernel writes to it."""

    dtype: type[np.generic]
    dimensions: int
    is_written: bool = False


Bytes1 = Annotated[NDArray[Any], Layout(np.uint8, 1)]
Bytes2 = Annotated[NDArray[Any], Layout(np.uint8, 2)]
Bytes3 = Annotated[NDArray[Any], Layout(np.uint8, 3)]
Flags1 = Annotated[NDArray[Any], Layout(np.bool_, 1)]
Signed2 = Annotated[NDArray[Any], Layout(np.int8, 2)]
Signed3 = Annotated[NDArray[Any], Layout(np.int8, 3)]
Indices1 = Annotated[NDArray[Any], Layout(np.int64, 1)]
Indices2 = Annotated[NDArray[Any], Layout(np.int64, 2)]
Singles1 = Annotated[NDArray[Any], Layout(np.float32, 1)]
Singles2 = Annotated[NDArray[Any], Layout(np.float32, 2)]
Singles3 = Annotated[NDArray[Any], Layout(np.float32, 3)]
Doubles1 = Annotated[NDArray[Any], Layout(np.float64, 1)]
Doubles2 = Annotated[NDArray[Any], Layout(np.float64, 2)]

KERNELS: list["Kernel"] = []
_undecorated: list[Callable[..., Any]] = []  # helpers
# A check for division by zero would keep a loop from being vectorised.
_OPTIONS = {"error_model": "numpy", "nogil": True}
_loading = threading.Lock()  # LLVM serves one thread at a time


class Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        self._kinds = [(get_args(one.annotation) or [one.annotation])[-1] for one in parameters]
        self._converted = [
            (place, np.dtype(kind.dtype))
            for place, kind in enumerate(self._kinds)
            if isinstance(kind, Layout) and not kind.is_written
        ]

    def __call__(self, *arguments: Any) -> Any:
        converted = list(arguments)
        for place, dtype in self._converted:
            converted[place] = converted[place].astype(dtype, "C", "same_kind", False, False)
        return self.machine_code(*converted)

    @cached_property
    def machine_code(self) -> Callable[..., Any]:
        numba = _numba()
        signature = tuple(
            numba.types.Array(numba.from_dtype(kind.dtype), kind.dimensions, "C", not kind.is_written)
            if isinstance(kind, Layout)
            else numba.typeof(kind())
            for kind in self._kinds
        )
        # Processes that start together take turns, so that one compiles it and the others load it.
        with _loading, Path(inspect.getfile(self.function)).open("rb") as source:
            fcntl.flock(source, fcntl.LOCK_EX)
            try:
                dispatcher = numba.njit(self.function, cache=True, **_OPTIONS)
                if not _load(dispatcher, signature):
                    dispatcher.compile(signature)
            except (OSError, RuntimeError):  # a full or read-only disk only makes each start slower
                dispatcher = numba.njit(signature, **_OPTIONS)(self.function)
        dispatcher.disable_compile()
        return cast(Callable[..., Any], dispatcher)


def _load(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """Whether the cache had it.

    This reaches into numba. Its own way first loads the whole compiler, and keeps each kernel's bitcode,
    which together cost every process 30 MB and 0.2 s.
    """
    from numba.core.runtime import rtsys

    rtsys.initialize(dispatcher.targetctx)
    try:
        loaded = dispatcher._cache._load_overload(signature, dispatcher.targetctx)
    except (EOFError, pickle.UnpicklingError):  # a power cut has left the file short
        dispatcher._cache.flush()
        return False
    if loaded:
        loaded.library._shared_module = None
        dispatcher.add_overload(loaded)
    return bool(loaded)


def _numba() -> Any:
    """Also gives each helper the decorator that it would have had, were numba imported at the start."""
    import numba

    with _loading:
        for function in _undecorated:
            function.__globals__[function.__name__] = numba.njit(function, forceinline=True, **_OPTIONS)
        _undecorated.clear()
    return numba


def kernel(function: F) -> F:
    """For Python to call, with positional arguments."""
    KERNELS.append(Kernel(function))
    return cast(F, KERNELS[-1])


def helper(function: F) -> F:
    """For the kernels of its own file to call."""
    _undecorated.append(function)
    return function


def compile_all() -> None:
    """Every kernel of the modules imported so far. A timed process calls this before it says it is ready."""
    for one in KERNELS:
        _ = one.machine_code
