"""The forms in which a model can come. A new form is a subclass of `ModelForm`, and an entry in `FORMS`."""

import copy
import hashlib
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from pacsmooth.fingerprints.user_code import UserCode
from pacsmooth.nets.architectures import Shape, architecture
from pacsmooth.nets.loading.hub_config import find_hub_model
from pacsmooth.nets.loading.model_form import Blueprint, FileForm, LocatedModel, ModelForm, existing_file
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, write_bytes
from pacsmooth.settings.choices import MODELS

if TYPE_CHECKING:
    from torch import nn

# The tool that turns each other framework's files into ONNX.
_CONVERTERS = dict.fromkeys((".h5", ".keras", ".pb", ".tflite"), "tf2onnx") | {".joblib": "skl2onnx"}


class BuiltIn(ModelForm):
    """A convolutional network that comes with pacsmooth, given by its name in `MODELS`."""

    names = tuple(MODELS)

    def recognises(self, given: str) -> bool:
        """Return whether the model's name, as the user gave it, is that of a built-in architecture."""
        return given in MODELS

    def make(self, blueprint: Blueprint) -> "nn.Module":
        """Return the named architecture as an untrained ConvNet."""
        from pacsmooth.nets.convnet import ConvNet

        layers = architecture(blueprint.name, blueprint.shape)
        return ConvNet(layers, blueprint.shape, blueprint.classes, blueprint.dropout)

    def flops(self, name: str, shape: Shape) -> int:
        """Return the operations in the named architecture's forward pass on one image of this shape."""
        return architecture(name, shape).flops(shape)


class Factory(ModelForm):
    """A user's function or class that makes a network, given as `module:factory`."""

    runs_users_code = True

    def recognises(self, given: str) -> bool:
        """Return True: any name that no other kind of model claims is taken for a `module:function`."""
        return True

    def check_name(self, given: str) -> None:
        """Raise InputError, as for an unknown built-in model, if the name has no colon."""
        if ":" not in given:
            MODELS.check(given)

    def locate(self, given: str) -> LocatedModel:
        """Check the user's `module:factory` reference, and return a record that holds only that name."""
        MODELS.check(given)
        return LocatedModel(given)

    def make(self, blueprint: Blueprint) -> "nn.Module":
        """Import and call the user's factory, and return its network on the CPU. No checkpoint is read."""
        from torch import nn

        from pacsmooth.nets.modules import check_has_no_posterior

        name, shape = blueprint.name, blueprint.shape
        values = blueprint.classes, shape[0], shape[1:], blueprint.dropout
        offered = dict(zip(MODELS.offered, values, strict=True))
        with UserCode(name, blueprint.code).loaded() as factory:
            if isinstance(factory, nn.Module):
                raise InputError(f"{name} is a network. Name a function or class that makes one.")
            network = _call_factory(name, factory, offered, blueprint.settings)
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

    def takes_any_size(self, given: str) -> bool:
        """Return whether the factory is one of torchvision's. A user's own may have a size built in."""
        return given.startswith("torchvision.")


class Hub(ModelForm):
    """A trained model of timm or transformers, from the Hugging Face hub or from a folder."""

    names: ClassVar[tuple[str, ...]] = ("timm", "transformers")
    brings_weights = True

    def recognises(self, given: str) -> bool:
        """Return whether the name has no colon, and is a folder or has a slash, as in `owner/model`."""
        return ":" not in given and ("/" in given or Path(given).expanduser().is_dir())

    def locate(self, given: str) -> LocatedModel:
        """Find a timm or transformers model by its folder or hub name, downloading it if need be.

        The result holds its weights' path, its config, and the normalisation, size and classes that it
        declares.
        """
        return find_hub_model(given)

    def make(self, blueprint: Blueprint) -> "nn.Module":
        """Return the library's network, with the blueprint's weights if it names any."""
        from pacsmooth.nets.loading.hub_networks import make_hub_network

        return make_hub_network(blueprint)

    def takes_any_size(self, given: str) -> bool:
        """Return True: these networks pool their last maps, or can resize their position embeddings."""
        return True


class Torchvision(Hub):
    """One of torchvision's classifiers with its default weights, given as `torchvision/NAME`."""

    names = ("torchvision",)

    def recognises(self, given: str) -> bool:
        """Return whether the name starts with `torchvision/`, and is no file or folder."""
        return given.startswith("torchvision/") and not Path(given).exists()

    def locate(self, given: str) -> LocatedModel:
        """Return the weights' path, downloading them if need be, and the input that they were trained on."""
        from pacsmooth.nets.loading.hub_networks import find_torchvision_model

        return find_torchvision_model(given.partition("/")[2])


