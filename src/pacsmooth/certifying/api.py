"""`pacsmooth.certify`: a certificate for a posterior or a fixed network, from arrays in memory."""

import copy
import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from pacsmooth.certifying.budget import spend
from pacsmooth.certifying.certificate import Certificate, certificate_from_losses
from pacsmooth.certifying.engine_choice import fastest_voter
from pacsmooth.certifying.lookup import sequential_method
from pacsmooth.certifying.majority import Majority, MajoritySettings
from pacsmooth.certifying.notes import UNSEEN, copies_note, unreachable_note, unread_note
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.scheduled import Scheduled
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting import Voter
from pacsmooth.data.dataset import count_repeated_images
from pacsmooth.data.images import as_images
from pacsmooth.nets.devices import device_name
from pacsmooth.nets.modules import device_for, frozen_copy, hash_state
from pacsmooth.nets.posterior import Posterior
from pacsmooth.nets.probes import check_network, check_posterior, collapse_warning
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.provenance import commits, versions
from pacsmooth.runtime.streams import Stream
from pacsmooth.runtime.syntax import fingerprint
from pacsmooth.runtime.user_code import library_file
from pacsmooth.settings.fields import (
    Chance,
    Count,
    Natural,
    NonNegative,
    OddVotes,
    Positive,
    Precision,
    Votes,
)
from pacsmooth.settings.sections import Budget
from pacsmooth.settings.validation import validate
from pacsmooth.store.checkpoint import Checkpoint

DEFAULT_TRIALS, MOST_SPARED = 1000, 100


class Arguments(Budget):
    sigma: Positive
    radii: tuple[NonNegative, ...] = Field(min_length=1)
    trials: Count | None
    seed: Natural
    confidence: float = Field(gt=0.5, lt=1)
    simultaneous: bool = False
    alpha: Chance | None = None
    max_votes: Votes | None = None
    precision: Precision = "float32"
    votes: OddVotes | None = None


def checked_arguments(given: Json) -> Arguments:
    arguments = validate(Arguments, given)
    if sum(each is not None for each in (arguments.trials, arguments.minutes, arguments.passes)) > 1:
        raise InputError("Give only one of trials, minutes and passes.")
    return arguments


def certify(
    model: nn.Module,
    images: Tensor | np.ndarray,
    labels: Tensor | np.ndarray | Sequence[int],
    *,
    sigma: float,
    radii: Sequence[float],
    trials: int | None = None,
    seed: int = 0,
    confidence: float = 0.97,
    simultaneous: bool = False,
    alpha: float | None = None,
    max_votes: int | None = None,
    precision: Precision = "float32",
    votes: int | None = None,
    minutes: float | None = None,
    passes: int | None = None,
) -> Certificate:
    """Bound the L2 adversarial risk of `model`, smoothed with Gaussian noise of standard deviation `sigma`.

    A `Posterior` gets a PAC-Bayes certificate: it may be trained on these examples, but its prior must not
    have seen them. Any other module gets a hold-out certificate, and must not have seen them at all.
    `images` has shape (n, C, H, W), and is uint8 or float in [0, 1]. `model` is left as it is.
    `trials` defaults to 1,000, or to every example of a smaller hold-out set. Bad input raises ValueError.
    With `votes`, the bound covers the classifier that takes just that odd number of noisy votes.
    `minutes` or `passes` choose the trials from a pilot. A hold-out one spares up to 100 examples for that.
    """
    given = {"sigma": sigma, "radii": np.asarray(on_host(radii)).tolist(), "trials": trials, "seed": seed}
    given |= {"confidence": confidence, "simultaneous": simultaneous, "precision": precision}
    given |= {"minutes": minutes, "passes": passes}
    arguments = checked_arguments(given | {"alpha": alpha, "max_votes": max_votes, "votes": votes})
    pixels = as_images(on_host(images))
    truth = _as_labels(on_host(labels), len(pixels))
    distinct = not isinstance(model, Posterior)
    trials = arguments.trials or (min(DEFAULT_TRIALS, len(pixels)) if distinct else DEFAULT_TRIALS)
    task = Task(arguments.sigma, arguments.radii, len(pixels), distinct, Stream(("certify", arguments.seed)))
    certifier = _certifier(arguments, task, {"trials": trials})

    device = device_for(model)
    delta, classes = round(1 - arguments.confidence, 15), int(truth.max()) + 1
    if isinstance(model, Posterior):
        model = copy.deepcopy(model).to(device)
        model.network.eval()
        kl, caveat = model.exact_kl(), unread_note(check_posterior(model, pixels, classes, device))
        deltas, unseen = {"delta": delta / 3, "delta_sampling": 2 * delta / 3}, UNSEEN.format("the prior")
    else:
        model = _private_copy(model).to(device)
        check_network(model, pixels, classes, device)
        kl, caveat = None, collapse_warning(model, pixels, truth, arguments.sigma, device)
        deltas, unseen = {"delta": delta}, UNSEEN.format("the model")
    repeats = count_repeated_images(pixels, np.arange(len(pixels)))
    copies = copies_note(repeats, "images are exact copies of others")
    voter = fastest_voter(model, pixels, device, arguments.precision, certifier)
    for warning in filter(None, (caveat, copies, unreachable_note(certifier), voter.engine.note)):
        warnings.warn(warning, stacklevel=2)

    certified = truth
    if arguments.minutes or arguments.passes:
        certifier, voter, certified = _within_budget(arguments, task, voter, truth)
    numbers = np.arange(certifier.total)
    counts = run_trials(certifier, numbers, voter, certified, task.stream, Checkpoint())
    certificate = certificate_from_losses(
        sequential_method(arguments.votes),
        certifier,
        certifier.losses(numbers, counts).tolist(),
        certifier.forward_passes(counts),
        kl=kl,
        deltas=deltas,
        simultaneous=arguments.simultaneous,
        precision=arguments.precision,
    )
    hashes = {"weights": hash_state(model), "images": _hash_array(pixels), "labels": _hash_array(truth)}
    provenance = {"hashes": hashes, "devices": [device_name(device)], "versions": versions()}
    provenance |= {"engines": [voter.engine.name], "code": _fingerprint(), "commits": commits()}
    return replace(
        certificate,
        notes=[*certificate.notes, *filter(None, (caveat, copies, unseen, voter.engine.note))],
        details={
            "settings": arguments.model_dump(mode="json") | certifier.settings.model_dump(mode="json"),
            "provenance": provenance,
        },
    )


