"""From a torch network to an ONNX graph, which is kept only if it gives the same logits."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import onnx
import torch
from onnx import ModelProto, numpy_helper
from torch import Tensor, nn

from pacsmooth.nets import composed
from pacsmooth.nets.devices import CPU, global_randomness, inference
from pacsmooth.nets.modules import Forward, agree
from pacsmooth.nets.onnx.files import may_saturate
from pacsmooth.nets.onnx.network import OnnxNetwork
from pacsmooth.nets.onnx.voting_graph import LOGITS, NOISY, OPSET
from pacsmooth.nets.purity.aliases import writes_through_aliases
from pacsmooth.nets.purity.graph import quietly
from pacsmooth.nets.purity.pure import PureNetwork, Weights
from pacsmooth.runtime.streams import Stream

# A shape that starts with this constant is taken to start with the batch's length.
TRACED_BATCH = 5
LARGEST_CONSTANT_MATRIX = 2**16

Exporter = Callable[[nn.Module, tuple[Tensor, ...], list[str]], ModelProto]


class Unconvertible(Exception):
    """Why a network has no faithful ONNX graph."""


def to_onnx(function: PureNetwork, noisy: Tensor, drawn: Mapping[str, Tensor]) -> ModelProto:
    """A graph for batches of any length. The weights named in `drawn` are left as its further inputs.

    It is traced on random pixels, and then checked on `noisy`, which should be real and more than five.
    """
    problem = ""
    for export in (_by_tracing, _by_torch_export):
        with global_randomness(Stream(("onnx",))), torch.no_grad(), torch.autocast("cpu", enabled=False):
            try:
                inputs = (torch.rand(TRACED_BATCH, *noisy.shape[1:]), *_near(drawn).values())
                if export is _by_tracing and writes_through_aliases(function.copy_with({}), inputs[0][:2]):
                    continue
                with quietly():
                    model = export(_Call(function, list(drawn)).eval(), inputs, [NOISY, *map(_input, drawn)])
                if may_saturate(model):
                    problem = "it quantises its weights to int8, whose sums depend on the processor"
                    break
                if all(_is_faithful(model, function, batch, _near(drawn)) for batch in (noisy[:1], noisy)):
                    return model
                problem = problem or "its ONNX graph gives other logits"
            except Exception as error:  # The exporters raise many kinds.
                problem = problem or str(error).strip().partition("\n")[0].partition(". ")[0][:200]
    raise Unconvertible(problem)


def with_weights(model: ModelProto, weights: Weights) -> OnnxNetwork:
    """ONNX Runtime folds constants and lays them out for speed. For a large matrix that does not repay."""
    fixed, values = ModelProto(), {_input(name): weight.numpy() for name, weight in weights.items()}
    fixed.CopyFrom(model)
    del fixed.graph.input[1:]
    fed = {}
    for wanted in model.graph.input[1:]:
        if (value := values[wanted.name]).ndim == 2 and value.size > LARGEST_CONSTANT_MATRIX:
            fixed.graph.input.append(wanted)
            fed[wanted.name] = value
        else:
            fixed.graph.initializer.append(numpy_helper.from_array(value, wanted.name))
    return OnnxNetwork(fixed, fed=fed)


class _Call(nn.Module):
    """The module that is exported: a network as a function of its images and of the weights in `names`."""

    def __init__(self, function: PureNetwork, names: list[str]) -> None:
        super().__init__()
        self.names = names
        self._bind: Callable[[Weights], Forward] = function.bind
        if not function.graph:
            copy = function.copy_with({})
            self._bind = partial(function.place, copy)
            # The exporters name weights and nodes by their path from here, which the composition stays off.
            self.network = composed.bare_network(copy)

    def forward(self, images: Tensor, *weights: Tensor) -> Tensor:
        """Return the logits under these weights, which come in the order of `names`."""
        return self._bind(dict(zip(self.names, weights, strict=True)))(images)


def _by_tracing(call: nn.Module, inputs: tuple[Tensor, ...], names: list[str]) -> ModelProto:
    """The older exporter takes a tenth of a second on a small network, and the newer one several seconds.

    It would follow just one branch of an `if`, but it warns.
    """
    file: Any = io.BytesIO()
    with warnings.catch_warnings(record=True, action="always") as caught, _without_stdout():
        torch.onnx.export(
            call,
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
    _free_the_batch(model)
    return model


@contextmanager
def _without_stdout() -> Iterator[None]:
    """When it fails, the exporter's C++ prints the whole graph."""
    sys.stdout.flush()
    with open(os.devnull, "w") as nowhere, os.fdopen(os.dup(1), "w") as saved:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 1)


def _free_the_batch(model: ModelProto) -> None:
    """`x.view(len(x), -1)` is traced as a constant. To Reshape, 0 means the input's own length."""
    shapes = {node.input[1] for node in model.graph.node if node.op_type == "Reshape"}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.output[0] in shapes:
            sizes = numpy_helper.to_array(node.attribute[0].t).copy()
            if sizes[:1].tolist() == [TRACED_BATCH]:
                sizes[0] = 0
                node.attribute[0].t.CopyFrom(numpy_helper.from_array(sizes))


def _by_torch_export(call: nn.Module, inputs: tuple[Tensor, ...], names: list[str]) -> ModelProto:
    batch = {0: torch.export.Dim("batch")}
    program: Any = torch.onnx.export(
        call,
        inputs,
        input_names=names,
        output_names=[LOGITS],
        dynamic_shapes=(batch, (None,) * len(inputs[1:])) if inputs[1:] else (batch,),
        opset_version=OPSET,
        verbose=False,
    )
    model: ModelProto = program.model_proto
    for part in (model.graph, *model.graph.node):
        part.ClearField("metadata_props")  # They hold the paths of source files.
    return model


def _is_faithful(model: ModelProto, function: PureNetwork, images: Tensor, weights: Weights) -> bool:
    converted = with_weights(model, weights)
    with inference(CPU, "float32"):
        expected = function.copy_with(weights)(images.clone())
    return converted.fixed_batch is None and agree(expected, converted(images))


def _input(weight: str) -> str:
    return f"drawn/{weight}"


def _near(weights: Weights) -> dict[str, Tensor]:
    return {name: weight.detach() + 0.02 * torch.randn_like(weight) for name, weight in weights.items()}
