"""Reading an untrusted ONNX file, and examining its graph for int8 sums that saturate and for its cost.

Nothing outside the file's folder is opened, and no custom operator runs.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from math import prod
from pathlib import Path
from typing import TypeVar

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, numpy_helper, shape_inference
from onnx.checker import ValidationError
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor

from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.onnx.voting_graph import has_voting, network_on_whole_images
from pacsmooth.runtime.errors import InputError

_M = TypeVar("_M", bound=Message)

# One ONNX message can hold no more than this.
_MAX_BYTES = 2**31 - 1
_STANDARD_DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}
# ONNX Runtime's optimiser and quantiser write these operators. Others of its domain load files and libraries.
_RUNTIME_DOMAIN = "com.microsoft"
_RUNTIME_OPERATORS = (
    *("QLinear", "QGemm", "QuantizeLinear", "DequantizeLinear", "DynamicQuantize", "MatMulInteger"),
    *("MatMulNBits", "Fused", "Gelu", "BiasGelu", "FastGelu", "QuickGelu", "SkipLayerNormalization"),
    *("Attention", "MultiHeadAttention", "QAttention", "NhwcMaxPool"),
)
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")

# On x86 without VNNI, ONNX Runtime adds two products of a uint8 activation and an int8 weight in 16 bits, and
# that sum can saturate. This session option makes the sum exact, as it is on other processors.
EXACT_SUMS = "session.x64quantprecision"
SATURATION_NOTE = (
    "The file's int8 sums can saturate on an x86 processor without VNNI, and the certificate covers exact "
    f"sums. A server on such a processor must set ONNX Runtime's session option {EXACT_SUMS} to 1. A file "
    "that is quantised with reduce_range=True needs no option."
)
# Two products of 255 and a weight of this size fit in 16 bits.
_SAFE_WEIGHT = 64
# The third input of these operators is the activations' zero point.
_INTEGER_PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm")

# This says for each convolution which of its inputs holds the kernels.
_KERNEL_INPUTS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_MATRIX_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul")


def read_onnx(path: Path, *, alone: bool = False) -> ModelProto:
    """Return the model in an ONNX file with any external weights inside, so that ONNX Runtime opens nothing.

    Raise InputError if the file is damaged, too large or unsafe. With `alone`, external weights are refused.
    """
    size = path.stat().st_size
    _check_size(path, size)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = ModelProto()
    if not model.graph.node:
        raise InputError(f"{path} is damaged, or not an ONNX model. Export it again.")
    _check_operators(path, model)
    for tensor in _nested_messages(model, TensorProto):
        if tensor.data_location == TensorProto.EXTERNAL:
            if alone:
                raise InputError(f"{path} keeps weights in another file, which its hash does not cover.")
            size = _load_external_tensor(path, tensor, size)
        tensor.ClearField("external_data")
    return model


def read_network(path: Path, *, alone: bool = False) -> ModelProto:
    """Return the model as `read_onnx` does, less any nodes that `pacsmooth export` put around the network.

    Those nodes add noise and count predictions. With `alone`, weights in other files are refused.
    """
    model = read_onnx(path, alone=alone)
    return network_on_whole_images(model, path) if has_voting(model) else model


def joined_with_external_weights(path: Path) -> bytes | None:
    """Return the bytes of the model with its external weights inside, or None if it has no such weights."""
    with suppress(InputError):
        read_onnx(path, alone=True)
        return None
    return read_onnx(path).SerializeToString()


def fed_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """Return the graph's inputs that a caller must feed. A graph may list its constants as inputs too."""
    constants = {tensor.name for tensor in model.graph.initializer}
    return [each for each in model.graph.input if each.name not in constants]


def may_saturate(model: ModelProto) -> bool:
    """Return whether the model's int8 sums can saturate without the session option `EXACT_SUMS`.

    Those in the files of `pacsmooth export --int8` cannot.
    """
    signed = [
        tensor for tensor in _nested_messages(model, TensorProto) if tensor.data_type == TensorProto.INT8
    ]
    if not signed:
        return False
    zero_points = {
        node.input[2] for node in _nested_messages(model, NodeProto) if node.op_type in _INTEGER_PRODUCTS
    }
    if zero_points and zero_points <= {tensor.name for tensor in signed}:
        return False  # Products of two signed numbers are exact, and have no kernel under the option.
    weights = [numpy_helper.to_array(tensor) for tensor in signed if len(tensor.dims) > 1]
    # A graph with no int8 weights, as from quantisation-aware training, quantises float weights as it loads.
    return not weights or any(abs(weight.astype("int16")).max() > _SAFE_WEIGHT for weight in weights)


