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
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from pacsmooth.certifying.arguments import Arguments, checked_arguments
from pacsmooth.certifying.budget import spend
from pacsmooth.certifying.certificate import Certificate, certificate_from_losses
from pacsmooth.certifying.engine_choice import fastest_voter
from pacsmooth.certifying.examples import as_examples, on_host
from pacsmooth.certifying.lookup import sequential_method
from pacsmooth.certifying.majority import Majority, MajoritySettings
from pacsmooth.certifying.notes import UNSEEN, copies_note, unreachable_note, unread_note
from pacsmooth.certifying.per_class import class_bounds, class_notes, trials_for_classes
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.scheduled import Scheduled
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting import Voter
from pacsmooth.data.dataset import count_repeated_images
from pacsmooth.nets.adapters import check_channels, normalised
from pacsmooth.nets.devices import device_name
from pacsmooth.nets.factory import for_any_batch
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
    Norm,
    Precision,
)
from pacsmooth.stats.norms import l2_radii
from pacsmooth.store.checkpoint import Checkpoint

DEFAULT_TRIALS, MOST_SPARED = 1000, 100


def certify(
    model: nn.Module,
    images: Tensor | np.ndarray | Dataset[Any] | DataLoader[Any],
    labels: Tensor | np.ndarray | Sequence[int] | None = None,
    *,
    sigma: float,
    radii: Sequence[float | str],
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
    norm: Norm | None = None,
    mean: Sequence[float] | float | str | None = None,
    std: Sequence[float] | float | str | None = None,
    per_class: bool = False,
) -> Certificate:
    """Bound the L2 adversarial risk of `model`, smoothed with Gaussian noise of standard deviation `sigma`.

    A `Posterior` gets a PAC-Bayes certificate: it may be trained on these examples, but its prior must not
    have seen them. Any other module gets a hold-out certificate, and must not have seen them at all. The work
    is done on a copy in eval mode, so the model and torch's random state stay as they are.

    - `model`: a float32 module from pixels in [0, 1] to logits, or a `Posterior`.
    - `images`: an array of shape (n, C, H, W), uint8 or float in [0, 1]. Or a `Dataset` or `DataLoader` of
      such images and their labels, with no random augmentation.
    - `labels`: for each image, the index of its class among the logits, or a one-hot row.
    - `radii`, `norm`: radii in "l2" or "linf". A fraction such as "8/255" needs `norm`.
    - `trials`: more give a tighter bound. The default is 1,000, or every example of a smaller hold-out set.
    - `minutes`, `passes`: a budget in place of `trials`. Its pilot spares up to 100 hold-out examples.
    - `seed`: seeds the examples, the draws of the weights and the noise.
    - `confidence`, `simultaneous`: the chance that the bound is true, at each radius alone or at all at once.
    - `alpha`, `max_votes`: a trial's chance of a false pass, and its most votes. Unset: chosen by radius.
    - `precision`: "float32" or "bfloat16". The certificate covers the network in that precision.
    - `votes`: cover the classifier that takes just this odd number of votes, rather than endlessly many.
    - `mean`, `std`: the normalisation that the model expects, which then runs inside it. A number, one for
      each channel, or "imagenet".
    - `per_class`: add trials so that each class gets enough for a bound of its own.
    """
    given: Json = {"sigma": sigma, "radii": radii, "trials": trials, "seed": seed, "confidence": confidence}
    given |= {"simultaneous": simultaneous, "alpha": alpha, "max_votes": max_votes, "precision": precision}
    given |= {"votes": votes, "minutes": minutes, "passes": passes, "mean": mean, "std": std}
    given |= {"per_class": per_class} | ({"norm": norm} if norm else {})
    arguments = checked_arguments({key: _plain(value) for key, value in given.items()})
    pixels, truth = as_examples(images, labels)
    distinct, dimension = not isinstance(model, Posterior), pixels[0].size
    trials = arguments.trials or (min(DEFAULT_TRIALS, len(pixels)) if distinct else DEFAULT_TRIALS)
    in_l2 = l2_radii(arguments.radii, arguments.norm, dimension)
    task = Task(arguments.sigma, in_l2, len(pixels), distinct, Stream(("certify", arguments.seed)))
    certifier = _certifier(arguments, task, {"trials": trials})

    device = device_for(model)
    model, kl, caveats = _checked_copy(model, pixels, truth, arguments, device)
    repeats = count_repeated_images(pixels, np.arange(len(pixels)))
    voter = fastest_voter(model, pixels, device, arguments.precision, certifier)
    caveats += filter(None, (copies_note(repeats, "images are exact copies of others"), voter.engine.note))
    for warning in filter(None, (*caveats, unreachable_note(certifier))):
        warnings.warn(warning, stacklevel=2)

    certified, delta = truth, round(1 - arguments.confidence, 15)
    if arguments.minutes or arguments.passes:
        certifier, voter, certified = _within_budget(arguments, task, voter, truth)
    deltas = {"delta": delta} if kl is None else {"delta": delta / 3, "delta_sampling": 2 * delta / 3}
    claim: Json = {"kl": kl, "deltas": deltas, "simultaneous": arguments.simultaneous}
    rows = _play(certifier, voter, certified)
    losses, spent = certifier.losses(rows[:, 0], rows[:, 2:]).tolist(), certifier.forward_passes(rows[:, 2:])
    method = sequential_method(arguments.votes)
    certificate = certificate_from_losses(
        method, certifier, losses, spent, precision=arguments.precision, **claim
    )
    settings = arguments.model_dump(mode="json") | certifier.settings.model_dump(mode="json")

    if arguments.per_class:
        certifier = _by_class(arguments, certifier, certified)
        rows = _play(certifier, voter, certified)
    names = {label: str(label) for label in np.unique(certified).tolist()}
    classes = class_bounds(certifier, rows, certified, names, **claim)
    unseen = UNSEEN.format("the model" if kl is None else "the prior")
    hashes = {"weights": hash_state(model), "images": _hash_array(pixels), "labels": _hash_array(truth)}
    provenance = {"hashes": hashes, "devices": [device_name(device)], "versions": versions()}
    provenance |= {"engines": [voter.engine.name], "code": _fingerprint(), "commits": commits()}
    details = {"dimension": dimension, "norm": arguments.norm, "per_class": classes}
    return replace(
        certificate,
        notes=[*certificate.notes, *caveats, *class_notes(classes, in_l2, certificate.bound), unseen],
        details=details | {"settings": settings, "provenance": provenance},
    )


