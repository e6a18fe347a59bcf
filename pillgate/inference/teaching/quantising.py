"""Adds an int8 form of a network for the CPU, if that tells defects from good tablets as well as FP32."""

import io
import logging
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np

from pillgate.imaging.pixels import Floats
from pillgate.inference.engines.engine import Engine
from pillgate.inference.engines.evidence import scores_of
from pillgate.inference.engines.on_openvino import OpenVinoEngine, openvino, read_graph
from pillgate.inference.recipe import Network, Reference, SampleKind

# isort: split
# Only now, since `on_openvino` has barred the telemetry that this import would start.
import nncf
from nncf.quantization import advanced_parameters as advanced
from nncf.quantization import range_estimator

MOST_AUROC_LOST = 0.005  # on faint synthetic defects, which are far harder than most real ones


def with_int8(network: Network, ranges: Floats, reference: Reference, faint: Floats) -> Network:
    """`ranges` are the crops to calibrate on, and `faint` has defects that no network has seen."""
    trial = _int8_form(network, ranges)
    good = reference.crops[reference.of(SampleKind.GOOD)]
    int8, exact = (OpenVinoEngine(trial, good.shape[1:], precision, 0) for precision in ("int8", "f32"))
    if not _auroc(int8, good, faint) >= _auroc(exact, good, faint) - MOST_AUROC_LOST:
        return network
    return replace(trial, int8_maps=int8.heat_maps(reference.crops[:: reference.stride]))


def _auroc(engine: Engine, good: Floats, defective: Floats) -> float:
    low, high = (scores_of(engine.heat_maps(crops)) for crops in (good, defective))
    return float((low[:, None] < high).mean())


def _int8_form(network: Network, crops: Floats) -> Network:
    """Only convolutions are quantised: the differences that make a map are too fine for 8 bits."""
    crops = crops.copy()
    crops[0, 0, 0], crops[0, 0, 1] = 0, 255  # so that the input's steps are the bytes' own
    model = read_graph(openvino.Core(), network)
    model.reshape([1, *crops.shape[1:]])
    _pool_by_convolution(model)
    others = {node.get_type_name() for node in model.get_ops()} - {"Convolution", "Parameter", "Relu"}
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "int8.xml")
        openvino.save_model(quantised(model, crops, sorted(others)), graph, compress_to_fp16=False)
        return replace(
            network, int8_graph=graph.read_bytes(), int8_data=graph.with_suffix(".bin").read_bytes()
        )


def quantised(model: openvino.Model, inputs: Floats, spared: list[str]) -> openvino.Model:
    """`spared` names the types of operation to leave as they are."""
    nncf.disable_logging()
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF has it look for CUDA
    with redirect_stdout(io.StringIO()):  # its progress bars
        return nncf.quantize(
            model,
            nncf.Dataset(list(inputs[:, None])),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(inputs),
            ignored_scope=nncf.IgnoredScope(types=spared, validate=False),
            advanced_parameters=advanced.AdvancedQuantizationParameters(
                overflow_fix=advanced.OverflowFix.DISABLE,  # it would round the weights a second time
                disable_bias_correction=True,
                activations_range_estimator_params=range_estimator.RangeEstimatorParametersSet.MINMAX,
            ),
        )


def _pool_by_convolution(model: openvino.Model) -> None:
    """In an int8 graph, OpenVINO moves a subtraction past a padded mean, which spoils the map's border."""
    for node in model.get_ops():
        if node.get_type_name() == "AvgPool" and any((pool := node.get_attributes())["pads_begin"]):
            shape = node.get_input_shape(0)[1], 1, 1, *pool["kernel"]
            weights = np.full(shape, 1 / np.prod(pool["kernel"]), np.float32)
            mean = openvino.opset13.group_convolution(
                node.input_value(0), weights, pool["strides"], pool["pads_begin"], pool["pads_end"], [1, 1]
            )
            openvino.utils.replace_node(node, mean)
