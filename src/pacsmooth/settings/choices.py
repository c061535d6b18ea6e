"""The built-in functions and classes that a setting can name. Anything else is named as `module:name`.

They are listed as text, so that planning imports none of them, and adding one moves no other's hash.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pacsmooth.fingerprints.user_code import UserCode
from pacsmooth.runtime.errors import InputError, suggest

HERE = Path()


@dataclass(frozen=True)
class Choices:
    noun: str
    form: str
    built_in: dict[str, str]
    # What a function is called with, in order.
    arguments: tuple[str, ...] = ()
    # What it also gets, by keyword, if it names it.
    offered: tuple[str, ...] = ()

    def __contains__(self, name: object) -> bool:
        return name in self.built_in

    def __iter__(self) -> Iterator[str]:
        return iter(self.built_in)

    def check(self, name: str, keywords: Collection[str] = ()) -> None:
        """Refuse, without running it, what would fail only after long work."""
        if name not in self and ":" not in name:
            raise InputError(
                f"There is no {self.noun} '{name}'. {suggest(name, self)} For your own, write {self.form}."
            )
        if name not in self:
            code = self.code(name)
            code.check_name()
            if self.arguments:
                code.check_arguments(self.arguments, keywords, self.offered)
        elif keywords:
            raise InputError(
                f"The {self.noun} {name} takes no settings. Give them beside your own {self.noun}."
            )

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
        "cifar10_narrow": "pacsmooth.nets.architectures:cifar10_narrow",
        "mnist_small": "pacsmooth.nets.architectures:mnist_small",
        "mnist_medium": "pacsmooth.nets.architectures:mnist_medium",
        "cifar10_small": "pacsmooth.nets.architectures:cifar10_small",
        "mnist_silu": "pacsmooth.nets.architectures:mnist_silu",
        "generic": "pacsmooth.nets.architectures:generic",
        "silu_small": "pacsmooth.nets.architectures:silu_small",
        "silu_medium": "pacsmooth.nets.architectures:silu_medium",
    },
)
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
    ("layers",),
)
INEQUALITIES = Choices(
    "inequality",
    "module:function",
    {"kl": "pacsmooth.stats.bounds:pac_bayes_bound", "catoni": "pacsmooth.stats.inequalities:catoni_bound"},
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
