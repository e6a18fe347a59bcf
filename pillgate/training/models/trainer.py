"""Runs and trains networks on the best device there is, with checkpoints to resume from."""

import math
import re
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from pillgate.core.errors import CheckFailed
from pillgate.core.progress import Progress

CHECKPOINT_EVERY_S = 120.0
_SUFFIX, _FOLDER_SUFFIX = ".checkpoint", ".checkpoints"
_NO_CARD = "it finds none"

M = TypeVar("M", bound=nn.Module)
Schedule = Callable[[float], float]  # from the share of the steps done to the learning rate


def one_cycle(peak: float) -> Schedule:
    return lambda done: peak * min(0.04 + done / 0.15, 0.5 + 0.5 * math.cos(math.pi * done))


def checkpoints_beside(out: Path) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}{_FOLDER_SUFFIX}")


def choose_device(name: str) -> tuple[torch.device, str]:
    """For `auto`, `cpu` or `cuda`. It also says what it chose, and why not a card that is there."""
    if name == "cpu":
        return torch.device("cpu"), "the CPU"
    trouble = _card_trouble()
    if not trouble:
        return torch.device("cuda"), torch.cuda.get_device_name()
    cure = "Install a build of torch that fits the card and its driver"
    if name == "cuda":
        raise CheckFailed(f"torch cannot use a card ({trouble}). {cure}, or leave out --device.")
    if trouble == _NO_CARD:
        return torch.device("cpu"), "the CPU"
    return torch.device("cpu"), f"the CPU, since torch cannot use the card ({trouble}). {cure}"


def _card_trouble() -> str:
    """torch calls a card available even if it has no kernels for it, so a step of training is tried."""
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            if torch.cuda.is_available():
                _try_a_step()
                return ""
            cause = str(warned[0].message) if warned else _NO_CARD  # an old driver gets only a warning
        except RuntimeError as error:
            cause = str(error)
    return re.split(r"\n|\. ", cause.strip())[0].rstrip(".")


def _try_a_step() -> None:
    weights = torch.ones(1, 1, 3, 3, device="cuda", requires_grad=True)
    nn.functional.conv2d(torch.ones(1, 1, 8, 8, device="cuda"), weights).sum().backward()
    torch.cuda.synchronize()


class Trainer:
    """`fingerprint` stands for all that the training depends on. No other run's checkpoint is resumed."""

    def __init__(
        self,
        seed: int,
        progress: Progress,
        checkpoints: Path | None = None,
        fingerprint: str = "",
        device: str = "auto",
    ) -> None:
        self.progress = progress
        self._seed, self._checkpoints, self._fingerprint = seed, checkpoints, fingerprint
        self.device, self.device_name = choose_device(device)
        # Without the instructions for it, bf16 is many times slower than FP32.
        on_gpu = self.device.type == "cuda"
        self._bf16 = torch.cuda.is_bf16_supported(False) if on_gpu else torch.cpu._is_avx512_bf16_supported()
        torch.manual_seed(seed)

    def adopt(self, network: M) -> M:
        network.eval().to(self.device).to(memory_format=torch.channels_last)
        return network

    def take(self, stored: Tensor) -> Tensor:
        """Data wait in the host's memory, and in bf16 to halve it."""
        widen = stored.is_floating_point() and not self._bf16
        return stored.to(self.device, torch.float32 if widen else None)

    def autocast(self, *, exact: bool = False) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16 and not exact)

    @torch.no_grad()
    def run(
        self,
        network: Callable[[Tensor], Tensor],
        inputs: Tensor,
        title: str = "",
        batch_size: int = 8,
        *,
        exact: bool = False,
    ) -> Tensor:
        """With `exact`, a network that reads crops runs in FP32."""
        starts = range(0, len(inputs), batch_size)
        outputs = None
        for start in self.progress(starts, title) if title else starts:
            with self.autocast(exact=exact):
                some = network(self.take(inputs[start : start + batch_size]))
            if outputs is None:
                shape = len(inputs), *some.shape[1:]
                outputs = torch.empty(shape, dtype=torch.bfloat16, memory_format=torch.channels_last)
            outputs[start : start + batch_size] = some
        assert outputs is not None
        return outputs

    def fit(
        self,
        title: str,
        learners: nn.Module,
        optimiser: torch.optim.Optimizer,
        schedule: Schedule,
        steps: int,
        loss: Callable[[], Tensor],
    ) -> None:
        """`loss` draws its mini-batch with torch. Each step has its own seed, so resuming changes nothing.

        `title` also names the stored checkpoint.
        """
        name = re.sub(r"\W+", "-", title.lower()) + _SUFFIX
        path = self._checkpoints / name if self._checkpoints else None
        stamp = f"{self._fingerprint} {self._seed} {steps}"
        first = _resume(path, stamp, learners, optimiser) if path else 0
        saved_at = time.monotonic()
        learners.train()
        for step in self.progress(range(first, steps), f"{title}, from step {first}" if first else title):
            torch.manual_seed(self._seed * 1_000_003 + step)
            for group in optimiser.param_groups:
                group["lr"] = schedule(step / steps)
            optimiser.zero_grad()
            loss().backward()
            optimiser.step()
            is_due = time.monotonic() - saved_at > CHECKPOINT_EVERY_S
            if path and (is_due or (step + 1 == steps and path.exists())):
                _save(path, stamp, step + 1, learners, optimiser)
                saved_at = time.monotonic()
        learners.eval()
        torch.manual_seed(self._seed)

    def forget_checkpoints(self) -> None:
        if self._checkpoints and self._checkpoints.is_dir():
            for path in self._checkpoints.glob(f"*{_SUFFIX}"):
                path.unlink()
            with suppress(OSError):  # it holds something of the user's
                self._checkpoints.rmdir()
                if self._checkpoints.parent.name.endswith(_FOLDER_SUFFIX):  # it was one camera's
                    self._checkpoints.parent.rmdir()


def packed(tensors: dict[str, Tensor], notes: dict[str, str] | None = None) -> bytes:
    dense = torch.contiguous_format
    copies = {name: value.detach().cpu().clone(memory_format=dense) for name, value in tensors.items()}
    return safetensors.torch.save(copies, notes)


def _save(path: Path, stamp: str, step: int, learners: nn.Module, optimiser: torch.optim.Optimizer) -> None:
    from pillgate.core.files import write_whole  # not above: the GPU check runs without pydantic

    moments = {
        f"optimiser/{index}/{name}": value
        for index, state in optimiser.state_dict()["state"].items()
        for name, value in state.items()
    }
    write_whole(path, packed(learners.state_dict() | moments, {"stamp": stamp, "step": str(step)}))


def _resume(path: Path, stamp: str, learners: nn.Module, optimiser: torch.optim.Optimizer) -> int:
    """The number of steps done. A checkpoint that is missing, damaged or another run's has done none."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = file.metadata() or {}
        if notes.get("stamp") != stamp:
            return 0
        tensors = safetensors.torch.load_file(path)
    except (FileNotFoundError, safetensors.SafetensorError):
        return 0
    learners.load_state_dict({name: value for name, value in tensors.items() if "/" not in name})
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for key in (key for key in tensors if "/" in key):
        _, index, name = key.split("/")
        value, parameter = tensors[key], parameters[int(index)]
        # A fused optimiser walks a moment and its parameter through memory together.
        state.setdefault(int(index), {})[name] = (
            torch.empty_like(parameter).copy_(value) if value.dim() else value
        )
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return int(notes["step"])
