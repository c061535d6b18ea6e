"""An ONNX classifier as a module that ONNX Runtime runs, on the thread that calls it."""

import hashlib
from collections.abc import Sequence
from math import prod
from typing import Any, Self

import numpy as np
import onnxruntime
import torch
from onnx import ModelProto
from torch import Tensor, nn

from pacsmooth.runtime.errors import InputError

FLOATS = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
_SILENT = 4


class OnnxNetwork(nn.Module):
    """It takes batches of any length in (n, C, H, W), whatever length and layout the graph wants."""

    keeps_hooks = True

    def __init__(
        self, model: ModelProto, name: str = "The ONNX model", fed: dict[str, np.ndarray] | None = None
    ) -> None:
        """`fed` are weights that the graph takes as inputs."""
        super().__init__()
        self._fed = fed or {}
        self.name, self._content = name, model.SerializeToString()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, _SILENT
        options.add_session_config_entry("session.load_model_format", "ONNX")  # It would guess.
        try:
            self._session = onnxruntime.InferenceSession(self._content, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            raise InputError(f"{name} does not load: {_cause(error)}. Export it again.") from None
        self._input, self._output = self._image_input(), self._logit_output()
        self._sizes = [size if isinstance(size, int) and size > 0 else None for size in self._input.shape]
        self.fixed_batch = self._sizes[0] if self._sizes else None

    @property
    def nbytes(self) -> int:
        return len(self._content) + sum(weight.nbytes for weight in self._fed.values())

    def digest(self) -> str:
        return hashlib.sha256(self._content).hexdigest()

    def forward(self, images: Tensor) -> Tensor:
        batch = np.ascontiguousarray(self._laid_out(images.detach().cpu().numpy()), FLOATS[self._input.type])
        size = self.fixed_batch or len(batch)
        parts = [self._run(batch[start : start + size]) for start in range(0, len(batch), size)]
        return torch.from_numpy(np.concatenate(parts)).to(images.device)

    def __deepcopy__(self, memo: object) -> Self:
        """A graph remembers nothing, so one serves all."""
        return self

    def _run(self, batch: np.ndarray) -> np.ndarray:
        count = len(batch)
        if self.fixed_batch and count < self.fixed_batch:
            batch = batch[np.arange(self.fixed_batch) % count]
        try:
            (logits,) = self._session.run([self._output], {self._input.name: batch, **self._fed})
        except Exception as error:
            raise InputError(
                f"{self.name} fails on a batch of shape {batch.shape}: {_cause(error)}. Check the images' "
                "size and channels, and that the model was exported for any batch size that it declares."
            ) from None
        if logits.shape[:1] != (len(batch),) or logits.size != len(batch) * max(logits.shape[1:], default=1):
            raise InputError(
                f"For {len(batch)} images, {self.name} returns the shape {logits.shape}. A classifier "
                "returns (images, classes)."
            )
        return np.asarray(logits.reshape(len(batch), -1)[:count])

    def _laid_out(self, images: np.ndarray) -> np.ndarray:
        """Channels first, channels last as from Keras, grey with no axis for it, or flat."""
        count, channels, height, width = images.shape
        layouts = [images, images.transpose(0, 2, 3, 1)]
        if channels == 1:  # With more, the order of a flat vector would be a guess.
            layouts += [images[:, 0], images.reshape(count, prod(images.shape[1:]))]
        for layout in layouts:
            if not self._sizes or _fits(layout.shape[1:], self._sizes[1:]):
                return layout
        wanted = " × ".join(str(size or "any") for size in self._sizes[1:])
        raise InputError(
            f"{self.name} takes images of {wanted}, but these are {channels} × {height} × {width}. Bring "
            "them to its shape with --resize and --channels."
        )

    def _image_input(self) -> Any:
        inputs = [each for each in self._session.get_inputs() if each.name not in self._fed]
        if len(inputs) != 1 or inputs[0].type not in FLOATS:
            found = ", ".join(f"'{each.name}' of {each.type}" for each in inputs) or "nothing"
            raise InputError(
                f"{self.name} takes {found}. Export it with one float input, the noisy images, whose clean "
                "pixels lie in [0, 1]."
            )
        return inputs[0]

    def _logit_output(self) -> str:
        names = [str(each.name) for each in self._session.get_outputs() if each.type in FLOATS]
        if len(chosen := [name for name in names if name == "logits"] or names) != 1:
            raise InputError(
                f"{self.name} has {len(names)} float outputs. Export it with one, a score for each class, or "
                "name that one 'logits'."
            )
        return chosen[0]


def _fits(shape: Sequence[int], sizes: Sequence[int | None]) -> bool:
    return len(shape) == len(sizes) and all(b in (a, None) for a, b in zip(shape, sizes, strict=True))


def _cause(error: Exception) -> str:
    return " ".join(str(error).rpartition(" : ")[2].split())[:300].rstrip(".")
