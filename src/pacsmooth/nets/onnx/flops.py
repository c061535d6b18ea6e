"""Counting the arithmetic of an ONNX file's forward pass, from the shapes in its graph."""

from math import prod
from pathlib import Path

from onnx import NodeProto, shape_inference

from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.onnx.files import read_onnx
from pacsmooth.nets.onnx.voting_graph import is_wrapped, unwrap

# Which of its inputs holds the kernels.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul")


def count_file_flops(path: Path, shape: Shape) -> int:
    """The operations in its convolutions and matrix products, for one image. An unknown size counts as 1."""
    model = read_onnx(path)
    if is_wrapped(model):
        model, _ = unwrap(model, path)
    weights = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    image = next(each for each in model.graph.input if each.name not in weights)
    batch, *sides = image.type.tensor_type.shape.dim
    batch.dim_value = max(1, batch.dim_value)
    open_sides = [side for side in sides if side.dim_value < 1]
    for side, size in zip(reversed(open_sides), reversed(shape), strict=False):
        side.dim_value = size

    del model.graph.value_info[:]
    graph = shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = weights | {
        value.name: [max(1, side.dim_value) for side in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    products = sum(_products(node, shapes) for node in graph.node) // batch.dim_value
    # A layer of another kind uses each of its weights once, at least.
    return 2 * max(products, sum(map(prod, weights.values())))


def _products(node: NodeProto, shapes: dict[str, list[int]]) -> int:
    outputs = prod(shapes.get(node.output[0], ()))
    if node.op_type in _CONVOLUTIONS:
        return outputs * prod(shapes.get(node.input[_CONVOLUTIONS[node.op_type]], [])[1:])
    if node.op_type in _PRODUCTS:
        return outputs * prod(shapes.get(node.input[0], [])[-1:])
    return 0
