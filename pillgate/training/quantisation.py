"""Makes a teacher fit for 8 bits, and adds an int8 form of a network where that costs no accuracy.

Quantised afterwards, its rounded weights would give features that the student has never seen, and good
tablets would score a sixth higher.
"""

import io
import logging
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pillgate.imaging.pixels import Floats
from pillgate.inference.engines.base import Engine
from pillgate.inference.engines.openvino import EXACT_BETWEEN, OpenVinoEngine, openvino, read_graph
from pillgate.inference.recipe import Network, Reference, SampleKind
from pillgate.inference.stage import scores_of
from pillgate.training.models.layers import Features

# isort: split
# Only now, since `engines.openvino` has barred the telemetry that this import would start.
import nncf
from nncf.quantization import advanced_parameters as advanced
from nncf.quantization import range_estimator

NARROWEST_FILTER = 0.01  # of the widest
ACTIVATION_SHARE = 0.75  # of the unevenness; the weights that read a channel keep the rest
QUIETEST = 0.03  # of the loudest channel; a silent one may yet answer a defect

# On faint synthetic defects, which are far harder than most real ones. Of some 50 good tablets, one that
# changes its rank by chance moves the figure by up to half of this, and FP32 takes three times as long.
MOST_AUROC_LOST = 0.01

# Bilinear enlarging by 1.5: the three pixels that two become, from those two and one on each side.
_THIRDS = np.array([(1, 5, 0, 0), (0, 3, 3, 0), (0, 0, 5, 1)]) / 6


@torch.no_grad()
def condition(features: Features, crops: Tensor) -> None:
    """`crops` must include gross defects, which wake channels that good tablets leave silent."""
    _equalise(features, crops)
    round_weights(features.backbone)


@torch.no_grad()
def round_weights(network: nn.Module) -> None:
    """Of every convolution that a norm follows."""
    layers = [each for each in network.modules() if isinstance(each, nn.Conv2d | nn.BatchNorm2d)]
    for convolution, norm in pairwise(layers):
        if isinstance(norm, nn.BatchNorm2d):
            _round_weights(convolution, norm)


def _round_weights(convolution: Any, norm: Any) -> None:
    """To the steps that NNCF will choose, once the norm has been folded into them."""
    gains = (norm.weight.abs() / (norm.running_var + norm.eps).sqrt()).clamp(min=1e-12)
    ranges = convolution.weight.abs().amax(dim=(1, 2, 3)) * gains
    steps = (ranges.clamp(min=NARROWEST_FILTER * float(ranges.max())) / 127 / gains)[:, None, None, None]
    convolution.weight.copy_((convolution.weight / steps).round() * steps)


def _equalise(features: Features, crops: Tensor) -> None:
    """Gives all channels a like range, and changes no result.

    An int8 tensor has one scale, but weak channels matter to the detector as much as strong ones. ReLU
    and max-pooling commute with a factor, so a channel can be turned up where made, and down where read.
    """
    net: Any = features.backbone
    first, second = net.layer1, net.layer2
    blocks = [*first, *second]
    peaks = _peaks(features, crops, [net.maxpool, *blocks, *(block.act1 for block in blocks)])
    for block in blocks:
        _rescale(peaks[block.act1], [block.bn1], [block.conv2])

    shortcut, shortcut_norm = second[0].downsample
    fine = _rescale(
        torch.stack([peaks[each] for each in (net.maxpool, *first)]).amax(dim=0),
        [net.bn1, *(block.bn2 for block in first)],
        [*(block.conv1 for block in first), second[0].conv1, shortcut],
    )
    coarse = _rescale(
        torch.stack([peaks[block] for block in second]).amax(dim=0),
        [shortcut_norm, *(block.bn2 for block in second)],
        [block.conv1 for block in second[1:]],
    )
    for statistic in (features.normaliser.mean, features.normaliser.deviation):
        statistic /= torch.cat([fine, coarse])[:, None, None]


