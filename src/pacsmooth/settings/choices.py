"""The built-in functions and classes that a setting can name. Anything else is named as `module:name`.

They are listed as text, so that planning imports none of them, and adding one moves no other's hash.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pacsmooth.runtime.errors import InputError, suggest
from pacsmooth.runtime.user_code import UserCode

HERE = Path()


@dataclass(frozen=True)
class Choices:
    noun: str
    form: str
    built_in: dict[str, str]
    # What a function is called with, in order.
    arguments: tuple[str, ...] = ()

    def __contains__(self, name: object) -> bool:
        return name in self.built_in

    def __iter__(self) -> Iterator[str]:
        return iter(self.built_in)

    def check(self, name: str) -> None:
        """Refuse, without running it, what would fail only after long work."""
        if name not in self and ":" not in name:
            raise InputError(
                f"There is no {self.noun} '{name}'. {suggest(name, self)} For your own, write {self.form}."
            )
        if name not in self:
            (code := self.code(name)).check_name()
            if self.arguments:
                code.check_arguments(*self.arguments)

    def code(self, name: str, folder: Path = HERE) -> UserCode:
        return UserCode(self.built_in.get(name, name), folder)

    def load(self, name: str, folder: Path = HERE) -> Any:
        return self.code(name, folder).load()


MODELS = Choices(
    "model",
    "module:factory",
    {
        "mnist_paper": "pacsmooth.nets.architectures:mnist_paper",
        "cifar10_paper": "pacsmooth.nets.architectures:cifar10_paper",
        "mnist_small": "pacsmooth.nets.architectures:mnist_small",
        "mnist_medium": "pacsmooth.nets.architectures:mnist_medium",
        "cifar10_small": "pacsmooth.nets.architectures:cifar10_small",
        "mnist_silu": "pacsmooth.nets.architectures:mnist_silu",
        "generic": "pacsmooth.nets.architectures:generic",
        "silu_small": "pacsmooth.nets.architectures:silu_small",
        "silu_medium": "pacsmooth.nets.architectures:silu_medium",
    },
)
# What a stage calls a model that is one file, and one that a library builds from its config.
MODEL_FILES = {".onnx": "model.onnx", ".pt2": "model.pt2"}
HUB_LIBRARIES = ("timm", "transformers")


def model_form(name: str) -> Literal["built-in", "factory", "file", "hub"]:
    """Of a model as a user names it."""
    path = Path(name).expanduser()
    if name in MODELS:
        return "built-in"
    if path.is_file() or (":" not in name and path.suffix.lower() in (*MODEL_FILES, ".pt", ".pth")):
        return "file"
    return "hub" if ":" not in name and ("/" in name or path.is_dir()) else "factory"


def runs_users_code(model: str) -> bool:
    """Of a model as a stage names it."""
    return model not in (*MODELS, *MODEL_FILES.values(), *HUB_LIBRARIES)


LOSSES = Choices(
    "loss",
    "module:function",
    {"cross_entropy": "pacsmooth.training.losses:cross_entropy"},
    ("log_probs", "labels", "train", "p_min"),
)
OBJECTIVES = Choices(
    "objective",
    "module:function",
    {
        "quadratic": "pacsmooth.training.objectives:quadratic",
        "kl": "pacsmooth.training.objectives:inverse_kl",
    },
    ("loss", "kl", "n", "delta"),
)
CERTIFIERS = Choices(
    "certifier",
    "module:Class",
    {
        "algorithm1": "pacsmooth.certifying.algorithm1:Algorithm1",
        "sequential": "pacsmooth.certifying.sequential:Sequential",
        "majority": "pacsmooth.certifying.majority:Majority",
    },
)
