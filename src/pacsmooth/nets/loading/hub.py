"""A model of timm or transformers, from the Hugging Face hub or from a folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from pacsmooth.nets.loading.form import Blueprint, Located, ModelForm
from pacsmooth.nets.loading.hub_config import find_hub_model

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
        from pacsmooth.nets.adapters import adapt
        from pacsmooth.nets.loading.hub_networks import hub_network

        return adapt(
            hub_network(blueprint.name, blueprint.config or {}, blueprint.classes, blueprint.weights)
        )
