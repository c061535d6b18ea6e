"""What a form of model is: how a user's name for it is found, and how its network is made.

Planning imports the forms, so each imports torch only to make a network.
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

_digests = FileHashCache()


@dataclass(frozen=True)
class Located:
    """A model as planning finds it."""

    # What a stage calls it.
    name: str
    weights: Path | None = None
    config: Json | None = None
    # What it says of its input and its output, unless the user says otherwise.
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channels: int | None = None
    size: tuple[int, int] | None = None
    classes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Blueprint:
    """All that a network is made from."""

    name: str
    shape: Shape
    classes: int
    dropout: float = 0
    config: Json | None = None
    # Where a user's module is looked for first.
    code: Path = field(default_factory=Path)
    # The file of trained weights, and whether it is the store's copy, which stands alone.
    weights: Path | None = None
    is_stored: bool = False
    # Whether a release stored it that read less of what a file declares. Its certificate covers it so.
    is_older: bool = False


class ModelForm(ABC):
    # What stages call its models. A factory has none but the user's.
    names: ClassVar[tuple[str, ...]] = ()
    # Whether it comes trained, and so takes no checkpoint.
    brings_weights: ClassVar[bool] = False
    runs_users_code: ClassVar[bool] = False
    runs_on_gpu: ClassVar[bool] = True

    @abstractmethod
    def takes(self, given: str) -> bool:
        """Whether a user's name for a model is of this form, given that it is of no earlier one."""

    @abstractmethod
    def make(self, blueprint: Blueprint) -> "nn.Module":
        """Return the bare network that the blueprint describes, for `prepare_network` to compose."""

    def check(self, given: str) -> None:  # noqa: B027
        """Refuse a name that cannot be right, without looking for the model."""

    def locate(self, given: str) -> Located:
        return Located(given)

    def content(self, weights: Path) -> str:
        """The hash of a file of trained weights."""
        return _digests(weights)

    def notes(self, weights: Path, classes: Sequence[str], is_normalised: bool) -> list[str]:
        """What a certificate should say of the weights that it brings, given the data and the settings."""
        return []

    def flops(self, name: str, shape: Shape) -> int | None:
        """The operations in a forward pass, if they are known without making the network."""
        return None


class FileForm(ModelForm):
    """A model that is one file. It cannot be trained, and the store keeps the file itself."""

    brings_weights = True

    def locate(self, given: str) -> Located:
        return Located(self.names[0], existing(given))

    def copy(self, file: Path, copy: Path) -> None:
        shutil.copyfile(file, copy)


def existing(given: str) -> Path:
    path = Path(given).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {given}. Check the model's or the checkpoint's path.")
    return path


def is_file_name(given: str, *suffixes: str) -> bool:
    """Whether it names a file with one of these endings, which may be missing."""
    path = Path(given).expanduser()
    return path.suffix.lower() in suffixes and (path.is_file() or ":" not in given)
