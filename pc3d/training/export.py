"""Converting torch modules to ONNX graphs and back. Graphs keep the names of the weights."""

import contextlib
import io
import tempfile
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn


def to_onnx(module: nn.Module, examples: dict[str, Tensor], free_axes: list[int]) -> bytes:
    """Return a module as an ONNX graph, in whose inputs the `free_axes` may have any length."""
    axes = {name: {axis: f"axis{axis}" for axis in free_axes} for name in (*examples, "output")}
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            tuple(examples.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(examples),
            output_names=["output"],
            dynamic_axes=axes,
            opset_version=18,
            do_constant_folding=False,
            dynamo=False,
        )
    return buffer.getvalue()


def quantize_int8(
    graph: bytes, parts: tuple[str, ...], samples: list[dict[str, Any]], percentile: float = 100
) -> bytes:
    """Quantise the modules named in `parts` to 8-bit integers, which run about twice as fast.

    `samples` are inputs that show how large the modules' values get. Values beyond the
    `percentile` are clipped, which leaves finer steps for the other values.
    """
    settings: dict[str, Any] = {
        "per_channel": True,
        "reduce_range": True,  # sums of 8-bit weights overflow on processors without VNNI
        "activation_type": quantization.QuantType.QUInt8,
    }
    if percentile < 100:
        settings["calibrate_method"] = quantization.CalibrationMethod.Percentile
        settings["extra_options"] = {"CalibPercentile": percentile}
    reader = SimpleNamespace(get_next=partial(next, iter(samples), None))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        quantization.quant_pre_process(
            onnx.load_from_string(graph), source, skip_symbolic_shape=True
        )
        nodes = onnx.load(source).graph.node
        names = [node.name for node in nodes if node.name[1:].startswith(parts)]
        with contextlib.redirect_stdout(io.StringIO()):  # the quantiser prints progress
            quantization.quantize_static(
                source, target, reader, nodes_to_quantize=names, **settings
            )
        return target.read_bytes()


def load_weights(module: nn.Module, graph: bytes) -> None:
    """Copy the weights of an ONNX graph into the kind of module that it was exported from."""
    weights = onnx.load_from_string(graph).graph.initializer
    arrays = {weight.name: onnx.numpy_helper.to_array(weight) for weight in weights}
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
