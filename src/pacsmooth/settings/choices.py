"""The built-in functions and classes that a setting can name. Anything else is named as `module:name`.

The choices are listed as text, so that planning imports none of them, and adding one moves no other's hash.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pacsmooth.fingerprints.user_code import UserCode
from pacsmooth.runtime.errors import InputError, did_you_mean

# A user's own code is sought in the working folder, unless another folder is given.
WORKING_FOLDER = Path()


@dataclass(frozen=True)
class Choices:
    """The choices for one setting, such as the loss: the built-in names, and the rules for a user's own."""

    # Error messages call a choice by this noun, and ask for a user's own in this form.
    noun: str
    form: str
    # This maps each built-in name to its `module:name`.
    built_in: dict[str, str]
    # A chosen function is called with these positional arguments.
    arguments: tuple[str, ...] = ()
    # The function also gets each of these keyword arguments that its signature names.
    offered: tuple[str, ...] = ()

    def __contains__(self, name: object) -> bool:
        """Return whether `name` is one of the built-in choices."""
        return name in self.built_in

    def __iter__(self) -> Iterator[str]:
        """Iterate over the names of the built-in choices."""
        return iter(self.built_in)

    def check(self, name: str, keywords: Collection[str] = ()) -> None:
        """Raise InputError unless `name` is a built-in choice or a usable `module:name`. Nothing is run.

        `keywords` are the settings that the config passes to the function, and a built-in choice takes none.
        Without this check, such a mistake would show only after long work.
        """
        if name not in self and ":" not in name:
            raise InputError(
                f"There is no {self.noun} '{name}'. {did_you_mean(name, self)} "
                f"For your own, write {self.form}."
            )
        if name not in self:
            code = self.code(name)
            code.check_name()
            if self.arguments or keywords:
                code.check_arguments(self.arguments, keywords, self.offered)
        elif keywords:
            raise InputError(
                f"The {self.noun} {name} takes no settings. Give them beside your own {self.noun}."
            )

    def code(self, name: str, folder: Path = WORKING_FOLDER) -> UserCode:
        """Return the code of a built-in choice, or of `module:name` in `folder`, without running it."""
        return UserCode(self.built_in.get(name, name), folder)

    def load(self, name: str, folder: Path = WORKING_FOLDER) -> Any:
        """Import and return the function or class of a built-in choice, or of `module:name` in `folder`."""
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
        "silu_pooled": "pacsmooth.nets.architectures:silu_pooled",
    },
    offered=("num_classes", "in_channels", "image_size", "dropout"),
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
