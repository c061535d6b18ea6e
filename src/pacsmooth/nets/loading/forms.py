"""The forms in which a model can come. A new one is a file beside this, and an entry here."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pacsmooth.fingerprints.user_code import UserCode
from pacsmooth.nets.architectures import Shape, architecture
from pacsmooth.nets.loading.form import Blueprint, FileForm, Located, ModelForm, existing, is_file_name
from pacsmooth.nets.loading.hub_config import find_hub_model
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.choices import MODELS

# A network that comes with pacsmooth.

if TYPE_CHECKING:
    from torch import nn


class BuiltIn(ModelForm):
    names = tuple(MODELS)

    def takes(self, given: str) -> bool:
        return given in MODELS

    def make(self, blueprint: Blueprint) -> "nn.Module":
        from pacsmooth.nets.convnet import ConvNet

        layers = architecture(blueprint.name, blueprint.shape)
        return ConvNet(layers, blueprint.shape, blueprint.classes, blueprint.dropout)

    def flops(self, name: str, shape: Shape) -> int:
        return architecture(name, shape).flops(shape)


# A user's `module:factory`, which is called with the arguments that it names.

if TYPE_CHECKING:
    from torch import nn


class Factory(ModelForm):
    runs_users_code = True

    def takes(self, given: str) -> bool:
        return True

    def check(self, given: str) -> None:
        if ":" not in given:
            MODELS.check(given)

    def locate(self, given: str) -> Located:
        MODELS.check(given)
        return Located(given)

    def make(self, blueprint: Blueprint) -> "nn.Module":
        from torch import nn

        from pacsmooth.nets.modules import check_has_no_posterior

        name, shape = blueprint.name, blueprint.shape
        offered: Json = {"num_classes": blueprint.classes, "in_channels": shape[0], "image_size": shape[1:]}
        with UserCode(name, blueprint.code).loaded() as factory:
            if isinstance(factory, nn.Module):
                raise InputError(f"{name} is a network. Name a function or class that makes one.")
            network = _call(name, factory, offered | {"dropout": blueprint.dropout})
        if not isinstance(network, nn.Module):
            raise InputError(f"{name} returned {type(network).__name__}. It must return a torch.nn.Module.")
        check_has_no_posterior(network)
        if blueprint.weights and name.startswith("torchvision.") and hasattr(network, "transform_input"):
            raise InputError(
                f"{name} rescales its input only if it starts from torchvision's pretrained weights, and "
                f"{blueprint.weights.name} cannot tell whether yours did. Name a function of your own that "
                "calls it with transform_input=True if so, or else False, and with aux_logits as in training."
            )
        return network.cpu()


def _call(name: str, factory: Callable[..., object], offered: Json) -> object:
    signature = inspect.signature(factory)
    wanted = set(signature.parameters)
    if str(factory.__module__).startswith("torchvision."):  # Its factories take this through **kwargs.
        wanted.add("num_classes")
    arguments = {key: value for key, value in offered.items() if key in wanted}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"{name} cannot be called: {error}. It may take {', '.join(offered)}.") from None
    try:
        return factory(**arguments)
    except (AssertionError, RuntimeError) as error:
        if not re.search("not compiled with CUDA|No CUDA GPUs|NVIDIA driver", str(error)):
            raise
        raise InputError(
            f"{name} moves its network to a GPU, and none is usable here. Remove its .cuda() or .to(): "
            "pacsmooth chooses the device."
        ) from None


# A model of timm or transformers, from the Hugging Face hub or from a folder.

if TYPE_CHECKING:
    from torch import nn


class Hub(ModelForm):
    names = ("timm", "transformers")
    brings_weights = True

    def takes(self, given: str) -> bool:
        return ":" not in given and ("/" in given or Path(given).expanduser().is_dir())

    def locate(self, given: str) -> Located:
        return find_hub_model(given)

    def make(self, blueprint: Blueprint) -> "nn.Module":
        from pacsmooth.nets.loading.hub_networks import hub_network

        return hub_network(blueprint.name, blueprint.config or {}, blueprint.classes, blueprint.weights)


# A model that is an ONNX file. Of one that `pacsmooth export` wrote, it is the network inside.

if TYPE_CHECKING:
    from torch import nn


class OnnxFile(FileForm):
    names = ("model.onnx",)
    runs_on_gpu = False

    def takes(self, given: str) -> bool:
        return is_file_name(given, ".onnx")

    def locate(self, given: str) -> Located:
        file = existing(given)
        classes, saturates = _facts_of(file, super().content(file))
        # This enters the prior's hash, so a prior that was stored without it runs as its trials ran.
        config = {"exact_sums": True} if saturates else None
        return replace(super().locate(given), classes=classes, config=config)

    def make(self, blueprint: Blueprint) -> "nn.Module":
        from pacsmooth.nets.onnx.declarations import with_mapped_scores
        from pacsmooth.nets.onnx.files import read_onnx
        from pacsmooth.nets.onnx.network import OnnxNetwork
        from pacsmooth.nets.onnx.voting_graph import is_wrapped, unwrap

        assert blueprint.weights
        model = read_onnx(blueprint.weights, alone=blueprint.is_stored)
        if is_wrapped(model):
            model, _ = unwrap(model, blueprint.weights)
        exact_sums = "exact_sums" in (blueprint.config or {})
        network = OnnxNetwork(with_mapped_scores(model), str(blueprint.weights), exact_sums=exact_sums)
        if blueprint.is_older:
            network.declared = replace(network.declared, channels_last=None)
        return network

    def content(self, weights: Path) -> str:
        """The hash of the file, and of any others that it keeps its weights in."""
        from pacsmooth.nets.onnx.files import digest_with_weights

        own, whole = super().content(weights), digest_with_weights(weights)
        return hash_json([own, whole]) if whole else own

    def copy(self, file: Path, copy: Path) -> None:
        from pacsmooth.nets.onnx.files import copy_whole

        copy_whole(file, copy)

    def notes(self, weights: Path, classes: Sequence[str], is_normalised: bool) -> list[str]:
        from pacsmooth.nets.onnx.declarations import class_notes, pixel_notes
        from pacsmooth.nets.onnx.files import SATURATION_NOTE, may_saturate, read_onnx
        from pacsmooth.nets.onnx.voting_graph import Voting, is_wrapped

        model = read_onnx(weights)
        notes = class_notes(model, classes) + ([SATURATION_NOTE] if may_saturate(model) else [])
        if not is_wrapped(model):
            return [*pixel_notes(model, is_normalised), *notes]
        own = Voting.of(model)
        return [
            f"This covers the network inside {weights.name}. It covers the file as it runs only if it was "
            f"made with --sigma {own.sigma:g} --votes {own.votes}, and no --mean or --std.",
            *notes,
        ]


@cache
def _facts_of(file: Path, content: str) -> tuple[tuple[str, ...] | None, bool]:
    """Return the classes that the file's output names, and whether its int8 sums can saturate.

    Planning asks often, so the answer is kept by `content`.
    """
    from pacsmooth.nets.onnx.declarations import mapped_classes
    from pacsmooth.nets.onnx.files import may_saturate, read_onnx

    model = read_onnx(file)
    return mapped_classes(model), may_saturate(model)


# A model that is a program from `torch.export`.

if TYPE_CHECKING:
    from torch import nn

_CONVERTERS = dict.fromkeys((".h5", ".keras", ".pb", ".tflite"), "tf2onnx") | {".joblib": "skl2onnx"}


class Pt2File(FileForm):
    names = ("model.pt2",)

    def takes(self, given: str) -> bool:
        """Whether it is named so, or is any other file, of which the reader can then say what it holds."""
        return is_file_name(given, ".pt2", ".pt", ".pth") or Path(given).expanduser().is_file()

    def check(self, given: str) -> None:
        path = Path(given)
        suffix = path.suffix.lower()
        if suffix == ".py":
            raise InputError(f"{given} is code. Name the function that makes the network: {path.stem}:build.")
        if suffix in _CONVERTERS:
            raise InputError(
                f"{given} is a file of another framework. Convert it with {_CONVERTERS[suffix]}, and give "
                "the .onnx file."
            )
        if suffix in (".safetensors", ".bin") and path.with_name("config.json").is_file():
            raise InputError(f"{given} holds only a hub model's weights. Give its folder, {path.parent}/.")

    def make(self, blueprint: Blueprint) -> "nn.Module":
        import torch

        from pacsmooth.nets.loading.pt2_reader import read_exported

        assert blueprint.weights
        network = read_exported(blueprint.weights)
        if blueprint.is_older:
            network.declared = replace(network.declared, dtypes=(torch.float32,))
        return network


# The first that takes a name has it, and the last takes any.
FORMS = (BuiltIn(), OnnxFile(), Pt2File(), Hub(), Factory())
OWN_NAMES = [name for form in FORMS for name in form.names]


def form_of(given: str) -> ModelForm:
    """The form of a model as a user names it."""
    return next(form for form in FORMS if form.takes(given))


def form_named(name: str) -> ModelForm:
    """The form of a model as a stage names it."""
    return next((form for form in FORMS if name in form.names), FORMS[-1])