def _peaks(features: Features, crops: Tensor, modules: list[nn.Module]) -> dict[nn.Module, Tensor]:
    peaks: dict[nn.Module, Tensor] = {}

    def note(module: nn.Module, _: object, output: Tensor) -> None:
        peaks[module] = output.float().amax(dim=(0, 2, 3))

    hooks = [module.register_forward_hook(note) for module in modules]
    features(crops.to(features.normaliser.mean.device))
    for hook in hooks:
        hook.remove()
    return peaks


def _rescale(peaks: Tensor, makers: list[nn.BatchNorm2d], readers: list[nn.Conv2d]) -> Tensor:
    """Returns what each channel was divided by."""
    read_weights = torch.stack([reader.weight.abs().amax(dim=(0, 2, 3)) for reader in readers]).amax(dim=0)
    peaks, read_weights = (each.clamp(min=QUIETEST * float(each.max())) for each in (peaks, read_weights))
    scales: Tensor = peaks**ACTIVATION_SHARE / read_weights ** (1 - ACTIVATION_SHARE)
    scales /= scales.median()
    for maker in makers:
        maker.weight.div_(scales)
        maker.bias.div_(scales)
    for reader in readers:
        reader.weight *= scales[:, None, None]
    return scales


def with_int8(network: Network, ranges: Floats, reference: Reference, faint: Floats) -> Network:
    """`ranges` are the crops to calibrate on, and `faint` has defects that no network has seen."""
    trial = _int8_form(network, ranges)
    good = reference.crops[reference.of(SampleKind.GOOD)]
    int8, exact = (OpenVinoEngine(trial, good.shape[1:], precision, 0) for precision in ("int8", "f32"))
    if not _auroc(int8, good, faint) >= _auroc(exact, good, faint) - MOST_AUROC_LOST:
        return network
    return replace(trial, int8_maps=int8.anomaly_maps(reference.crops[:: reference.stride]))


def _auroc(engine: Engine, good: Floats, defective: Floats) -> float:
    low, high = (scores_of(engine.anomaly_maps(crops)) for crops in (good, defective))
    return float((low[:, None] < high).mean())


def _int8_form(network: Network, crops: Floats) -> Network:
    """Only convolutions are quantised: the differences that make a map are too fine for 8 bits."""
    crops = crops.copy()
    crops[0, 0, 0], crops[0, 0, 1] = 0, 255  # so that the input's steps are the bytes' own
    model = read_graph(openvino.Core(), network)
    model.reshape([1, *crops.shape[1:]])
    _pool_by_convolution(model)
    others = {node.get_type_name() for node in model.get_ops()} - {"Convolution", "Parameter", "Relu"}
    model = quantised(model, crops, sorted(others))
    _enlarge_by_convolution(model)
    model.set_rt_info(True, EXACT_BETWEEN)
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "int8.xml")
        openvino.save_model(model, graph, compress_to_fp16=False)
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
            ignored_scope=nncf.Scope(types=spared, validate=False),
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


def _enlarge_by_convolution(model: openvino.Model) -> None:
    """OpenVINO enlarges three channels very slowly. A convolution gives the same, as nine pixels for four."""
    ops, border = openvino.opset13, np.array([0, 0, 1, 1])
    weights = np.einsum("ai,bj,cd->abcdij", _THIRDS, _THIRDS, np.eye(3)).reshape(27, 3, 4, 4)
    for node in model.get_ops():
        is_picture = node.get_type_name() == "Interpolate" and node.get_input_shape(0)[1] == 3
        if is_picture and node.get_output_shape(0)[3] == 1.5 * node.get_input_shape(0)[3]:
            padded = ops.pad(node.input_value(0), border, border, "edge")
            nines = ops.convolution(padded, weights.astype(np.float32), [2, 2], [0, 0], [0, 0], [1, 1])
            openvino.utils.replace_node(node, ops.depth_to_space(nines, "blocks_first", 3))