class OnnxFile(FileForm):
    """A model that is an ONNX file. Of a file that `pacsmooth export` wrote, it is the network inside."""

    names = ("model.onnx",)
    runs_on_gpu = False

    def recognises(self, given: str) -> bool:
        """Return whether the name is that of a file ending in .onnx, which need not exist."""
        return _names_file(given, ".onnx")

    def locate(self, given: str) -> LocatedModel:
        """Return a record of the ONNX file at the path `given`, with any class names that its ZipMap has.

        If the file's int8 sums can saturate on some CPUs, the record's `config` asks for exact sums.
        """
        file = existing_file(given)
        classes, saturates = _classes_and_saturation(file, super().content_hash(file))
        # The config enters the prior's hash, so a stored prior always sums as it did in its trials.
        config = {"exact_sums": True} if saturates else None
        return replace(super().locate(given), classes=classes, config=config)

    def make(self, blueprint: Blueprint) -> "nn.Module":
        """Return the network in the blueprint's file as a module that ONNX Runtime runs."""
        from pacsmooth.nets.onnx.declarations import with_zipmap_scores
        from pacsmooth.nets.onnx.files import read_network
        from pacsmooth.nets.onnx.network import OnnxNetwork

        assert blueprint.weights
        model = read_network(blueprint.weights, alone=blueprint.is_stored)
        exact_sums = "exact_sums" in (blueprint.config or {})
        network = OnnxNetwork(with_zipmap_scores(model), str(blueprint.weights), exact_sums=exact_sums)
        if blueprint.assumes_usual_input:
            network.declared = replace(network.declared, channels_last=None)
        return network

    def content_hash(self, weights: Path) -> str:
        """Return a hash of the ONNX file, and of any other files that hold its weights."""
        from pacsmooth.nets.onnx.files import joined_with_external_weights

        file_hash, joined = super().content_hash(weights), joined_with_external_weights(weights)
        return hash_json([file_hash, hashlib.sha256(joined).hexdigest()]) if joined else file_hash

    def copy(self, file: Path, target: Path) -> None:
        """Copy the ONNX file to `target`: byte for byte, or with any external weights embedded."""
        from pacsmooth.nets.onnx.files import joined_with_external_weights

        write_bytes(target, joined_with_external_weights(file) or file.read_bytes())

    def notes(self, weights: Path, classes: Sequence[str], is_normalised: bool) -> list[str]:
        """Return warnings on the pixels and classes that the ONNX file declares, and on int8 overflow.

        `weights` is that file, `classes` are the data's class names, and `is_normalised` says whether the
        user gave a mean or a std. For a file of `pacsmooth export`, a note on its own σ and number of noisy
        copies replaces those on pixels.
        """
        from pacsmooth.nets.onnx.declarations import class_notes, pixel_notes
        from pacsmooth.nets.onnx.files import SATURATION_NOTE, may_saturate, read_onnx
        from pacsmooth.nets.onnx.voting_graph import VotingSpec, has_voting

        model = read_onnx(weights)
        notes = class_notes(model, classes) + ([SATURATION_NOTE] if may_saturate(model) else [])
        if not has_voting(model):
            return [*pixel_notes(model, is_normalised), *notes]
        voting = VotingSpec.from_metadata(model)
        return [
            f"This covers the network inside {weights.name}. It covers the file as it runs only if it was "
            f"made with --sigma {voting.sigma:g} --votes {voting.votes}, and no --mean or --std.",
            *notes,
        ]


class Pt2File(FileForm):
    """A model that is a program from `torch.export`, in a .pt2 file."""

    names = ("model.pt2",)

    def recognises(self, given: str) -> bool:
        """Return whether the name ends in .pt2, .pt or .pth, or is that of any existing file.

        The reader can then tell the user what such a file holds.
        """
        return _names_file(given, ".pt2", ".pt", ".pth") or Path(given).expanduser().is_file()

    def check_name(self, given: str) -> None:
        """Raise InputError if the name is that of Python code, another framework's file or hub weights."""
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
        """Return the program in the blueprint's file as a module, without running any code from the file."""
        import torch

        from pacsmooth.nets.loading.pt2_reader import read_pt2

        assert blueprint.weights
        network = read_pt2(blueprint.weights)
        if blueprint.assumes_usual_input:
            network.declared = replace(network.declared, dtypes=(torch.float32,))
        return network


# A given name belongs to the first form that recognises it, and the last form recognises any name.
FORMS = (BuiltIn(), OnnxFile(), Pt2File(), Torchvision(), Hub(), Factory())
STORED_MODEL_NAMES = [name for form in FORMS for name in form.names]


def form_of_given_name(given: str) -> ModelForm:
    """Return the loader for the kind of model that the user named, such as by a path or `module:factory`."""
    return next(form for form in FORMS if form.recognises(given))


def form_of_stored_name(name: str) -> ModelForm:
    """Return the loader for a model by the name in its saved settings, such as "model.onnx" or "timm".

    Any unknown name is taken for a `module:factory`.
    """
    return next((form for form in FORMS if name in form.names), FORMS[-1])


def _names_file(given: str, *suffixes: str) -> bool:
    """Return whether the name has one of these endings and is no `module:factory`. The file may be absent."""
    path = Path(given).expanduser()
    return path.suffix.lower() in suffixes and (path.is_file() or ":" not in given)


def _call_factory(name: str, factory: Callable[..., object], offered: Json, settings: Json) -> object:
    """Call a user's factory with its `settings` and the `offered` arguments that it names, for a network.

    Raise InputError if the factory needs other arguments, or a GPU that is not there.
    """
    signature = inspect.signature(factory)
    wanted = set(signature.parameters)
    if str(factory.__module__).startswith("torchvision."):  # Its factories take this through **kwargs.
        wanted.add("num_classes")
    arguments = {key: value for key, value in offered.items() if key in wanted} | copy.deepcopy(settings)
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


@cache
def _classes_and_saturation(file: Path, file_hash: str) -> tuple[tuple[str, ...] | None, bool]:
    """Return (the classes that an ONNX file's ZipMap names or None, whether its int8 sums can saturate).

    Planning asks often, so the answer is cached. `file_hash` serves only as the cache's key.
    """
    from pacsmooth.nets.onnx.declarations import zipmap_classes
    from pacsmooth.nets.onnx.files import may_saturate, read_onnx

    model = read_onnx(file)
    return zipmap_classes(model), may_saturate(model)
