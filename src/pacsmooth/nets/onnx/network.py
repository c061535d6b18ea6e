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
from pacsmooth.nets.onnx.declarations import FLAT_CURE, channels_last
from pacsmooth.nets.onnx.files import EXACT_SUMS, with_unshared_int8
from pacsmooth.runtime.errors import InputError

_DTYPES = {"tensor(float)": torch.float32, "tensor(double)": torch.float64, "tensor(float16)": torch.float16}
_DTYPES |= {f"tensor({name})": getattr(torch, name) for name in ("uint8", "int8", "int16", "int32", "int64")}
_SIDE_OUTPUT = re.compile("aux|feat|embed|hidden", re.IGNORECASE)
_SILENT = 4


class OnnxNetwork(nn.Module):
    """An ONNX graph as a module. `declared` is what the graph says of its input."""

    def __init__(
        self,
        model: ModelProto,
        name: str = "The ONNX model",
        fed: dict[str, np.ndarray] | None = None,
        exact_sums: bool = False,
    ) -> None:
        """`fed` are weights that the graph takes as inputs. `exact_sums` keeps int8 sums from saturating."""
        super().__init__()
        self._fed = fed or {}
        self.name, self._content = name, model.SerializeToString()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, _SILENT
        options.add_session_config_entry("session.load_model_format", "ONNX")  # It would guess.
        content = self._content
        try:
            if exact_sums:
                options.add_session_config_entry(EXACT_SUMS, "1")
                content = with_unshared_int8(model).SerializeToString()
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            raise InputError(f"{name} does not load: {_cause(error)}. Export it again.") from None
        image = self._image_input()
        self._input, self._outputs = image.name, self._answering_outputs()
        sizes = tuple(size if isinstance(size, int) and size > 0 else None for size in image.shape)
        order = channels_last(model, image.name, image.shape)
        self.declared = DeclaredInput(name, sizes or None, (_DTYPES[image.type],), order, FLAT_CURE)

    @property
    def nbytes(self) -> int:
        return len(self._content) + sum(weight.nbytes for weight in self._fed.values())

    @property
    def fixed_batch(self) -> int | None:
        """The length that the graph declares for the first axis of its input, or None if any will do."""
        return self.declared.sizes[0] if self.declared.sizes else None

    def digest(self) -> str:
        return hashlib.sha256(self._content).hexdigest()

    def forward(self, batch: Tensor) -> Tensor | list[Tensor]:
        """Run the graph on an input just as it is declared, and return the output that holds the answer.

        Where several outputs may hold the answer, return a list of them. Our own graphs have only logits.
        """
        inputs = {self._input: np.ascontiguousarray(batch.detach().cpu().numpy()), **self._fed}
        try:
            arrays = self._session.run(self._outputs, inputs)
        except Exception as error:
            raise InputError(
                f"ONNX Runtime fails on the shape {tuple(batch.shape)}: {_cause(error)}."
            ) from None
        outputs = [torch.from_numpy(array).to(batch.device) for array in arrays]
        return outputs[0] if len(outputs) == 1 else outputs

    def __deepcopy__(self, memo: object) -> Self:
        """The same network: a graph remembers nothing, so one serves all."""
        return self

    def _image_input(self) -> Any:
        inputs = [each for each in self._session.get_inputs() if each.name not in self._fed]
        if len(inputs) != 1 or inputs[0].type not in _DTYPES:
            found = ", ".join(f"'{each.name}' of {each.type}" for each in inputs) or "nothing"
            raise InputError(
                f"{self.name} takes {found}. Export it with one input, the pixels as floats or whole numbers."
            )
        return inputs[0]

    def _answering_outputs(self) -> list[str]:
        """The output that is named 'logits'. Otherwise all that hold numbers, with features last."""
        names = [str(each.name) for each in self._session.get_outputs() if each.type in _DTYPES]
        if not names:
            raise InputError(f"{self.name} returns no numbers. Export it with a score for each class.")
        if "logits" in names:
            return ["logits"]
        return sorted(names, key=lambda name: bool(_SIDE_OUTPUT.search(name)))


def _cause(error: Exception) -> str:
    """ONNX Runtime's message, less its codes and the place in its source."""
    message = " ".join(str(error).rpartition(" : ")[2].split())
    return re.sub(r"Status Message: \S+:\d+ .* was false\. ", "", message)[:300].rstrip(".")
