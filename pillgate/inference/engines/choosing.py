"""Takes the best engine that proves itself, with the help of what the cache remembers."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TypeVar

from pillgate.core.errors import CheckFailed, PillgateError
from pillgate.core.progress import phase
from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import Choice, EngineFault, EngineName
from pillgate.inference.engines.cache import CacheEntry
from pillgate.inference.engines.candidates import FAMILIES, Candidate, Wanted
from pillgate.inference.engines.engine import Engine
from pillgate.inference.engines.evidence import ReferenceScores
from pillgate.inference.stage import Stage

S = TypeVar("S", bound=Stage)
_METHOD = "2"  # raise it when a proof made the earlier way must no longer count
Prove = Callable[[Engine, ReferenceScores], S]


def best_proven(wanted: Wanted, name: EngineName, prove: Prove[S]) -> S:
    """`prove` raises CheckFailed to refuse an engine."""
    passed_over: dict[str, str] = {}
    for family in FAMILIES if name == "auto" else [name]:
        try:
            return _fastest_of(family, wanted, prove, passed_over)
        except EngineFault as fault:
            passed_over[family] = str(fault)
    if name == "auto":
        raise CheckFailed(f"No engine can run this recipe. With openvino: {passed_over['openvino']}")
    raise CheckFailed(f"The engine {name} cannot start. {passed_over[name]} Or choose the engine `auto`.")


def _fastest_of(family: str, wanted: Wanted, prove: Prove[S], passed_over: dict[str, str]) -> S:
    """What FP32 scores rightly and still refuses is the recipe's fault, so no other family is tried."""
    with _blaming_the_engine():
        *faster, exact = FAMILIES[family](wanted)
    for candidate in faster:
        try:
            return _proven(candidate, wanted, prove, passed_over, last=False)
        except CheckFailed as refusal:
            passed_over[candidate.name] = str(refusal)
    return _proven(exact, wanted, prove, passed_over, last=True)


def _proven(
    candidate: Candidate, wanted: Wanted, prove: Prove[S], passed_over: dict[str, str], *, last: bool
) -> S:
    entry = CacheEntry(
        "proof", wanted.fingerprint, candidate.name, candidate.device, candidate.library, _METHOD
    )
    kept = None if wanted.anew else entry.read()
    unopened, stage = _Unopened(candidate), None
    evidence = ReferenceScores.from_bytes(kept) if kept else ReferenceScores()
    with _blaming_the_engine():
        if kept:
            try:
                stage = prove(unopened, evidence)
            except CheckFailed:
                if not last:  # a stale refusal may cost speed, but never the start
                    raise
        engine = unopened.engine
        cached = stage is not None and evidence.still_holds(engine, wanted.recipe.reference)
        evidence = evidence if cached else ReferenceScores()
        try:
            if stage is None or not cached:
                with phase(wanted.progress, f"Proving {candidate.name}"):
                    stage = prove(engine, evidence)
        finally:
            if evidence.map_gaps and evidence.to_bytes() != kept:
                entry.write(evidence.to_bytes())
        stage.engine = engine
        stage.start_probing()
    stage.choice = Choice(
        candidate.name, stage.threshold, candidate.device, candidate.library, cached, dict(passed_over)
    )
    return stage


class _Unopened:
    """Opens its engine when first needed, so that a remembered refusal costs nothing."""

    def __init__(self, candidate: Candidate) -> None:
        self.name, self._candidate = candidate.name, candidate

    @cached_property
    def engine(self) -> Engine:
        return self._candidate.open()

    @property
    def checksums(self) -> Floats:
        return self.engine.checksums

    def heat_maps(self, crops: Floats) -> Floats:
        return self.engine.heat_maps(crops)


@contextmanager
def _blaming_the_engine() -> Iterator[None]:
    try:
        yield
    except PillgateError:
        raise
    except ModuleNotFoundError as error:
        extra = "gpu" if (error.name or "").startswith(("cuda", "onnx", "pycuda", "tensorrt")) else "train"
        cure = shlex.join([sys.executable, "-m", "pip", "install", f"pillgate[{extra}]"])
        raise EngineFault(f"It needs {error.name}. Run: {cure}") from None
    except Exception as error:  # each library raises its own kinds
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise EngineFault(f"It failed ({type(error).__name__}: {cause}). Reinstall its library.") from error
