"""A program that makes a network once, counts its operations and names its weights. Planning starts it."""

import sys
from pathlib import Path

from torch import nn

from pacsmooth.nets.flops import count_flops
from pacsmooth.nets.loading.forms import OnnxFile, form_of_stored_name
from pacsmooth.nets.loading.model_form import Blueprint
from pacsmooth.nets.preparation import DataSpec, has_own_call_or_copy, prepare_network
from pacsmooth.runtime.errors import error_chain, is_out_of_memory
from pacsmooth.runtime.files import Json, read_json, write_json

# The data's own number of classes is unknown until they are converted. It hardly changes the count.
_CLASSES = 10


def _drawn_weight_names(network: nn.Module) -> list[str] | None:
    """Return the names of the parameters that require gradients, which are those that a posterior samples.

    The result is None for a network with its own way of being called or copied, such as a traced one. Its
    names may get a prefix, depending on preprocessing that is not known here.
    """
    if has_own_call_or_copy(network):
        return None
    return [name for name, weight in network.named_parameters() if weight.requires_grad]


def inspect(request: Json) -> Json:
    """Make a network, and return its "flops" for one image and the names of its trainable "weights".

    `request` holds the "model" (its name), the images' "shape", the "dropout", the "config", a factory's
    "settings", "input_size", "drop_stage" and the weights' "file". An entry of the result that cannot be
    found is left out. If this machine lacks a package, a file or memory, the result holds only "obstacle",
    the error's message.
    """
    shape, file, found = tuple(request["shape"]), request["file"] and Path(request["file"]), Json()
    blueprint = Blueprint(
        request["model"],
        shape,
        _CLASSES,
        request["dropout"],
        request["config"],
        weights=file,
        settings=request["settings"],
        is_resized=bool(request["input_size"]),
        drops_stage=request["drop_stage"],
    )
    form = form_of_stored_name(blueprint.name)
    try:
        if isinstance(form, OnnxFile):
            from pacsmooth.nets.onnx.files import count_file_flops

            return {"flops": count_file_flops(file, shape)}
        spec = DataSpec(shape, shape, _CLASSES)
        network, _ = prepare_network(form.build(blueprint).eval(), spec, is_fixed=True, is_probability=False)
        found["weights"] = _drawn_weight_names(network.network)
        found["flops"] = count_flops(network, shape)
    except Exception as error:
        # Any other error is the same on each machine. The job will explain it, if it has the same images.
        if _depends_on_machine(error):
            return {"obstacle": str(error) or type(error).__name__}
    return found


def _depends_on_machine(error: BaseException) -> bool:
    """Return whether the error comes from what this machine lacks: a package, a file or memory."""
    lacks_something = any(isinstance(each, ImportError | OSError) for each in error_chain(error))
    return lacks_something or is_out_of_memory(error)


def main() -> None:
    """Run `inspect` on the JSON file that the last argument names, and overwrite the file with the result."""
    file = Path(sys.argv[-1])
    write_json(file, inspect(read_json(file)))