def _certifier(arguments: Arguments, task: Task, size: Json) -> Scheduled[Any]:
    design = {"alpha": arguments.alpha, "max_votes": arguments.max_votes, **size}
    if arguments.votes:
        return Majority(MajoritySettings(**design, classifier_votes=arguments.votes), task)
    return Sequential(SequentialSettings(**design), task)


def _within_budget(
    arguments: Arguments, task: Task, voter: Voter, labels: np.ndarray
) -> tuple[Scheduled[Any], Voter, np.ndarray]:
    """The certifier, with the voter and the labels for the examples that the pilot leaves to it."""
    pilot = own = voter, labels
    if task.holdout:
        if (count := min(MOST_SPARED, task.n // 10)) < 1:
            raise InputError("A budget needs ten examples or more, since its pilot takes some. Give trials.")
        parts = np.split(task.stream.child("spared").permutation(task.n), [count])
        pilot, own = ((voter.on(np.sort(part)), labels[np.sort(part)]) for part in parts)
        task = replace(task, n=task.n - count)
    chosen = spend(arguments, _certifier(arguments, task, {"trials": 1}), *pilot)
    return _certifier(arguments, task, chosen), *own


@cache
def _fingerprint() -> dict[str, str]:
    return {"certify": str(fingerprint([(__name__, "certify")], library_file))}


def _private_copy(model: nn.Module) -> nn.Module:
    if isinstance(model, nn.Module) and any(isinstance(part, Posterior) for part in model.modules()):
        raise InputError("The model wraps a Posterior. Pass the Posterior itself, built over all layers.")
    return frozen_copy(model)


def on_host(values: Any) -> Any:
    if not isinstance(values, Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def _as_labels(values: Any, count: int) -> np.ndarray:
    labels = np.asarray(values)
    if labels.shape != (count,):
        raise InputError(
            f"There are {count} images, so labels must have shape ({count},), not {labels.shape}."
        )
    if labels.dtype.kind not in "iuf" or not np.all(np.isfinite(labels) & (labels == np.round(labels))):
        raise InputError("Labels must be whole numbers: the index of each image's class among the logits.")
    if labels.min() < 0 or labels.max().item() >= 2**31:
        raise InputError(
            f"The labels go from {labels.min()} to {labels.max()}. Number them from 0, as the model does."
        )
    return labels.astype(np.int64)


def _hash_array(array: np.ndarray) -> str:
    digest = hashlib.sha256()
    for part in np.array_split(array, 1 + array.nbytes // 2**24):
        digest.update(part.tobytes())
    return digest.hexdigest()
