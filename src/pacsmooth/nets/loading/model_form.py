"""The interface of a form of model, such as an ONNX file: how a model is found, and its network made.

A model has two names. The given name is what the user wrote, such as a path. The stored name is what a
stage's settings hold, such as "model.onnx". Planning imports the forms, so each imports torch only to make
a network.
"""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from pacsmooth.fingerprints.digests import FileHashCache
from pacsmooth.nets.architectures import Shape
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json

if TYPE_CHECKING:
    from torch import nn

_file_hashes = FileHashCache()


@dataclass(frozen=True)
class LocatedModel:
    """What planning learns of a model without making it: its stored name, its weights and its input."""

    name: str
    weights: Path | None = None
    # What the form needs to make the network. This enters the prior's hash.
    config: Json | None = None
    # What the model declares of its input and its output. The user's settings take precedence.
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channels: int | None = None
    size: tuple[int, int] | None = None
    classes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Blueprint:
    """All that a form makes a network from. `name` is the stored name, and `shape` is that of one image."""

    name: str
    shape: Shape
    classes: int
    dropout: float = 0
    config: Json | None = None
    # Where a user's module is looked for first.
    code: Path = field(default_factory=Path)
    # The file of trained weights, and whether that is the store's copy, which may refer to no other file.
    weights: Path | None = None
    is_stored: bool = False
    # Whether to ignore the order of channels that an ONNX file declares, and to give a .pt2 file float32
    # pixels whatever type it declares.
    assumes_usual_input: bool = False
    # The config's `model_settings`, which a user's factory gets as keyword arguments.
    settings: Json = field(default_factory=dict)
    # Whether `input_size` chose the shape, to which a network with position embeddings must then be fitted.
    is_resized: bool = False
    drops_stage: bool = False


class ModelForm(ABC):
    """One form in which a user can give a model, such as a built-in name, a factory or an ONNX file."""

    # The stored names of this form's models. A factory has none: it is stored under its given name.
    names: ClassVar[tuple[str, ...]] = ()
    # Whether such a model comes trained, and so takes no checkpoint.
    brings_weights: ClassVar[bool] = False
    runs_users_code: ClassVar[bool] = False
    runs_on_gpu: ClassVar[bool] = True

    @abstractmethod
    def recognises(self, given: str) -> bool:
        """Return whether the name or path that the user gave is that of a model which this class loads.

        The classes in `FORMS` are asked in order, so the answer may assume that the earlier ones said no.
        """

    @abstractmethod
    def make(self, blueprint: Blueprint) -> "nn.Module":
        """Return the network that the blueprint describes, without any resizing or normalising around it."""

    def build(self, blueprint: Blueprint) -> "nn.Module":
        """Return the network that `make` gives, less its last stage if the blueprint drops that."""
        from pacsmooth.nets.fine_tuning import drop_last_stage

        network = self.make(blueprint)
        if blueprint.drops_stage:
            drop_last_stage(network, blueprint.shape)
        return network

    def check_name(self, given: str) -> None:  # noqa: B027
        """Raise InputError if the model name or path that the user gave cannot be right. Load nothing."""

    def locate(self, given: str) -> LocatedModel:
        """Return what is known of the model that the user named, such as its file, without making it.

        By default the result holds only the name.
        """
        return LocatedModel(given)

    def takes_any_size(self, given: str) -> bool:
        """Return whether the trained weights of the model that the user named suit images of any size."""
        return False

    def content_hash(self, weights: Path) -> str:
        """Return the hash of a file of trained weights."""
        return _file_hashes(weights)

    def notes(self, weights: Path, classes: Sequence[str], is_normalised: bool) -> list[str]:
        """Return warnings about the model's file `weights`, to print beside its bound: by default, none.

        `classes` are the data's class names, and `is_normalised` says whether the user gave a mean or a std.
        """
        return []

    def flops(self, name: str, shape: Shape) -> int | None:
        """Return the floating-point operations of the model `name` on one image of this (C, H, W).

        The result is None if they cannot be known without making the network.
        """
        return None


class FileForm(ModelForm):
    """A form whose model is one file. Such a model cannot be trained, and the store keeps the file itself."""

    brings_weights = True

    def locate(self, given: str) -> LocatedModel:
        """Return a record of the file at the path `given`, or raise InputError if there is no such file.

        The record names the model by its format alone, as in "model.onnx".
        """
        return LocatedModel(self.names[0], existing_file(given))

    def copy(self, file: Path, target: Path) -> None:
        """Copy the model's file to the path `target`."""
        shutil.copyfile(file, target)


def existing_file(given: str) -> Path:
    """Return the path of a model's or a checkpoint's file with ~ expanded, or raise InputError if absent."""
    path = Path(given).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {given}. Check the model's or the checkpoint's path.")
    return path
