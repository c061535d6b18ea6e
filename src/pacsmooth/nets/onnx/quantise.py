"""Quantising an ONNX network to 8 bits, with ranges that are fixed beforehand."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import ModelProto
from onnxruntime import quantization

from pacsmooth.nets.onnx.voting_graph import NOISY
from pacsmooth.nets.purity.graph import quietly


class _Batches(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self._inputs = ({NOISY: batch} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def quantise(network: ModelProto, noisy_batches: Iterable[np.ndarray]) -> ModelProto:
    """The ranges are learned from these batches, so they must hold no example that is certified on."""
    with TemporaryDirectory(prefix="pacsmooth-") as scratch, quietly():
        before, after = Path(scratch, "float32.onnx"), Path(scratch, "int8.onnx")
        onnx.save(_with_own_constants(network), before)
        quantization.quantize_static(
            before,
            after,
            _Batches(noisy_batches),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # With 7-bit weights no processor's sums saturate, so all compute the same network.
            reduce_range=True,
        )
        return onnx.load(after)


def _with_own_constants(network: ModelProto) -> ModelProto:
    """The exporter shares equal weights through Identity nodes. A layer behind one would stay in floats."""
    copy = ModelProto()
    copy.CopyFrom(network)
    constants = {tensor.name: tensor for tensor in copy.graph.initializer}
    for node in list(copy.graph.node):
        if node.op_type == "Identity" and node.input[0] in constants:
            own = copy.graph.initializer.add()
            own.CopyFrom(constants[node.input[0]])
            own.name = node.output[0]
            copy.graph.node.remove(node)
    return copy
