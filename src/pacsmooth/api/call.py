"""`pacsmooth.certify`: a certificate for a posterior or a fixed network, from arrays in memory."""

import copy
import hashlib
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from pacsmooth.api.arguments import Arguments, checked_arguments
from pacsmooth.api.examples import as_examples, on_host
from pacsmooth.certifying.budget import fit_trials_to_budget
from pacsmooth.certifying.certificate import Certificate, with_notes
from pacsmooth.certifying.core import Evidence, Subject, certificate_of, inequality_named
from pacsmooth.certifying.counts import TrialCounts
from pacsmooth.certifying.majority import MajoritySettings, sequential_method
from pacsmooth.certifying.notes import left_out_note, unreachable_note, unread_note
from pacsmooth.certifying.records import Counting, LeftOutImage, Note, PixelSpace
from pacsmooth.certifying.sequential import (
    ScheduledCertifier,
    SequentialSettings,
    pilot_group_count,
)
from pacsmooth.certifying.trials import run_both_readings, run_trials
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.data.dataset import Examples
from pacsmooth.data.groups.copies import find_copies
from pacsmooth.data.groups.groups import Groups
from pacsmooth.data.sample import Readings, Sample, first_of_each_group, select_sample
from pacsmooth.data.split import split_for_both_readings
from pacsmooth.fingerprints.syntax import fingerprint
from pacsmooth.fingerprints.user_code import library_file
from pacsmooth.nets.devices import device_name
from pacsmooth.nets.modules import device_for, frozen_copy, hash_state
from pacsmooth.nets.posterior import Posterior
from pacsmooth.nets.preparation import DataSpec, prepare_network, steps_before_network
from pacsmooth.nets.probes import check_posterior, collapse_warning
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.provenance import commits, versions
from pacsmooth.runtime.streams import trial_stream
from pacsmooth.settings.choices import INEQUALITIES
from pacsmooth.settings.fields import Norm, Precision, Section
from pacsmooth.settings.split import Split
from pacsmooth.settings.stages import TrialSettings
from pacsmooth.settings.stored import explicit
from pacsmooth.stats.claim import Claim, divide_delta
from pacsmooth.stats.inequalities import Formula, Inequality
from pacsmooth.steps.design import design_trials, number_of_trials, planned_certifier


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
    simultaneous: bool = True,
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
    groups: Tensor | np.ndarray | Sequence[object] | Literal["none"] | None = None,
    attempts: int | None = None,
    inequality: str | Formula = "kl",
    catoni_c: float | None = None,
) -> Certificate:
    """Bound the L2 adversarial risk of `model`, smoothed with Gaussian noise of standard deviation `sigma`.

    A `Posterior` gets a PAC-Bayes certificate: it may be trained on these examples, but its prior must not
    have seen them. Any other module gets a hold-out certificate, and must not have seen them at all. The work
    is done on a copy in eval mode, so the model and torch's random state stay as they are.

    - `model`: a module from pixels in [0, 1] to a score for each class, or a `Posterior`.
    - `images`: an array of shape (n, C, H, W), uint8 or float in [0, 1]. Or a `Dataset` or `DataLoader` of
      such images and their labels, with no random augmentation.
    - `labels`: for each image, the index of its class among the logits, or a one-hot row.
    - `groups`: for each image, what relates it to others, such as its patient. A group counts once, and
      so do copies, and runs of similar images in a row. "none" says that only copies are related.
    - `radii`, `norm`: radii in "l2" or "linf". A fraction such as "8/255" needs `norm`.
    - `trials`: more give a tighter bound. The default is 1,000, or every example of a smaller hold-out set.
    - `minutes`, `passes`: a budget in place of `trials`. Its pilot spares up to 100 hold-out examples.
    - `seed`: seeds the noise, and a posterior's weights and examples. Hold-out examples stay the same.
    - `confidence`, `simultaneous`: the chance that all the bounds are true, or else each one alone.
    - `alpha`, `max_votes`: a trial's chance of a false pass, and its most votes. Unset: chosen by radius.
    - `precision`: "float32", "tf32" or "bfloat16". The certificate covers the network in the precision that
      ran, and states it: on a CPU, or a GPU without TF32, "tf32" runs as "float32".
    - `votes`: cover the classifier that takes just this odd number of votes, rather than endlessly many.
    - `attempts`: with `votes`, the attempts on one image. Unset: one, and 1,000 in `other_attempts`.
    - `mean`, `std`: the normalisation that the model expects, which then runs inside it. A number, one for
      each channel, or "imagenet".
    - `inequality`: for a posterior, "kl", "catoni", "module:function", or a function of (loss, kl, n, delta).
    - `catoni_c`: Catoni's constant, fixed without a look at these examples. Unset: the best of a grid.
    - `per_class`: add trials so that each class gets enough for a bound of its own.
    """
    given: Json = {"sigma": sigma, "radii": radii, "trials": trials, "seed": seed, "confidence": confidence}
    given |= {"simultaneous": simultaneous, "alpha": alpha, "max_votes": max_votes, "precision": precision}
    given |= {"votes": votes, "minutes": minutes, "passes": passes, "mean": mean, "std": std}
    given |= {"per_class": per_class, "attempts": attempts, "catoni_c": catoni_c} | (
        {"norm": norm} if norm else {}
    )
    arguments = checked_arguments({key: _plain(value) for key, value in given.items()})
    pixels, grouping = as_examples(images, labels, groups)
    truth, copies = grouping.labels, find_copies(pixels)
    is_holdout = not isinstance(model, Posterior)
    claim = _claim(arguments, is_holdout, inequality)
    related = grouping.with_evidence(pixels, copies).groups(pixels, copies)
    sample, reserved = _sample(related, truth, arguments, is_holdout)
    count = number_of_trials(arguments.trials, len(sample.examples), is_holdout)
    settings, shape = _trial_settings(arguments, is_holdout, count), pixels.shape[1:]

    def certifier_for(settings: TrialSettings, readings: Readings) -> ScheduledCertifier[Any]:
        stream, labels = trial_stream(arguments.seed, settings.by_class), truth[readings.by_group]
        return cast(
            ScheduledCertifier[Any],
            planned_certifier(settings, stream, len(labels), shape, labels, shuffled=True),
        )

    certifier, device = certifier_for(settings, sample.overall), device_for(model)
    model, kl, caveats = _checked_copy(model, pixels, truth, arguments, device)
    voter = fastest_voter(model, pixels, device, arguments.precision, certifier)
    caveats.append(voter.engine.note)
    for caveat in filter(None, (*caveats, unreachable_note(certifier))):
        warnings.warn(caveat if isinstance(caveat, str) else caveat.text(), stacklevel=2)
    if arguments.minutes or arguments.passes:
        pilot = reserved if is_holdout else sample.examples
        planned = certifier_for(settings.model_copy(update={"trials": 1}), sample.overall)
        chosen = fit_trials_to_budget(arguments, planned, voter.on(pilot), truth[pilot])
        certifier = certifier_for(settings.model_copy(update=chosen), sample.overall)

    main, by_class = _run_all_trials(certifier, voter, sample.overall, truth), None
    if arguments.per_class:
        dealt = _trial_settings(arguments, is_holdout, certifier.total, by_class=True)
        by_class = _run_all_trials(certifier_for(dealt, sample.by_class), voter, sample.by_class, truth)
    subject = Subject(
        origin="outside",
        classes=list(map(str, range(truth.max() + 1))),
        pixels=PixelSpace(shape=list(pixels.shape[1:]), changed=None),
        counting=Counting(
            images=len(sample.members),
            related_by=related.title,
            is_tested=related.is_tested,
            left_out=sample.left_out_counts,
        ),
        precision=voter.precision,
        norm=arguments.norm,
    )
    certificate = certificate_of(Evidence(main, kl, by_class), claim, subject)

    hashes = {"weights": hash_state(model), "images": _hash_array(pixels), "labels": _hash_array(truth)}
    provenance = {"hashes": hashes, "devices": [device_name(device)], "versions": versions()}
    provenance |= {"engines": [voter.engine.name], "code": _fingerprint(), "commits": commits()}
    caveats.append(left_out_note(sample.left_out_counts, "`left_out`"))
    if related.is_tested:
        caveats.append(
            related.summary.partition(" If they")[0] + ' If they are not related, pass groups="none".'
        )
    unseen = Note.of("unseen_by.model" if is_holdout else "unseen_by.prior")
    return with_notes(certificate, [*caveats, *certificate.note_codes, unseen]).but(
        left_out=[
            LeftOutImage(image=each.example, reason=each.reason, because_of=each.because_of)
            for each in sample.left_out
        ],
        settings=arguments.model_dump(mode="json") | certifier.settings.model_dump(mode="json"),
        provenance=provenance,
    )


