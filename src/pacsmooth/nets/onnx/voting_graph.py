"""The file that ships: a network between the nodes that add its noise and those that count its votes."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from pacsmooth.data.dataset import Preprocessing
from pacsmooth.nets.architectures import Shape, shrunk_shape
from pacsmooth.runtime.errors import InputError

OPSET = 18
# A file that shrinks its images is written in format 2, and any other in format 1.
_FORMAT = 2
# These name the network's input and its output.
NOISY, LOGITS = "noisy", "logits"
# The prefix marks the nodes and constants around the network, and the key marks the file's metadata.
_VOTING_PREFIX, _FORMAT_KEY = "vote/", "pacsmooth_format"


@dataclass(frozen=True)
class VotingSpec:
    """How a shipped file votes, and what it takes and answers: all that the file holds beside the network."""

    sigma: float
    votes: int
    classes: list[str]
    preprocessing: Preprocessing
    # The side of the blocks of pixels that are averaged before the noise, which is smaller by this factor.
    block: int = 1

    @property
    def noise_shape(self) -> Shape:
        """The (C, H, W) of one noisy copy, which the network inside the file takes."""
        return shrunk_shape(self.preprocessing.shape, self.block)

    def to_metadata(self) -> dict[str, str]:
        """Return the ONNX metadata for `pacsmooth export`: the format's version and these fields, as JSON."""
        values = {_FORMAT_KEY: 1, "sigma": self.sigma, "votes": self.votes, "classes": self.classes}
        values["preprocessing"] = self.preprocessing.to_json()
        if self.block > 1:
            values |= {_FORMAT_KEY: _FORMAT, "block": self.block}
        return {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}

    @classmethod
    def from_metadata(cls, model: ModelProto) -> Self:
        """Return the fields that `to_metadata` wrote into the metadata of this exported model."""
        values = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
        preprocessing = Preprocessing.from_json(values["preprocessing"])
        block = max(1, int(values.get("block", 1)))
        return cls(float(values["sigma"]), int(values["votes"]), values["classes"], preprocessing, block)


def has_voting(model: ModelProto) -> bool:
    """Return whether the model's metadata mark it as a file that `pacsmooth export` wrote."""
    return any(entry.key == _FORMAT_KEY for entry in model.metadata_props)


def add_voting(network: ModelProto, voting: VotingSpec) -> ModelProto:
    """Return an ONNX model that runs the network on noisy copies of each image, and counts its predictions.

    The model takes an "image" of bytes and standard normal "noise" for `voting.votes` copies. It gives the
    "counts" of each class, and the most frequent as the "label".
    """
    shape, classes, info = voting.preprocessing.shape, len(voting.classes), helper.make_tensor_value_info
    before, after = _noise_graph(voting), _counting_graph(voting)
    graph = helper.make_graph(
        [*before.node, *network.graph.node, *after.node],
        "smoothed classifier",
        [
            info("image", TensorProto.UINT8, ["n", *shape]),
            info("noise", TensorProto.FLOAT, ["n", voting.votes, *voting.noise_shape]),
        ],
        [info("label", TensorProto.INT64, ["n"]), info("counts", TensorProto.INT64, ["n", classes])],
        [*before.initializer, *network.graph.initializer, *after.initializer],
    )
    model = _model_like(network, graph)
    helper.set_model_props(model, voting.to_metadata())
    return model


def strip_voting(model: ModelProto, name: object) -> tuple[ModelProto, VotingSpec]:
    """Undo `add_voting`: return (the network inside the model, the settings of its noise and its voting).

    Raise InputError about the file `name` unless all around the network is just what `add_voting` puts there.
    """
    info = helper.make_tensor_value_info
    try:
        voting = VotingSpec.from_metadata(model)
        graph = helper.make_graph(
            [node for node in model.graph.node if not node.name.startswith(_VOTING_PREFIX)],
            "network",
            [info(NOISY, TensorProto.FLOAT, ["batch", *voting.noise_shape])],
            [info(LOGITS, TensorProto.FLOAT, ["batch", None])],
            [tensor for tensor in model.graph.initializer if not tensor.name.startswith(_VOTING_PREFIX)],
        )
        network = _model_like(model, graph)
        if add_voting(network, voting) == model:
            return network, voting
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"{name} does not add its noise and count its votes as pacsmooth's files do. It was edited, or "
        "made by a newer pacsmooth. Export it again."
    )


