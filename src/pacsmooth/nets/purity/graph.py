"""Tracing a network into a graph whose inputs are the images and the drawn weights."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from itertools import chain

import torch
from torch import Tensor, nn

from pacsmooth.nets.modules import call_with_weights, parameter_paths

_LARGEST_BATCH = 2**15


class TracedGraph:
    """A TracedGraph is a network as a fixed list of tensor operations on the images and the drawn weights.

    None of the network's Python runs again, so the graph remembers nothing. `unread` names the drawn weights
    that no operation uses.
    """

    def __init__(self, network: nn.Module, weights: Mapping[str, Tensor], images: Tensor) -> None:
        """Trace the network into a graph whose inputs are a batch of any size and the named `weights`.

        `weights` and `images` serve as example inputs. Raises whatever `torch.export` does for a network that
        it cannot trace so.
        """
        self._names = list(weights)
        batch = {0: torch.export.Dim("batch", min=2, max=_LARGEST_BATCH)}
        with silenced_output():
            program = torch.export.export(
                _WeightsAsInputs(network, self._names),
                (images, list(weights.values())),
                dynamic_shapes=(batch, [None] * len(weights)),
                strict=False,
            )
            self._module = program.module(check_guards=False)
        graph = self._module.graph
        for node in list(graph.nodes):
            # The trace saw one memory layout and one precision, but the graph serves any.
            if node.target is torch.ops.aten.view.default:
                node.target = torch.ops.aten.reshape.default
            elif node.target is torch.ops.aten._assert_tensor_metadata.default:
                graph.erase_node(node)
        self._module.recompile()
        inputs = list(graph.find_nodes(op="placeholder"))[1:]
        self.unread = [name for name, node in zip(self._names, inputs, strict=True) if not node.users]

    def __call__(self, weights: Mapping[str, Tensor], images: Tensor) -> Tensor:
        """Return the logits of the images, with these values for the weights that are the graph's inputs."""
        # A trace holds for two images or more.
        batch = torch.cat([images, images]) if len(images) == 1 else images
        logits: Tensor = self._module.forward(batch, [weights[name] for name in self._names])
        return logits[:1] if len(images) == 1 else logits

    def held_tensors(self) -> list[Tensor]:
        """List the tensors that the graph itself holds: the frozen weights, statistics and constants."""
        held = (
            chain(vars(m).values(), m.parameters(False), m.buffers(False)) for m in self._module.modules()
        )
        return [value for value in chain.from_iterable(held) if isinstance(value, Tensor)]


class _WeightsAsInputs(nn.Module):
    """This module wraps a network, and takes the weights in `names` as an input, for `torch.export`."""

    def __init__(self, network: nn.Module, names: list[str]) -> None:
        """Wrap the network, so that `forward` takes the parameters with these names as an argument."""
        super().__init__()
        self.network, self.names, self.paths = network, names, parameter_paths(network)

    def forward(self, images: Tensor, weights: list[Tensor]) -> Tensor:
        """Return the network's logits under these weights, which come in the order of `names`."""
        return call_with_weights(
            self.network, self.paths, dict(zip(self.names, weights, strict=True)), images
        )


@contextmanager
def silenced_output() -> Iterator[None]:
    """Silence logging, warnings and stderr within the block.

    A trace that fails is no error, but torch prints pages about it, as do the ONNX tools.
    """
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