def _sample(
    groups: Groups, labels: np.ndarray, arguments: Arguments, is_holdout: bool
) -> tuple[Sample, np.ndarray]:
    """The sample that the command would take of these images, and those that it spares for a pilot."""
    spared = 0
    if is_holdout and (arguments.minutes or arguments.passes):
        spared = pilot_group_count(len(np.unique(groups.ids)))
        if not spared:
            raise InputError("A budget needs ten examples or more, since its pilot takes some. Give trials.")
    settings = Split(seed=0, share=0, tuning_examples=0, unseen="all", spared=spared)
    split = split_for_both_readings(len(labels), 0, settings, groups, {})
    return select_sample(groups, labels, len(labels), settings, split), first_of_each_group(
        groups.ids, split["spared"]
    )


def _claim(arguments: Arguments, is_holdout: bool, given: str | Formula) -> Claim:
    if is_holdout and given != "kl":
        raise InputError("`inequality` needs a Posterior: a hold-out certificate has no PAC-Bayes step.")
    if arguments.catoni_c and given != "catoni":
        raise InputError('`catoni_c` goes with inequality="catoni".')
    if callable(given):
        inequality = Inequality(f"{given.__module__}:{getattr(given, '__name__', 'function')}", given)
    else:
        INEQUALITIES.check(given)
        inequality = inequality_named(given, arguments.catoni_c)
    deltas = divide_delta(1 - arguments.confidence, is_holdout)
    return Claim(deltas, "all" if arguments.simultaneous else "each", inequality=inequality)


