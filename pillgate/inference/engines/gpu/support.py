"""Names a card or a driver that CUDA has left behind, before a library fails on it with a vaguer message."""

from pathlib import Path

from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.gpu.cuda import Card, Cuda, open_cuda

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
JETSON_CURE = (
    "This is a Jetson, for which pip has no TensorRT. Use JetPack's, from a virtual environment made with "
    "--system-site-packages, and install onnx and the cuda-bindings of JetPack's CUDA version."
)

_EXTRAS_CUDA = 13  # what the GPU extras install
_OLDEST_CARDS = {12: (5, 0), 13: (7, 5)}  # by CUDA's major version
_OLDEST_DRIVERS = {12: 525, 13: 580}
_GENERATIONS = {3: "Kepler", 5: "Maxwell", 6: "Pascal", 7: "Volta"}


def is_jetson() -> bool:
    return TEGRA_RELEASE.exists()


def open_supported() -> Cuda:
    cuda = open_cuda()
    check_support(cuda.card, _cuda_major())
    return cuda


def check_support(card: Card, cuda_major: int) -> None:
    """The card comes first, since no driver would help one that is too old."""
    is_old_card = card.capability < _OLDEST_CARDS.get(cuda_major, _OLDEST_CARDS[_EXTRAS_CUDA])
    is_old_driver = card.driver // 1000 < cuda_major
    if is_jetson() and (is_old_card or is_old_driver):
        raise EngineFault(f"CUDA {cuda_major} does not run on {card}. {JETSON_CURE}")
    if is_old_card:
        generation = _GENERATIONS.get(card.capability[0], "very old")
        raise EngineFault(
            f"{card} is a {generation} card, which CUDA {cuda_major} no longer supports. "
            "Fit a Turing card (GTX 16, RTX 20) or a later one, or use the engine openvino."
        )
    if is_old_driver:
        wanted = f"driver {_OLDEST_DRIVERS[cuda_major]}" if cuda_major in _OLDEST_DRIVERS else "its driver"
        raise EngineFault(
            f"The driver of {card} is too old for CUDA {cuda_major}. "
            f"Install {wanted} or a later one from NVIDIA: a Linux distribution's own is often older."
        )


def _cuda_major() -> int:
    """That of the compiler which builds the kernels."""
    try:
        from cuda.bindings import nvrtc

        return int(nvrtc.nvrtcVersion()[1])
    except (ImportError, RuntimeError):  # it is not installed yet
        return _EXTRAS_CUDA
