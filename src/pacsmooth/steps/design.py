"""Designing trials: their settings, their number and their certifier.

The Python call, the commands and the workflow all design their trials here. Nothing here reads the store.
"""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from pacsmooth.certifying.majority import MajoritySettings
from pacsmooth.certifying.protocol import Certifier, Task
from pacsmooth.certifying.sequential import DEFAULT_TRIALS, capped_trials, trials_for_classes
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.choices import CERTIFIERS, WORKING_FOLDER
from pacsmooth.settings.fields import Section
from pacsmooth.settings.stages import TrialSettings
from pacsmooth.settings.stored import explicit_copy, implied_values, stored_form
from pacsmooth.settings.validation import validate
from pacsmooth.stats.conversions import l2_radii

_DESIGN_FORMAT = 1

T = TypeVar("T", bound=TrialSettings)

_user_certifiers: dict[tuple[str, str], type[Certifier[Any]]] = {}


def certifier_class(method: str, folder: Path = WORKING_FOLDER) -> type[Certifier[Any]]:
    """Return the class of the certifier that `method` names: a built-in one, or a user's `module:name`.

    A user's own is imported from `folder`, once for each version of its files.
    """
    if method in CERTIFIERS:
        return _built_in_certifier(method)
    if ":" not in method:
        CERTIFIERS.check(method)
    code = CERTIFIERS.code(method, folder)
    key = (method, code.byte_hash)
    if key not in _user_certifiers:
        _user_certifiers[key] = _checked_certifier(method, code.load())
    return _user_certifiers[key]


def number_of_trials(asked: int | None, n: int, is_holdout: bool) -> int:
    """Return the number of trials on `n` examples: as asked, or else the default.

    Each example of a hold-out certificate serves one trial, so asking for more raises InputError.
    """
    if asked and is_holdout and asked > n:
        raise InputError(
            f"There are {n:,} examples, and each serves one trial. Ask for at most {n:,} trials."
        )
    return asked or capped_trials(DEFAULT_TRIALS, n, is_holdout)


def design_trials(kind: type[T], own: Section, side_trials: int | None = None, **fields: Any) -> T:
    """Return settings of the class `kind` for a set of trials, merging `fields` with the certifier's `own`.

    Give `side_trials` only for an auxiliary set, such as trials by class or on the test set. It replaces the
    number of trials in `own`, if that has one.
    """
    if side_trials and isinstance(own, MajoritySettings):  # Only the main trials bound other attempts too.
        own = explicit_copy(own, attempts=own.attempts or 1)
    if isinstance(own, MajoritySettings) and (own.attempts or own.alpha or own.max_votes):
        own = explicit_copy(own, thinned=False)  # It has no effect then, and so stays out of the hash.
    if side_trials and "trials" in dict(own):
        own = explicit_copy(own, trials=side_trials)
    return kind(**fields, **stored_form(own))


def certifier_settings(kind: type[Certifier[Any]], settings: TrialSettings, n: float) -> Any:
    """Return a certifier's own settings, validated from the extra keys in the settings of its trials.

    Trials that take each example once are capped at the number of examples, `n`.
    """
    own = validate(kind.Settings, implied_values(kind.Settings) | (settings.model_extra or {}))
    if not settings.takes_examples_once:
        return own
    return own.model_copy(update={"trials": capped_trials(dict(own)["trials"], n, True)})


def planned_certifier(
    settings: TrialSettings,
    stream: Stream,
    n: int,
    shape: Sequence[int],
    labels: np.ndarray | None = None,
    folder: Path = WORKING_FOLDER,
    shuffled: bool = False,
) -> Certifier[Any]:
    """Return the certifier, which plans and scores the trials, for these settings and `n` images of `shape`.

    `stream` seeds its random choices. Only trials by class need the `labels`. A user's certifier is imported
    from `folder`. `shuffled` says that the examples already come in random order.
    """
    kind = certifier_class(settings.method, folder)
    radii = l2_radii(settings.radii, settings.norm, math.prod(shape))
    if settings.by_class and labels is not None:
        trials = trials_for_classes(dict(settings)["trials"], labels)
        settings = settings.model_copy(update={"trials": trials})
    class_labels = labels if settings.by_class else None
    task = Task(settings.sigma, radii, n, settings.takes_examples_once, stream, class_labels, shuffled)
    return kind(certifier_settings(kind, settings, n), task)


def design_record(settings: TrialSettings, certifier: Certifier[Any]) -> Json:
    """Return the content of a shard's certifier.json: the method and its design, such as its thresholds."""
    return {"format": _DESIGN_FORMAT, "method": settings.method, **certifier.design()}


@cache
def _built_in_certifier(method: str) -> type[Certifier[Any]]:
    """Import, check and return the class of the built-in certifier with this name."""
    return _checked_certifier(method, CERTIFIERS.load(method))


def _checked_certifier(method: str, found: Any) -> type[Certifier[Any]]:
    """Return `found` if it is a usable class of certifier, and otherwise raise InputError.

    It must be a complete subclass of `Certifier`, whose settings have defaults and names of their own.
    """
    if not (isinstance(found, type) and issubclass(found, Certifier)):
        raise InputError(f"The certifier '{method}' must be a subclass of pacsmooth.Certifier.")
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"The certifier '{method}' lacks {', '.join(missing)}. Add them to the class.")
    if shared := sorted(found.Settings.model_fields.keys() & TrialSettings.model_fields.keys()):
        raise InputError(f"The certifier '{method}' cannot have a setting '{shared[0]}'. Rename it.")
    try:
        found.Settings()
    except ValidationError:
        raise InputError(f"Each setting of the certifier '{method}' needs a valid default.") from None
    return found
