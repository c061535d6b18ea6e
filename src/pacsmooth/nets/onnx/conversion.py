"""Converting a torch network to an ONNX graph, which is kept only if it gives the same logits."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import onnx
import torch
from onnx import ModelProto, numpy_helper
from torch import Tensor, nn

from pacsmooth.nets import composed
from pacsmooth.nets.devices import CPU, inference, seeded_global_generators
from pacsmooth.nets.modules import Forward, are_close
from pacsmooth.nets.onnx.files import may_saturate
from pacsmooth.nets.onnx.network import OnnxNetwork
from pacsmooth.nets.onnx.voting_graph import LOGITS, NOISY, OPSET
from pacsmooth.nets.purity.aliases import writes_through_aliases
from pacsmooth.nets.purity.graph import silenced_output
from pacsmooth.nets.purity.pure import PureNetwork, Weights
from pacsmooth.runtime.streams import Stream

# Networks are traced on this many images. A constant shape that starts with this number is taken to start
# with the batch's length.
_TRACED_BATCH = 5
# A drawn matrix with more values than this stays an input of the graph.
LARGEST_CONSTANT_MATRIX = 2**16


class Unconvertible(Exception):
    """A network has no faithful ONNX graph. The message says why."""


def to_onnx(function: PureNetwork, noisy: Tensor, drawn: Mapping[str, Tensor]) -> ModelProto:
    """Return the network `function` as an ONNX graph for batches of any length, or raise Unconvertible.

    The weights named in `drawn` become further inputs of the graph, so that sampled values can replace them.
    The network is traced on random pixels, and the graph is checked on `noisy`, which should be more than
    five real images with their noise.

    torch's legacy exporter is the first choice, because the new one takes over 3 s more for each conversion.
    The new exporter serves where the legacy one fails, or would give other logits.
    """
    problem = ""
    for export in (_legacy_export, _dynamo_export):
        with (
            seeded_global_generators(Stream(("onnx",))),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            try:
                inputs = (torch.rand(_TRACED_BATCH, *noisy.shape[1:]), *_perturbed(drawn).values())
                if export is _legacy_export and writes_through_aliases(function.copy_with({}), inputs[0][:2]):
                    continue
                names = [NOISY, *map(_input_name, drawn)]
                with silenced_output():
                    model = export(_WeightsAsInputs(function, list(drawn)).eval(), inputs, names)
                if may_saturate(model):
                    problem = "it quantises its weights to int8, whose sums depend on the processor"
                    break
                batches = (noisy[:1], noisy)
                if all(_gives_same_logits(model, function, batch, _perturbed(drawn)) for batch in batches):
                    return model
                problem = problem or "its ONNX graph gives other logits"
            except Exception as error:  # The exporters raise many kinds of error.
                problem = problem or str(error).strip().partition("\n")[0].partition(". ")[0][:200]
    raise Unconvertible(problem)


def with_drawn_weights(model: ModelProto, weights: Weights) -> OnnxNetwork:
    """Return a graph from `to_onnx` as a module from images to logits, with `weights` filled in.

    The weights become constants, which ONNX Runtime folds and lays out for speed. That does not repay for a
    large matrix, which is fed in each call instead.
    """
    values = {_input_name(name): weight.numpy() for name, weight in weights.items()}
    fixed = deepcopy(model)
    del fixed.graph.input[1:]
    fed_weights = {}
    for wanted in model.graph.input[1:]:
        if (value := values[wanted.name]).ndim == 2 and value.size > LARGEST_CONSTANT_MATRIX:
            fixed.graph.input.append(wanted)
            fed_weights[wanted.name] = value
        else:
            fixed.graph.initializer.append(numpy_helper.from_array(value, wanted.name))
    return OnnxNetwork(fixed, fed_weights=fed_weights)


class _WeightsAsInputs(nn.Module):
    """The module that is exported: a network as a function of its images and of the weights in `names`."""

    def __init__(self, function: PureNetwork, names: list[str]) -> None:
        """Wrap the network `function`, so that `forward` takes the weights in `names` as arguments."""
        super().__init__()
        self.names = names
        self._bind: Callable[[Weights], Forward] = function.bind
        if not function.graph:
            copy = function.copy_with({})
            self._bind = partial(function.insert_weights, copy)
            # The exporters name weights and nodes by their path from here, so only the bare network is on it.
            self.network = composed.bare_network(copy)

    def forward(self, images: Tensor, *weights: Tensor) -> Tensor:
        """Return the logits under these weights, which come in the order of `names`."""
        return self._bind(dict(zip(self.names, weights, strict=True)))(images)


def _legacy_export(module: nn.Module, inputs: tuple[Tensor, ...], names: list[str]) -> ModelProto:
    """Return the module's ONNX graph from torch's legacy, tracing exporter. `names` are those of the inputs.

    A trace would follow just one branch of an `if` on a tensor's values. The exporter warns of that, and the
    warning raises Unconvertible.
    """
    file: Any = io.BytesIO()
    with warnings.catch_warnings(record=True, action="always") as caught, _without_stdout():
        torch.onnx.export(
            module,
            inputs,
            file,
            dynamo=False,
            input_names=names,
            output_names=[LOGITS],
            dynamic_axes={NOISY: {0: "batch"}, LOGITS: {0: "batch"}},
            opset_version=OPSET,
        )
    for warning in caught:
        about_shapes = "Using len" in str(warning.message) or warning.filename == composed.__file__
        if warning.category.__name__ == "TracerWarning" and not about_shapes:
            raise Unconvertible("its Python code reads or makes the values of tensors")
    model = onnx.load_from_string(file.getvalue())
    _free_batch_in_reshapes(model)
    return model


@contextmanager
def _without_stdout() -> Iterator[None]:
    """Discard the process's standard output, to which the exporter's C++ prints a whole graph on failure."""
    sys.stdout.flush()
    with open(os.devnull, "w") as nowhere, os.fdopen(os.dup(1), "w") as saved:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 1)


def _free_batch_in_reshapes(model: ModelProto) -> None:
    """Edit the model in place, so that each Reshape to the traced batch's length takes any length.

    `x.view(len(x), -1)` is traced as a constant shape. To Reshape, a size of 0 means the input's own.
    """
    shapes = {node.input[1] for node in model.graph.node if node.op_type == "Reshape"}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.output[0] in shapes:
            sizes = numpy_helper.to_array(node.attribute[0].t).copy()
            if sizes[:1].tolist() == [_TRACED_BATCH]:
                sizes[0] = 0
                node.attribute[0].t.CopyFrom(numpy_helper.from_array(sizes))


def _dynamo_export(module: nn.Module, inputs: tuple[Tensor, ...], names: list[str]) -> ModelProto:
    """Return the module's ONNX graph from torch's new exporter, which is built on `torch.export`."""
    batch = {0: torch.export.Dim("batch")}
    program: Any = torch.onnx.export(
        module,
        inputs,
        input_names=names,
        output_names=[LOGITS],
        dynamic_shapes=(batch, (None,) * len(inputs[1:])) if inputs[1:] else (batch,),
        opset_version=OPSET,
        verbose=False,
    )
    model: ModelProto = program.model_proto
    for part in (model.graph, *model.graph.node):
        part.ClearField("metadata_props")  # These entries hold the paths of source files.
    return model


def _gives_same_logits(model: ModelProto, function: PureNetwork, images: Tensor, weights: Weights) -> bool:
    """Return whether the graph takes any batch, and agrees with torch on these images and drawn weights."""
    converted = with_drawn_weights(model, weights)
    with inference(CPU, "float32"):
        expected = function.copy_with(weights)(images.clone())
    return converted.fixed_batch is None and are_close(expected, converted(images))


def _input_name(weight: str) -> str:
    """Return the name of the ONNX graph's input that takes the values of the weight with this name."""
    return f"drawn/{weight}"


def _perturbed(weights: Weights) -> dict[str, Tensor]:
    """Return the weights with a little fresh Gaussian noise added, as a stand-in for a posterior sample."""
    return {name: weight.detach() + 0.02 * torch.randn_like(weight) for name, weight in weights.items()}
