"""A program that makes a network once, counts its operations and names its weights. Planning starts it."""

import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.loading.form import Blueprint
from pacsmooth.nets.loading.forms import OnnxFile, form_named
from pacsmooth.nets.preparation import DataSpec, has_own_call_or_copy, prepare_network
from pacsmooth.runtime.errors import error_chain, is_out_of_memory
from pacsmooth.runtime.files import Json, read_json, write_json

# The data's own number is unknown until they are converted. It hardly changes the count.
CLASSES = 10
BATCH = 2


def count_flops(network: nn.Module, shape: Shape) -> int:
    """The operations in the convolutions and matrix products of a forward pass, for one image."""
    # Without gradients, or with a fused kernel, attention is one operator that the counter does not know.
    images = torch.zeros(BATCH, *shape, requires_grad=True).clone()
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        network(images)
    # A layer of another kind uses each of its weights once, at least.
    return max(counter.get_total_flops() // BATCH, 2 * sum(each.numel() for each in network.parameters()))


def drawn_weights(network: nn.Module) -> list[str] | None:
    """Return the names of the weights that a posterior over this bare network draws.

    The result is None for a traced network, whose names depend on steps that only its job knows.
    """
    if has_own_call_or_copy(network):
        return None
    return [name for name, weight in network.named_parameters() if weight.requires_grad]


def inspect(request: Json) -> Json:
    """`flops` and `weights`, as far as they are found, or an `obstacle` that lies in this machine."""
    shape, file, found = tuple(request["shape"]), request["file"] and Path(request["file"]), Json()
    blueprint = Blueprint(
        request["model"], shape, CLASSES, request["dropout"], request["config"], weights=file
    )
    form = form_named(blueprint.name)
    try:
        if isinstance(form, OnnxFile):
            from pacsmooth.nets.onnx.files import count_file_flops

            return {"flops": count_file_flops(file, shape)}
        spec = DataSpec(shape, shape, CLASSES)
        network, _ = prepare_network(form.make(blueprint).eval(), spec, is_fixed=True, is_probability=False)
        found["weights"] = drawn_weights(network.network)
        found["flops"] = count_flops(network, shape)
    except Exception as error:
        # Any other error is the same on each machine. The job will explain it, if it has the same images.
        if _lies_in_the_machine(error):
            return {"obstacle": str(error) or type(error).__name__}
    return found


def _lies_in_the_machine(error: BaseException) -> bool:
    lacks_something = any(isinstance(each, ImportError | OSError) for each in error_chain(error))
    return lacks_something or is_out_of_memory(error)


def main() -> None:
    """Answer the request in the file that the last argument names."""
    file = Path(sys.argv[-1])
    write_json(file, inspect(read_json(file)))
