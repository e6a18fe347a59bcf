"""Finds the card, through pycuda or else through cuda-bindings."""

from pillgate.inference.gpu.cuda import Card, Cuda
from pillgate.inference.gpu.with_bindings import CudaBindings
from pillgate.inference.gpu.with_pycuda import PyCuda


def open_cuda() -> Cuda:
    try:
        return PyCuda()
    except ImportError:  # it is not installed, or the driver that it links to is not
        return CudaBindings()


def find_card() -> Card:
    """Makes no context, so it takes none of the card's memory."""
    return open_cuda().card
