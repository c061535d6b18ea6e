"""A network that comes with pacsmooth."""

from typing import TYPE_CHECKING

from pacsmooth.nets.architectures import Shape, architecture
from pacsmooth.nets.loading.form import Blueprint, ModelForm
from pacsmooth.settings.choices import MODELS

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
