"""A model that is a program from `torch.export`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pacsmooth.nets.loading.form import Blueprint, FileForm, is_file_name
from pacsmooth.runtime.errors import InputError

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
