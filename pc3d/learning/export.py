"""Between torch modules and ONNX graphs. Graphs keep the weights' names, so it goes both ways."""

import io
import warnings

import onnx
import torch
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


def load_weights(module: nn.Module, graph: bytes) -> None:
    stored = onnx.load_from_string(graph).graph.initializer
    module.load_state_dict(
        {one.name: torch.tensor(onnx.numpy_helper.to_array(one)) for one in stored}
    )
