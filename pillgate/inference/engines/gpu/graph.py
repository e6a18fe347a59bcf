"""Readies a recipe's ONNX for TensorRT, which takes its precisions from the graph alone."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from pillgate.inference.engines.base import Levels

# Nearly all the work is in these.
_HEAVY = {"Conv", "Gemm", "MatMul"}
# These may stay in FP16 between two heavy nodes. Differences, sums, norms and maxima over a map may not.
_LIGHT = {
    *("Add", "Mul", "Relu", "Sigmoid", "AveragePool", "MaxPool", "Resize", "Pad", "Concat", "Split", "Slice"),
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Expand", "Gather"),
}


def read_graph(graph: bytes, data: bytes) -> onnx.ModelProto:
    model = onnx.load_from_string(graph)
    if data:
        names = {
            entry.value
            for each in model.graph.initializer
            for entry in each.external_data
            if entry.key == "location"
        }
        with tempfile.TemporaryDirectory() as folder:
            for name in names:
                Path(folder, Path(name).name).write_bytes(data)
            onnx.load_external_data_for_model(model, folder)
    return model


def begin_at_pictures(graph: GraphProto) -> Levels:
    """Takes off the normalisation that `export` put first, and returns it for the kernel to do."""
    constants = {each.name: each for each in graph.initializer}
    levels = [constants[f"crops.{name}"] for name in Levels._fields]
    for constant in levels:
        graph.initializer.remove(constant)
    while graph.node[0].name.startswith("crops."):
        del graph.node[0]
    graph.input[0].CopyFrom(next(each for each in graph.value_info if each.name == "pictures"))
    return Levels(*(tuple(numpy_helper.to_array(constant).tolist()) for constant in levels))


def halve(graph: GraphProto) -> None:
    """Makes the networks FP16. Their input, and all that compares their outputs, stay FP32."""
    tensors, needed = _Tensors(graph), _needed_by_heavy_nodes(graph)
    nodes: list[NodeProto] = []
    for node in graph.node:
        places = [place for place, name in enumerate(node.input) if name in tensors.floats]
        if node.op_type == "Resize":  # its scales are FP32 whatever its data are
            places = places[:1]
        follows = node.op_type in _LIGHT and not tensors.halves.isdisjoint(node.input)
        half = node.op_type in _HEAVY or (follows and needed.issuperset(node.output))
        if node.op_type != "Shape":
            for place in places:
                node.input[place] = tensors.typed(node.input[place], half, nodes)
        if half:
            tensors.halves.update(node.output)
        nodes.append(node)

    used = {name for node in nodes for name in node.input}
    constants = [tensors.constants[name] for name in tensors.constants if name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, constants))


def add_checksums(graph: GraphProto, levels: Levels) -> None:
    """The second output that `engines.base` describes. Rounding gives the crops' bytes back."""
    constants = {
        **{name: np.array(values, np.float32)[:, None, None] for name, values in levels._asdict().items()},
        "along_rows": np.array([1, 3]),
        "along_cells": np.array([1]),
    }
    graph.initializer.extend(
        numpy_helper.from_array(values, f"checksums.{name}") for name, values in constants.items()
    )

    def add(kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"checksums.{kind}"
        graph.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    crops = add("Round", add("Add", add("Mul", "pictures", "checksums.deviation"), "checksums.mean"))
    sums = add("ReduceSum", crops, "checksums.along_rows", keepdims=0)
    peaks = add("ReduceMax", add("Flatten", "maps"), "checksums.along_cells")
    graph.node.append(helper.make_node("Concat", [sums, peaks], ["checksums"], "checksums.Concat", axis=1))
    batch, _, rows, _ = graph.input[0].type.tensor_type.shape.dim
    shape = batch.dim_param or batch.dim_value, rows.dim_value + 1
    graph.output.append(helper.make_tensor_value_info("checksums", TensorProto.FLOAT, shape))


def _needed_by_heavy_nodes(graph: GraphProto) -> set[str]:
    needed: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in _HEAVY or (node.op_type != "Shape" and not needed.isdisjoint(node.output)):
            needed.update(node.input)
    return needed


class _Tensors:
    """Which are FP16 by now, and their copies in the other precision."""

    def __init__(self, graph: GraphProto) -> None:
        self.constants = {each.name: each for each in graph.initializer}
        types = {each.name: each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info)}
        types |= {name: each.data_type for name, each in self.constants.items()}
        self.floats = {name for name, kind in types.items() if kind == TensorProto.FLOAT}
        self.halves: set[str] = set()
        self._copies: set[str] = set()

    def typed(self, name: str, half: bool, nodes: list[NodeProto]) -> str:
        if (name in self.halves) == half:
            return name
        copy = f"{name}.{'fp16' if half else 'f32'}"
        if copy not in self._copies:
            self._copies.add(copy)
            if name in self.constants:
                with np.errstate(over="ignore"):  # validation then refuses this precision
                    values = numpy_helper.to_array(self.constants[name]).astype(np.float16)
                self.constants[copy] = numpy_helper.from_array(values, copy)
            else:
                kind = TensorProto.FLOAT16 if half else TensorProto.FLOAT
                nodes.append(helper.make_node("Cast", [name], [copy], copy, to=kind))
        return copy