def with_unshared_int8(model: ModelProto) -> ModelProto:
    """Return a copy in which no two nodes share an int8 constant, which `EXACT_SUMS` would convert twice."""
    copy = deepcopy(model)
    constants = {each.name: each for each in model.graph.initializer if each.data_type == TensorProto.INT8}
    for number, node in enumerate(copy.graph.node):
        for place, name in enumerate(node.input):
            if name in constants:
                own = copy.graph.initializer.add()
                own.CopyFrom(constants[name])
                own.name = node.input[place] = f"{name}/{number}/{place}"
    return copy


def count_file_flops(path: Path, shape: Shape) -> int:
    """Return the operations in an ONNX file's convolutions and matrix products, for one image of `shape`.

    The count follows from the shapes in the graph, where an unknown size counts as 1.
    """
    model = read_network(path)
    weights = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    batch, *sides = fed_inputs(model)[0].type.tensor_type.shape.dim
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
    products = sum(_multiplications(node, shapes) for node in graph.node) // batch.dim_value
    # A layer of another kind uses each of its weights once, at least.
    return 2 * max(products, sum(map(prod, weights.values())))


def _check_operators(path: Path, model: ModelProto) -> None:
    """Raise InputError if the model has a custom or a random operator, or quantises a batch dynamically."""
    own_functions = {(function.domain, function.name) for function in model.functions}
    shapes = (each.type.tensor_type.shape for each in fed_inputs(model))
    takes_one_image = all(shape.dim and shape.dim[0].dim_value == 1 for shape in shapes)
    for node in _nested_messages(model, NodeProto):
        domain, name = str(node.domain), str(node.op_type)
        known = domain in _STANDARD_DOMAINS or (
            name.startswith(_RUNTIME_OPERATORS)
            if domain == _RUNTIME_DOMAIN
            else (domain, name) in own_functions and not domain.startswith(_RUNTIME_DOMAIN)
        )
        if not known:
            raise InputError(
                f"{path} uses the custom operator {domain}.{name}, and no custom code is run. Export it with "
                "standard operators."
            )
        if name.startswith(_RANDOM_OPERATORS):
            raise InputError(f"{path} draws random numbers ({name}). Export the model in eval mode.")
        if name.startswith("DynamicQuantize") and not takes_one_image:
            raise InputError(
                f"{path} is quantised dynamically, so its answer for an image depends on the rest of the "
                "batch, which voids a certificate. Quantise it statically, or fix its batch size at 1."
            )


def _load_external_tensor(path: Path, tensor: TensorProto, size: int) -> int:
    """Read a tensor's values from a file beside the model, and return the model's `size` in bytes with them.

    Raise InputError if that file is missing, cut short, a link, or outside the model's folder.
    """
    location = next((str(entry.value) for entry in tensor.external_data if entry.key == "location"), "")
    try:
        _check_size(path, size + (ExternalDataInfo(tensor).length or 0))
        load_external_data_for_tensor(tensor, str(path.parent))
    except ValidationError:
        if not os.path.lexists(path.parent / location):
            raise InputError(
                f"{path} keeps weights in '{location}', which is missing. Put it beside the model."
            ) from None
        raise InputError(
            f"{path} keeps weights in '{location}', which is a link or lies outside its own folder, so it is "
            "not read. Replace a link by a copy of its file, or export the model as one file."
        ) from None
    except InputError:
        raise
    except (ValueError, TypeError):
        raise InputError(
            f"'{location}' is cut short, or belongs to another model than {path}. Copy both again."
        ) from None
    tensor.ClearField("data_location")  # Even its default, once set, would enter the model's hash.
    size += len(tensor.raw_data)
    _check_size(path, size)
    return size


def _check_size(path: Path, size: int) -> None:
    """Raise InputError if a model of `size` bytes exceeds the 2 GB that one ONNX message can hold."""
    if size > _MAX_BYTES:
        raise InputError(f"{path} holds over 2 GB of weights. Give a torch factory and its weights instead.")


def _nested_messages(message: Message, kind: type[_M]) -> Iterator[_M]:
    """Yield each message of this type in a model, even in subgraphs, functions and sparse tensors."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            for part in ([value] if isinstance(value, Message) else value) if field.message_type else ():
                yield from _nested_messages(part, kind)


def _multiplications(node: NodeProto, shapes: dict[str, list[int]]) -> int:
    """Return the multiplications in a convolution or a matrix product, or 0 for any other node.

    `shapes` maps the names of the graph's values to their shapes.
    """
    outputs = prod(shapes.get(node.output[0], ()))
    if node.op_type in _KERNEL_INPUTS:
        return outputs * prod(shapes.get(node.input[_KERNEL_INPUTS[node.op_type]], [])[1:])
    if node.op_type in _MATRIX_PRODUCTS:
        return outputs * prod(shapes.get(node.input[0], [])[-1:])
    return 0