def network_on_whole_images(model: ModelProto, name: object) -> ModelProto:
    """Return the network inside a shipped model, behind any shrinking, so that it takes whole noisy images.

    Raise InputError about the file `name` as `strip_voting` does.
    """
    network, voting = strip_voting(model, name)
    if voting.block > 1:
        whole = helper.make_tensor_value_info(
            "whole", TensorProto.FLOAT, ["batch", *voting.preprocessing.shape]
        )
        network.graph.input[0].CopyFrom(whole)
        network.graph.node.insert(0, helper.make_node("AveragePool", ["whole"], [NOISY], **_pooling(voting)))
    return network


def _pooling(voting: VotingSpec) -> dict[str, Any]:
    """Return the attributes of the AveragePool node that averages an image's blocks, which do not overlap."""
    return dict.fromkeys(("kernel_shape", "strides"), [voting.block] * 2)


def _model_like(template: ModelProto, graph: GraphProto) -> ModelProto:
    """Return a model of this graph, with the template's IR version, operator sets and functions."""
    return helper.make_model(
        graph,
        ir_version=template.ir_version,
        opset_imports=template.opset_import,
        functions=template.functions,
        producer_name="pacsmooth",
    )


class _GraphBuilder:
    """A builder of a graph, which numbers its nodes and constants under the prefix `vote/<part>/`."""

    def __init__(self, part: str) -> None:
        """Start an empty ONNX graph, whose nodes and constants get names that begin with `vote/<part>/`."""
        self.prefix, self.graph = f"{_VOTING_PREFIX}{part}/", GraphProto()

    def constant(self, value: object, dtype: type[np.generic] = np.int64) -> str:
        """Add a constant to the graph, and return its name."""
        name = f"{self.prefix}constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def __call__(self, operator: str, *inputs: str, output: str = "", **attributes: int | list[int]) -> str:
        """Add a node to the graph, and return the name of its output: `output`, or else the node's own."""
        name = f"{self.prefix}{operator}{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, inputs, [output or name], name, **attributes))  # type: ignore[arg-type]
        return output or name


def _noise_graph(voting: VotingSpec) -> GraphProto:
    """Return the nodes that make the network's input: image / 255 + σ · noise, a row for each noisy copy.

    A file that shrinks takes the averages of the image's blocks, and the noise that such averages have.
    """
    node = _GraphBuilder("noise")
    clean = node("Div", node("Cast", "image", to=TensorProto.FLOAT), node.constant(255, np.float32))
    if voting.block > 1:
        clean = node("AveragePool", clean, **_pooling(voting))
    noise = node("Mul", "noise", node.constant(voting.sigma / voting.block, np.float32))
    noisy = node("Add", noise, node("Unsqueeze", clean, node.constant([1])))
    node("Reshape", noisy, node.constant([-1, *voting.noise_shape]), output=NOISY)
    return node.graph


def _counting_graph(voting: VotingSpec) -> GraphProto:
    """Return the nodes that turn the logits of an image's noisy copies into class "counts" and a top "label".

    A copy with a NaN among its logits counts for no class, just as when the bound is computed.
    """
    node, classes = _GraphBuilder("count"), len(voting.classes)
    second_axis = node.constant([1])
    nans = node("ReduceSum", node("Cast", node("IsNaN", LOGITS), to=TensorProto.INT64), second_axis)
    chosen = node("Equal", node("ArgMax", LOGITS, axis=1), node.constant(range(classes)))
    votes = node("Cast", node("And", chosen, node("Equal", nans, node.constant(0))), to=TensorProto.INT64)
    by_image = node("Reshape", votes, node.constant([-1, voting.votes, classes]))
    counts = node("ReduceSum", by_image, second_axis, keepdims=0, output="counts")
    node("ArgMax", counts, axis=1, keepdims=0, output="label")
    return node.graph
