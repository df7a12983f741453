"""VGG as an ONNX graph, built straight from its weights."""

from collections.abc import Iterable

import onnx
from onnx import helper, numpy_helper

from fastcdfg.descriptors.weights import SIDE, WIDTH, Layer


def vgg_graph(layers: Iterable[Layer]) -> onnx.ModelProto:
    """Normalized images (batch, 3, 224, 224) to fc7 after its ReLU (batch, 4096)."""
    images = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, ["batch", 3, SIDE, SIDE])
    model = helper.make_model(
        helper.make_graph([], "vgg", [images], []), opset_imports=[helper.make_opsetid("", 17)], ir_version=9
    )
    graph, last, is_flat = model.graph, "images", False

    def add(operation: str, *constants: str, **attributes: object) -> None:
        nonlocal last
        output = f"{operation.lower()}{len(graph.node)}"
        graph.node.append(helper.make_node(operation, [last, *constants], [output], output, **attributes))  # type: ignore[arg-type]
        last = output

    for number, layer in enumerate(layers):
        constants = f"weight{number}", f"bias{number}"
        graph.initializer.extend(map(numpy_helper.from_array, (layer.weight, layer.bias), constants))
        if layer.weight.ndim == 4:
            add("Conv", *constants, kernel_shape=[3, 3], pads=[1, 1, 1, 1])
        else:
            if not is_flat:
                add("Flatten")
                is_flat = True
            add("Gemm", *constants, transB=1)
        add("Relu")
        if layer.pool:
            add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    graph.output.append(helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, ["batch", WIDTH]))
    return model