def _plain(value: Any) -> Any:
    return np.asarray(on_host(value)).tolist() if isinstance(value, Tensor | np.ndarray | range) else value


def _checked_copy(
    model: nn.Module, pixels: np.ndarray, labels: np.ndarray, arguments: Arguments, device: torch.device
) -> tuple[nn.Module, float | None, list[str]]:
    """What will vote, its KL if it is a posterior, and any caveats."""
    classes = int(labels.max()) + 1
    check_channels(arguments.mean, arguments.std, pixels.shape[1])
    if isinstance(model, Posterior):
        posterior = copy.deepcopy(model).to(device)
        posterior.network.eval()
        if arguments.mean or arguments.std:
            posterior._normalise(arguments.mean, arguments.std)
        kl, unread = posterior.exact_kl(), unread_note(check_posterior(posterior, pixels, classes, device))
        return posterior, kl, [unread] if unread else []
    network = normalised(for_any_batch(_private_copy(model), pixels.shape[1:]), arguments.mean, arguments.std)
    notes = check_network(network.to(device), pixels, classes, device)
    collapse = collapse_warning(network, pixels, labels, arguments.sigma, device)
    return network, None, [*notes, collapse] if collapse else notes


def _play(certifier: Scheduled[Any], voter: Voter, labels: np.ndarray) -> np.ndarray:
    """Each trial's number, its example and its counts."""
    trials, stream = np.arange(certifier.total), certifier.task.stream
    counts = run_trials(certifier, trials, voter, labels, stream, Checkpoint())
    return np.column_stack([trials, certifier.examples(trials, stream), counts])


def _by_class(arguments: Arguments, overall: Scheduled[Any], labels: np.ndarray) -> Scheduled[Any]:
    task = replace(overall.task, stream=overall.task.stream.child("classes"), labels=labels)
    trials = trials_for_classes(overall.total, labels)
    return _certifier(arguments, task, {"trials": min(trials, task.n) if task.holdout else trials})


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


def _hash_array(array: np.ndarray) -> str:
    digest = hashlib.sha256()
    for part in np.array_split(array, 1 + array.nbytes // 2**24):
        digest.update(part.tobytes())
    return digest.hexdigest()
