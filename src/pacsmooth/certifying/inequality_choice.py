"""From an inequality's name to the inequality, and the note that a certificate carries about it."""

from pathlib import Path

from pacsmooth.settings.choices import HERE, INEQUALITIES
from pacsmooth.stats.inequalities import KL, Inequality, built_in


def inequality_named(name: str, catoni_c: float | None = None, folder: Path = HERE) -> Inequality:
    """A built-in one, or a user's `module:function`, which is imported from `folder`."""
    if name in INEQUALITIES:
        return built_in(name, catoni_c)
    return Inequality(name, INEQUALITIES.load(name, folder))


def inequality_note(inequality: Inequality) -> str | None:
    """What stands in for the usual PAC-Bayes-kl inequality, if anything does."""
    constants = inequality.constants
    if len(constants) > 1:
        return (
            f"This uses Catoni's inequality, with the best of {len(constants)} constants from "
            f"{min(constants):.2g} to {max(constants):.2g}. That choice is paid for."
        )
    if constants:
        return f"This uses Catoni's inequality, with the constant {constants[0]:g}."
    if inequality is KL:
        return None
    return f"The inequality {inequality.name} is not pacsmooth's. The bound is only as sound as its proof."
