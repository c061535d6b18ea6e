"""Quantising an ONNX network to 8 bits, with ranges that are fixed beforehand."""

from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import ModelProto
from onnxruntime import quantization

from pacsmooth.nets.onnx.voting_graph import NOISY
from pacsmooth.nets.purity.graph import silenced_output


def quantise(network: ModelProto, noisy_batches: Iterable[np.ndarray]) -> ModelProto:
    """Return the network statically quantised to 8 bits, with ranges that are calibrated on the batches.

    The batches are noisy images, and must hold none of the examples that a risk bound is computed on.
    """
    with TemporaryDirectory(prefix="pacsmooth-") as scratch, silenced_output():
        before, after = Path(scratch, "float32.onnx"), Path(scratch, "int8.onnx")
        onnx.save(_with_unshared_weights(network), before)
        quantization.quantize_static(
            before,
            after,
            _CalibrationBatches(noisy_batches),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # With 7-bit weights no processor's sums saturate, so all compute the same network.
            reduce_range=True,
        )
        return onnx.load(after)


class _CalibrationBatches(quantization.CalibrationDataReader):  # type: ignore[misc]
    """The batches of noisy images, in the form in which ONNX Runtime's quantiser reads them."""

    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        """Prepare to hand out these batches of noisy images, once each, as the graph's input."""
        self._inputs = ({NOISY: batch} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        """Return the graph's inputs for the next batch, or None after the last."""
        return next(self._inputs, None)


def _with_unshared_weights(network: ModelProto) -> ModelProto:
    """Return a copy of the network in which each Identity of a constant is a constant of its own.

    The exporter shares equal weights through Identity nodes, and a layer behind one would stay in floats.
    """
    copy = deepcopy(network)
    constants = {tensor.name: tensor for tensor in copy.graph.initializer}
    for node in list(copy.graph.node):
        if node.op_type == "Identity" and node.input[0] in constants:
            own = copy.graph.initializer.add()
            own.CopyFrom(constants[node.input[0]])
            own.name = node.output[0]
            copy.graph.node.remove(node)
    return copy
