"""A small random network, which stands in for VGG where the descriptor is not what is measured."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


def write_network(
    path: Path,
    seed: int = 0,
    batch: int | str = "n",
    channels: int = 3,
    scale: float = 1.0,
    **save_options: Any,
) -> Path:
    filters = scale * np.random.default_rng(seed).standard_normal((32, channels, 5, 5)).astype(np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["x", "w"], ["c"], strides=[4, 4]),
            helper.make_node("Relu", ["c"], ["r"]),
            helper.make_node("AveragePool", ["r"], ["y"], kernel_shape=[5, 7], strides=[5, 7]),
        ],
        "small",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [batch, channels, 48, 64])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [batch, 32, 2, 2])],
        [numpy_helper.from_array(filters, "w")],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9),
        path,
        **save_options,
    )
    return path
