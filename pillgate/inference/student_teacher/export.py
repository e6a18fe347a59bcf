"""Writes the detector as ONNX, for any engine to serve."""

import logging
import warnings

import torch
from torch import Tensor

from pillgate.inference.student_teacher.networks import Detector


def to_onnx(detector: Detector, crops: Tensor) -> bytes:
    # The exporter's notices are about its own insides. The parity check is what proves the result.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            detector,
            (crops[:2],),
            input_names=["crops"],
            output_names=["maps"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with paths of the PC that taught
    return bytes(model.SerializeToString())
