"""What the campaign runs: every fault on each kind of line, every link with its own faults, and mixtures."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.scanning import Scan
from pillgate.plc.links.base import Handshake, LinkKind
from pillgate.rig.cutouts import Cutout
from pillgate.rig.description import LineDescription, line_for
from pillgate.rig.faults import CAMERA_FAULTS, FAULT_S, Fault
from pillgate.rig.layout import CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.runs.simulation import Trial
from pillgate.training.options import COMPACT_STEPS

RECOVERY_S = 3
RESTARTING_S = {Fault.CAMERA_UNPLUG: 5, Fault.INFERENCE_HANG: 5, Fault.DAEMON_KILL: 10}  # a process, or all
CALM_S = 1.0  # before the faults, so that they find passes on their way
BULK_S = 20.0  # of each further mixture
DEFECT_SHARE = 0.1
START_S, BETWEEN_S = 25, 2.2  # as measured on 2 cores: to start a part, and from one feed to the next
FEW_STEPS = 300  # safety does not rest on the recipe's accuracy
FAST_PER_S = 220
LINK_FAULTS = frozenset([Fault.PLC_UNPLUG, Fault.LINE_NOISE, Fault.PLC_RESTART, Fault.DAEMON_KILL])


def _line(**keys: object) -> LineDescription:
    return LineDescription.model_validate(keys)


FAST = line_for(FAST_PER_S)
FAST_JETS = _line(
    **FAST.model_dump(exclude_unset=True) | {"gate": {"kind": "jet", "distance_mm": 200, "valve_ms": 3}}
)
DENSE = _line(lanes=4, speed_mm_s=400, gap_mm=[3, 6], gate={"kind": "jet", "distance_mm": 250, "valve_ms": 3})
DUSTY = _line(
    speed_mm_s=600,
    belt={"texture_levels": 4, "shadow": {"mm": 0.8}, "powder_per_cm2": 10, "film_levels": 4},
)
BOTH_FACES = _line(
    cameras={"top": {}, "bottom": {"at_mm": 120, "sees": "underside"}}, gate={"distance_mm": 350}
)
BOTH_AT_ONCE = _line(cameras={"top": {}, "bottom": {"sees": "underside"}})


@dataclass
class Part:
    """One station. Its one daemon must get over each fault to meet the next."""

    name: str
    view: CameraView
    wiring: Wiring
    rate_per_s: float  # unless the line's gaps set it
    folder: str = "plain"  # lines that look alike share a recipe
    only: frozenset[Fault] = frozenset(Fault)  # those that strike it one at a time
    steps: int = COMPACT_STEPS
    trials: list[Trial] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        to_gate_s = self.view.gate_mm / self.view.line.speed_mm_s
        return START_S + sum(trial.seconds + to_gate_s + BETWEEN_S for trial in self.trials)

    def tablets(self, cutouts: Sequence[Cutout]) -> int:
        return sum(trial.count(cutouts) for trial in self.trials)

    def add(self, faults: Sequence[Fault], seed: int, least_s: float = 0) -> None:
        """The feed outlasts the time that is allowed to get over the faults."""
        after_s = FAULT_S + (CALM_S if Fault.RECORDS_DELETED in faults else allowed_recovery_s(faults))
        seconds, view = max(least_s, CALM_S + after_s), self.view.paced(self.rate_per_s)
        trial = Trial(self.rate_per_s, seconds, DEFECT_SHARE, frozenset(faults), seed, self.wiring, view)
        self.trials.append(replace(trial, calm_share=1 - after_s / seconds))


def allowed_recovery_s(faults: Iterable[Fault]) -> float:
    return max((RESTARTING_S.get(fault, RECOVERY_S) for fault in faults), default=0)


def covering_parts() -> list[Part]:
    """Each kind of line has another link. The rates are those that 2 cores hold beside the rig."""
    serial, tcp, rtu = Wiring(), Wiring(LinkKind.MODBUS_TCP), Wiring(LinkKind.MODBUS_RTU)
    triggered, both_at_once = CameraView(Scan.TRIGGERED), CameraView(Scan.TRIGGERED, line=BOTH_AT_ONCE)
    simple = [Wiring(link, handshake=Handshake.SIMPLE) for link in LinkKind if link is not LinkKind.SERIAL]
    return [
        Part("two-cameras", CameraView(line=BOTH_FACES), serial, 60, "two-cameras"),
        Part("two-triggered", both_at_once, tcp, 25, "two-cameras", CAMERA_FAULTS),
        Part("dense-jets", CameraView(line=DENSE), Wiring(LinkKind.S7), 80),
        Part("dusty", CameraView(line=DUSTY), Wiring(LinkKind.ETHERNET_IP), 60, "dusty", steps=FEW_STEPS),
        Part("area", CameraView(Scan.AREA), rtu, 100),
        Part("thin-window", CameraView(thin_window=True), tcp, 100),
        Part("triggered", triggered, serial, 40),
        *(Part(f"simple-{wiring.link}", triggered, wiring, 40, only=LINK_FAULTS) for wiring in simple),
        Part("fast", CameraView(line=FAST), serial, FAST_PER_S),
        Part("fast-jets", CameraView(line=FAST_JETS), tcp, FAST_PER_S, only=frozenset()),
    ]


def chosen_parts(
    line: LineDescription,
    scans: Sequence[Scan],
    links: Sequence[LinkKind],
    handshakes: Sequence[Handshake],
    rates_per_s: tuple[float, float],
) -> list[Part]:
    """Each combination of these that there can be. The rates are on a belt, and on an indexed machine."""
    parts = []
    for scan, link, handshake in itertools.product(scans, links, handshakes):
        view, wiring = CameraView(scan, line=line), Wiring(link, handshake=handshake)
        if handshake is Handshake.FULL or (view.is_indexed and link is not LinkKind.SERIAL):
            name, rate_per_s = f"{scan}-{link}-{handshake}", rates_per_s[view.is_indexed]
            view.paced(rate_per_s).check()
            parts.append(Part(name, view, wiring, rate_per_s, "own" if view.line.look else "plain"))
    if not parts:
        raise BadInput("The simple handshake needs --scan triggered, and a --link other than serial.")
    return parts


def fill(
    parts: Sequence[Part],
    faults: Sequence[Fault],
    cutouts: Sequence[Cutout],
    *,
    tablets: int,
    mixtures: int,
    seed: int,
) -> None:
    """Gives the parts their trials. Further mixtures go to the fastest, until there are enough tablets."""
    seeds, rng = itertools.count(seed), np.random.default_rng(seed)

    def mixture(part: Part) -> list[Fault]:
        possible = [fault for fault in part.view.faults if fault in faults]
        return [possible[at] for at in rng.permutation(len(possible))[: rng.integers(2, 5)]]

    for part in parts:
        for fault in _singly(part, faults):
            part.add([fault], next(seeds))
        for _ in range(mixtures if part.only == frozenset(Fault) else 0):
            part.add(mixture(part), next(seeds))
    top_rate = max(part.rate_per_s for part in parts)
    fastest = [part for part in parts if part.rate_per_s == top_rate]
    planned = sum(part.tablets(cutouts) for part in parts)
    while planned < tablets:
        part = min(fastest, key=lambda part: part.seconds)
        part.add(mixture(part), next(seeds), BULK_S)
        planned += part.trials[-1].count(cutouts)


def _singly(part: Part, faults: Sequence[Fault]) -> Iterator[Fault]:
    """Seeds that follow one another strike each camera in turn."""
    for fault in part.view.faults:
        if fault in faults and fault in part.only:
            yield from [fault] * (len(part.view.cameras) if fault in CAMERA_FAULTS else 1)
