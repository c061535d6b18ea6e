"""What an ONNX file says about its pixels and its classes, in its metadata and in its graph."""

import ast
import re
from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from pacsmooth.data.names import quoted

FLAT_CURE = (
    "Say which in the file: load it as `model`, call onnx.helper.set_model_props(model, {'layout': "
    "'channels_first'}), or with 'channels_last' for pixel by pixel, and save it."
)
_LAYOUTS = {"channels_first": False, "channels_last": True}
# The ranges that ONNX's own metadata can name, and the options that give them.
_RANGES = {
    "nominalrange_0_255": "--std 1/255",
    "nominalrange_16_235": "--mean=-0.073 --std 1/219",
    "normalized_1_1": "--mean 0.5 --std 0.5",
}
_ABOUT_PIXELS = re.compile(r"mean|std|normal[ia]|scal[ei]|range|preproc", re.IGNORECASE)
_CHANNELS = re.compile(r"c|ch|(num_|in_|n_?)?channels?", re.IGNORECASE)
_ABOUT_CLASSES = ("names", "classes", "labels", "class_names")
_REARRANGING = ("Identity", "Cast", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def with_mapped_scores(model: ModelProto) -> ModelProto:
    """The model, with the scores that each ZipMap turns into dictionaries as a further output."""
    outputs = {output.name for output in model.graph.output}
    for name in [node.input[0] for node in _zip_maps(model) if node.input[0] not in outputs]:
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    return model


def mapped_classes(model: ModelProto) -> tuple[str, ...] | None:
    """The keys under which a ZipMap returns the scores, unless they are just the scores' indices."""
    attributes = [attribute for node in _zip_maps(model)[:1] for attribute in node.attribute]
    keys = [str(key) for each in attributes for key in each.ints]
    keys += [key.decode(errors="replace") for each in attributes for key in each.strings]
    return None if keys == list(map(str, range(len(keys)))) else tuple(keys)


def channels_last(model: ModelProto, image: str, axes: Sequence[object]) -> bool | None:
    """Whether the input goes pixel by pixel, if its axes' names, a first Reshape or the metadata tell."""
    named = [index for index, axis in enumerate(axes) if _CHANNELS.fullmatch(str(axis))]
    if len(axes) == 4 and named in ([1], [3]):
        return named == [3]
    step, constant = _first_step(model, image, skipping=("Identity", "Cast"))
    if step == "Reshape" and constant.size in (3, 4):
        first, _, last = constant.ravel()[-3:].tolist()
        if (first == 3) != (last == 3):
            return bool(last == 3)
    return _LAYOUTS.get(_metadata(model).get("layout", ""))


def pixel_notes(model: ModelProto, is_normalised: bool) -> list[str]:
    """A note for each thing that the file says of its pixels, and that those which it gets may lack."""
    metadata, notes = _metadata(model), []
    for key, value in metadata.items():
        if "bgr" in value.lower() and len(value) < 200:
            notes.append(
                f"The file declares {key} = {value}, but it gets red first. Export it for RGB, or reverse "
                "the channels of your images."
            )
    constants = {tensor.name for tensor in model.graph.initializer}
    image = next(each for each in model.graph.input if each.name not in constants)
    takes_floats = helper.tensor_dtype_to_np_dtype(image.type.tensor_type.elem_type).kind == "f"
    if is_normalised or not takes_floats:
        return notes
    said = {key: value[:200] for key, value in metadata.items() if _ABOUT_PIXELS.search(key)}
    said |= {f"'{image.name}'": image.doc_string[:200]} if image.doc_string else {}
    said = {key: value for key, value in said.items() if value.lower() != "normalized_0_1"}
    if said:
        cures = [_RANGES[value.lower()] for value in said.values() if value.lower() in _RANGES]
        cure = f"Give {cures[0]}" if cures else "If it needs others, give --mean and --std"
        listed = "; ".join(f"{key} = {value}" for key, value in said.items())
        notes.append(f"The file declares {listed}. It gets pixels in [0, 1]. {cure}.")
    elif _divides_by_255(model, image.name):
        notes.append(
            "The file divides its input by 255, but gets pixels in [0, 1] already. Give --std 1/255."
        )
    return notes


def class_notes(model: ModelProto, classes: Sequence[str]) -> list[str]:
    """A note, if the metadata name the data's classes at other places than they have here."""
    metadata = _metadata(model)
    for names in (_listed(metadata[key]) for key in _ABOUT_CLASSES if key in metadata):
        if set(classes) <= set(names) and names[: len(classes)] != list(classes):
            return [f"The file declares its classes as {quoted(names, 10)}. Give that order with --classes."]
    return []


def _metadata(model: ModelProto) -> dict[str, str]:
    return {str(entry.key): str(entry.value) for entry in model.metadata_props}


def _zip_maps(model: ModelProto) -> list[NodeProto]:
    return [node for node in model.graph.node if node.op_type == "ZipMap" and node.input]


def _listed(text: str) -> list[str]:
    """The names in a list or a dictionary by index, as Python or JSON write them, or between commas."""
    try:
        value = ast.literal_eval(text)
        return [str(name) for name in (value.values() if isinstance(value, dict) else value)]
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return [name.strip() for name in text.split(",")]


def _divides_by_255(model: ModelProto, image: str) -> bool:
    step, constant = _first_step(model, image, skipping=_REARRANGING)
    factors = {"Div": (255, 127.5), "Mul": (1 / 255, 1 / 127.5)}.get(step, ())
    return constant.size > 0 and any(np.allclose(constant, factor, rtol=0.01) for factor in factors)


def _first_step(model: ModelProto, value: str, skipping: Sequence[str]) -> tuple[str, np.ndarray]:
    """The first operator on a value's way that is not skipped, and its constant operand if any."""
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