def _plain(value: Any) -> Any:
    return np.asarray(on_host(value)).tolist() if isinstance(value, Tensor | np.ndarray | range) else value


def _checked_copy(
    model: nn.Module, pixels: np.ndarray, labels: np.ndarray, arguments: Arguments, device: torch.device
) -> tuple[nn.Module, float | None, list[Note | str | None]]:
    """Return a checked copy of the model, ready to vote, with its KL if it is a posterior, and any notes."""
    shape, classes = pixels.shape[1:], int(labels.max()) + 1
    advice = "number the labels as the model does"
    spec = DataSpec(shape, shape, classes, arguments.mean, arguments.std, advice)
    if isinstance(model, Posterior):
        posterior = copy.deepcopy(model).to(device)
        posterior.network.eval()
        if steps := steps_before_network(spec):
            posterior._prepend_steps(steps)
        kl, unread = posterior.exact_kl(), unread_note(check_posterior(posterior, pixels, classes, device))
        return posterior, kl, [unread]
    network, notes = prepare_network(
        _private_copy(model), spec, is_fixed=True, check_on=Examples(pixels, labels), device=device
    )
    collapse = collapse_warning(network, pixels, labels, arguments.sigma, device)
    return network, None, [*notes, collapse]


def _trial_settings(
    arguments: Arguments, is_holdout: bool, count: int, by_class: bool = False
) -> TrialSettings:
    """Return the settings of `count` trials as the arguments ask for them, designed as in the workflow."""
    schedule: Json = {"alpha": arguments.alpha, "max_votes": arguments.max_votes, "trials": count}
    own: Section = SequentialSettings(**schedule)
    if arguments.votes:
        own = MajoritySettings(**schedule, classifier_votes=arguments.votes, attempts=arguments.attempts)
    return design_trials(
        TrialSettings,
        explicit(own),
        count if by_class else None,
        subset="holdout" if is_holdout else "sample",
        by_class=by_class,
        method=sequential_method(arguments.votes),
        **arguments.model_dump(include={"sigma", "radii", "norm", "precision"}),
    )


def _run_all_trials(
    certifier: ScheduledCertifier[Any], voter: Voter, readings: Readings, labels: np.ndarray
) -> TrialCounts:
    """Run every trial of a certifier, by group and by image. `labels` are those of all the images."""

    def cast_votes(trials: np.ndarray, images: np.ndarray) -> np.ndarray:
        both, stream = readings.concatenated, certifier.task.stream
        return run_trials(
            certifier, trials, voter.on(both), labels[both], stream, Checkpoint(), examples=images
        )

    rows, own_rows = run_both_readings(certifier, np.arange(certifier.total), readings, cast_votes)
    method = sequential_method(certifier.classifier_votes)
    counts = TrialCounts.of(method, certifier, rows, labels[readings.by_group])
    return counts.with_reading_by_image(readings, own_rows, labels)


@cache
def _fingerprint() -> dict[str, str]:
    return {"certify": fingerprint([(__name__, "certify")], library_file)}


def _private_copy(model: nn.Module) -> nn.Module:
    if isinstance(model, nn.Module) and any(isinstance(part, Posterior) for part in model.modules()):
        raise InputError("The model wraps a Posterior. Pass the Posterior itself, built over all layers.")
    return frozen_copy(model)


def _hash_array(array: np.ndarray) -> str:
    digest = hashlib.sha256()
    for part in np.array_split(array, 1 + array.nbytes // 2**24):
        digest.update(part.tobytes())
    return digest.hexdigest()
