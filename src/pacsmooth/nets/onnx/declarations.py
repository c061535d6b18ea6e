"""What an ONNX file says about its pixels and its classes, in its metadata and in its graph."""

import ast
import re
from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from pacsmooth.data.names import quoted
from pacsmooth.nets.onnx.files import fed_inputs

FLAT_CURE = (
    "Say which in the file: load it as `model`, call onnx.helper.set_model_props(model, {'layout': "
    "'channels_first'}), or with 'channels_last' for pixel by pixel, and save it."
)
_IS_CHANNELS_LAST = {"channels_first": False, "channels_last": True}
# These are the ranges of pixels that ONNX's own metadata can name, and the options that give each.
_OPTIONS_FOR_RANGE = {
    "nominalrange_0_255": "--std 1/255",
    "nominalrange_16_235": "--mean=-0.073 --std 1/219",
    "normalized_1_1": "--mean 0.5 --std 0.5",
}
_PIXEL_KEYS = re.compile(r"mean|std|normal[ia]|scal[ei]|range|preproc", re.IGNORECASE)
_CHANNEL_AXIS = re.compile(r"c|ch|(num_|in_|n_?)?channels?", re.IGNORECASE)
_CLASS_KEYS = ("names", "classes", "labels", "class_names")
_REARRANGING_OPERATORS = ("Identity", "Cast", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def with_zipmap_scores(model: ModelProto) -> ModelProto:
    """Add the scores that each ZipMap turns into dictionaries to the model's outputs, and return it."""
    outputs = {output.name for output in model.graph.output}
    for name in [node.input[0] for node in _zip_maps(model) if node.input[0] not in outputs]:
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    return model


def zipmap_classes(model: ModelProto) -> tuple[str, ...] | None:
    """Return the class names by which the first ZipMap keys its scores.

    The result is None if there is no ZipMap, or if its keys are just the indices 0, 1, ….
    """
    attributes = [attribute for node in _zip_maps(model)[:1] for attribute in node.attribute]
    keys = [str(key) for each in attributes for key in each.ints]
    keys += [key.decode(errors="replace") for each in attributes for key in each.strings]
    return None if keys == list(map(str, range(len(keys)))) else tuple(keys)


def declares_channels_last(model: ModelProto, image: str, axes: Sequence[object]) -> bool | None:
    """Return whether the input named `image` has its channels last, or None if the file does not tell.

    The names of the input's `axes` decide, or else a first Reshape, or else the metadata's "layout".
    """
    named = [index for index, axis in enumerate(axes) if _CHANNEL_AXIS.fullmatch(str(axis))]
    if len(axes) == 4 and named in ([1], [3]):
        return named == [3]
    operator, constant = _first_operator(model, image, skipping=("Identity", "Cast"))
    if operator == "Reshape" and constant.size in (3, 4):
        first, _, last = constant.ravel()[-3:].tolist()
        if (first == 3) != (last == 3):
            return bool(last == 3)
    return _IS_CHANNELS_LAST.get(_metadata(model).get("layout", ""))


def pixel_notes(model: ModelProto, is_normalised: bool) -> list[str]:
    """Return warnings that the file may expect other pixels than RGB in [0, 1], such as BGR or 0 to 255.

    The range gets no warning if the file takes whole numbers, or if the user gave a mean or a std.
    """
    metadata, notes = _metadata(model), []
    for key, value in metadata.items():
        if "bgr" in value.lower() and len(value) < 200:
            notes.append(
                f"The file declares {key} = {value}, but it gets red first. Export it for RGB, or reverse "
                "the channels of your images."
            )
    image = fed_inputs(model)[0]
    takes_floats = helper.tensor_dtype_to_np_dtype(image.type.tensor_type.elem_type).kind == "f"
    if is_normalised or not takes_floats:
        return notes
    declared = {key: value[:200] for key, value in metadata.items() if _PIXEL_KEYS.search(key)}
    declared |= {f"'{image.name}'": image.doc_string[:200]} if image.doc_string else {}
    declared = {key: value for key, value in declared.items() if value.lower() != "normalized_0_1"}
    if declared:
        cures = [cure for value in declared.values() if (cure := _OPTIONS_FOR_RANGE.get(value.lower()))]
        cure = f"Give {cures[0]}" if cures else "If it needs others, give --mean and --std"
        listed = "; ".join(f"{key} = {value}" for key, value in declared.items())
        notes.append(f"The file declares {listed}. It gets pixels in [0, 1]. {cure}.")
    elif _divides_by_255(model, image.name):
        notes.append(
            "The file divides its input by 255, but gets pixels in [0, 1] already. Give --std 1/255."
        )
    return notes


def class_notes(model: ModelProto, classes: Sequence[str]) -> list[str]:
    """Return one warning if the file's metadata list the data's `classes` at other indices, or else none."""
    metadata = _metadata(model)
    for names in (_parse_names(metadata[key]) for key in _CLASS_KEYS if key in metadata):
        if set(classes) <= set(names) and names[: len(classes)] != list(classes):
            return [f"The file declares its classes as {quoted(names, 10)}. Give that order with --classes."]
    return []


def _metadata(model: ModelProto) -> dict[str, str]:
    """Return the model's metadata as a dictionary."""
    return {str(entry.key): str(entry.value) for entry in model.metadata_props}


def _zip_maps(model: ModelProto) -> list[NodeProto]:
    """Return the graph's ZipMap nodes, which turn rows of scores into dictionaries by class."""
    return [node for node in model.graph.node if node.op_type == "ZipMap" and node.input]


def _parse_names(text: str) -> list[str]:
    """Return the names in a list or a dictionary's values, written in Python or JSON, or between commas."""
    try:
        value = ast.literal_eval(text)
        return [str(name) for name in (value.values() if isinstance(value, dict) else value)]
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return [name.strip() for name in text.split(",")]


def _divides_by_255(model: ModelProto, image: str) -> bool:
    """Return whether the graph's first arithmetic on the input `image` divides it by 255 or by 127.5."""
    operator, constant = _first_operator(model, image, skipping=_REARRANGING_OPERATORS)
    factors = {"Div": (255, 127.5), "Mul": (1 / 255, 1 / 127.5)}.get(operator, ())
    return constant.size > 0 and any(np.allclose(constant, factor, rtol=0.01) for factor in factors)


def _first_operator(model: ModelProto, value: str, skipping: Sequence[str]) -> tuple[str, np.ndarray]:
    """Return (type, constant operand) of the first operator that a value meets, past those in `skipping`.

    The operand is read only for Reshape, Mul and Div, and is otherwise empty. With no operator, both are.
    """
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        elif value in node.input and node.op_type in skipping:
            value = node.output[0]
        elif value in node.input and node.op_type != "Shape":
            is_small = node.op_type in ("Reshape", "Mul", "Div")
            operands = [constants[name] for name in node.input if is_small and name in constants]
            return node.op_type, numpy_helper.to_array(operands[0]) if operands else np.empty(0)
    return "", np.empty(0)
