"""An ONNX classifier as a module that ONNX Runtime runs, on the thread that calls it."""

import hashlib
import re
from typing import Any, Self

import numpy as np
import onnxruntime
import torch
from onnx import ModelProto
from torch import Tensor, nn

from pacsmooth.nets.interface import DeclaredInput
from pacsmooth.nets.onnx.declarations import FLAT_CURE, declares_channels_last
from pacsmooth.nets.onnx.files import EXACT_SUMS, with_unshared_int8
from pacsmooth.runtime.errors import InputError

_DTYPES = {"tensor(float)": torch.float32, "tensor(double)": torch.float64, "tensor(float16)": torch.float16}
_DTYPES |= {f"tensor({name})": getattr(torch, name) for name in ("uint8", "int8", "int16", "int32", "int64")}
_SIDE_OUTPUT = re.compile("aux|feat|embed|hidden", re.IGNORECASE)
_LOG_ONLY_FATAL = 4


class OnnxNetwork(nn.Module):
    """An ONNX graph as a module. `declared` is what the graph says of its input."""

    def __init__(
        self,
        model: ModelProto,
        name: str = "The ONNX model",
        fed_weights: dict[str, np.ndarray] | None = None,
        exact_sums: bool = False,
    ) -> None:
        """Start an ONNX Runtime session on one CPU thread, or raise InputError about the model `name`.

        `fed_weights` go to the graph as inputs in each call. `exact_sums` keeps int8 sums from saturating.
        """
        super().__init__()
        self._fed_weights = fed_weights or {}
        self.name, self._content = name, model.SerializeToString()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, _LOG_ONLY_FATAL
        options.add_session_config_entry("session.load_model_format", "ONNX")  # Or it would guess the format.
        content = self._content
        try:
            if exact_sums:
                options.add_session_config_entry(EXACT_SUMS, "1")
                content = with_unshared_int8(model).SerializeToString()
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise InputError(f"{name} does not load: {_short_message(error)}. Export it again.") from None
        image = self._image_input()
        self._input, self._outputs = image.name, self._answer_output_names()
        sizes = tuple(size if isinstance(size, int) and size > 0 else None for size in image.shape)
        order = declares_channels_last(model, image.name, image.shape)
        self.declared = DeclaredInput(name, sizes or None, (_DTYPES[image.type],), order, FLAT_CURE)

    @property
    def nbytes(self) -> int:
        """The size in bytes of the serialised graph, plus that of the weights that it gets as inputs."""
        return len(self._content) + sum(weight.nbytes for weight in self._fed_weights.values())

    @property
    def fixed_batch(self) -> int | None:
        """The length that the graph declares for the first axis of its input, or None if any will do."""
        return self.declared.sizes[0] if self.declared.sizes else None

    def digest(self) -> str:
        """Return the SHA-256 of the serialised graph in hex. Weights that it gets as inputs do not enter."""
        return hashlib.sha256(self._content).hexdigest()

    def forward(self, batch: Tensor) -> Tensor | list[Tensor]:
        """Run the graph on a batch in its own input shape and type, and return the output named "logits".

        Without such an output, return the one numeric output, or a list if there are several.
        """
        inputs = {self._input: np.ascontiguousarray(batch.detach().cpu().numpy()), **self._fed_weights}
        try:
            arrays = self._session.run(self._outputs, inputs)
        except Exception as error:
            raise InputError(
                f"ONNX Runtime fails on the shape {tuple(batch.shape)}: {_short_message(error)}."
            ) from None
        outputs = [torch.from_numpy(array).to(batch.device) for array in arrays]
        return outputs[0] if len(outputs) == 1 else outputs

    def __deepcopy__(self, memo: object) -> Self:
        """Return this very network: a graph keeps no state, so it needs no copy."""
        return self

    def _image_input(self) -> Any:
        """Return the session's input for images, or raise InputError unless it is numeric and alone."""
        inputs = [each for each in self._session.get_inputs() if each.name not in self._fed_weights]
        if len(inputs) != 1 or inputs[0].type not in _DTYPES:
            found = ", ".join(f"'{each.name}' of {each.type}" for each in inputs) or "nothing"
            raise InputError(
                f"{self.name} takes {found}. Export it with one input, the pixels as floats or whole numbers."
            )
        return inputs[0]

    def _answer_output_names(self) -> list[str]:
        """Return ["logits"] if there is such an output, or else the names of all numeric outputs.

        Names that suggest a side output, such as "features" or "aux", come last.
        """
        names = [str(each.name) for each in self._session.get_outputs() if each.type in _DTYPES]
        if not names:
            raise InputError(f"{self.name} returns no numbers. Export it with a score for each class.")
        if "logits" in names:
            return ["logits"]
        return sorted(names, key=lambda name: bool(_SIDE_OUTPUT.search(name)))


def _short_message(error: Exception) -> str:
    """Return ONNX Runtime's error message, without its codes and the place in its source."""
    message = " ".join(str(error).rpartition(" : ")[2].split())
    return re.sub(r"Status Message: \S+:\d+ .* was false\. ", "", message)[:300].rstrip(".")
