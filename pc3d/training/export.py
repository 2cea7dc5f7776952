"""Between torch modules and ONNX graphs. Graphs keep the weights' names, so it goes both ways."""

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
    """`free_axes` are those of every input that may have any length."""
    axes = {name: {axis: f"axis{axis}" for axis in free_axes} for name in (*examples, "output")}
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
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


def in_eight_bits(
    graph: bytes, parts: tuple[str, ...], samples: list[dict[str, Any]], percentile: float = 100
) -> bytes:
    """With the modules named in `parts` in whole numbers, which a CPU runs about twice as fast.

    `samples` are inputs that show how large their values get. Values beyond the `percentile` are
    clipped, which leaves finer steps for the others.
    """
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        plain, small = Path(folder, "plain.onnx"), Path(folder, "small.onnx")
        quantization.quant_pre_process(
            onnx.load_from_string(graph), plain, skip_symbolic_shape=True
        )
        nodes = [one.name for one in onnx.load(plain).graph.node if one.name[1:].startswith(parts)]
        reader = SimpleNamespace(get_next=partial(next, iter(samples), None))
        # Weights get seven bits, as sums of eight overflow on processors without VNNI.
        how: dict[str, Any] = {
            "per_channel": True,
            "reduce_range": True,
            "activation_type": quantization.QuantType.QUInt8,
        }
        if percentile < 100:
            how["calibrate_method"] = quantization.CalibrationMethod.Percentile
            how["extra_options"] = {"CalibPercentile": percentile}
        with contextlib.redirect_stdout(io.StringIO()):  # it prints its histograms' sizes
            quantization.quantize_static(plain, small, reader, nodes_to_quantize=nodes, **how)
        return small.read_bytes()


def load_weights(module: nn.Module, graph: bytes) -> None:
    stored = onnx.load_from_string(graph).graph.initializer
    module.load_state_dict(
        {one.name: torch.tensor(onnx.numpy_helper.to_array(one)) for one in stored}
    )
