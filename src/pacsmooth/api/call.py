"""`pacsmooth.certify`: a certificate for a posterior or a fixed network, from arrays in memory."""

import copy
import hashlib
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from pacsmooth.api.arguments import Arguments, checked_arguments
from pacsmooth.api.examples import read_examples, tensor_to_numpy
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
from pacsmooth.runtime.provenance import commits, today, versions
from pacsmooth.runtime.streams import trial_stream
from pacsmooth.settings.choices import INEQUALITIES
from pacsmooth.settings.fields import Norm, Precision, Section
from pacsmooth.settings.split import Split
from pacsmooth.settings.stages import TrialSettings
from pacsmooth.settings.stored import explicit_copy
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
    - `minutes`, `passes`: a budget in place of `trials`. Its pilot reserves up to 100 hold-out examples.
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
    given |= {"per_class": per_class, "attempts": attempts, "catoni_c": catoni_c}
    given |= {"norm": norm} if norm else {}

    # 1. Read the input, and fix the claim: its confidence, and for a posterior its PAC-Bayes inequality.
    arguments = checked_arguments({key: _as_list_if_array(value) for key, value in given.items()})
    pixels, grouping = read_examples(images, labels, groups)
    examples, is_holdout = Examples(pixels, grouping.labels), not isinstance(model, Posterior)
    claim = _make_claim(arguments, is_holdout, inequality)

    # 2. Find copies and related images, and sample one image of each group, since a bound needs independence.
    copies = find_copies(pixels)
    related = grouping.with_evidence(pixels, copies).groups(pixels, copies, if_unrelated='pass groups="none"')
    sample, reserved = _sample_and_reserved(related, examples.labels, arguments, is_holdout)

    # 3. Design the trials. The certifier says how many votes each takes, and when it passes a radius.
    count = number_of_trials(arguments.trials, len(sample.examples), is_holdout)
    settings = _trial_settings(arguments, is_holdout, count)
    make_certifier = partial(_make_certifier, examples, sample, arguments.seed)
    certifier = make_certifier(settings)

    # 4. Check a copy of the model, and make the voter, which runs that copy on noisy images.
    device = device_for(model)
    model, kl, notes = _checked_copy(model, examples, arguments, device)
    voter = fastest_voter(model, pixels, device, arguments.precision, certifier)
    notes.append(voter.engine.note)
    for note in filter(None, (*notes, unreachable_note(certifier))):
        warnings.warn(note if isinstance(note, str) else note.text(), stacklevel=2)

    # 5. Under a budget, a pilot chooses the number of trials. Its votes enter no bound.
    if arguments.minutes or arguments.passes:
        pilot = reserved if is_holdout else sample.examples
        planned = make_certifier(settings.model_copy(update={"trials": 1}))
        chosen = fit_trials_to_budget(arguments, planned, voter.restricted_to(pilot), examples.labels[pilot])
        certifier = make_certifier(settings.model_copy(update=chosen))

    # 6. Run the trials, and count their votes.
    main, by_class = _run_all_trials(certifier, voter, sample.overall, examples.labels), None
    if arguments.per_class:
        for_classes = make_certifier(_trial_settings(arguments, is_holdout, certifier.total, by_class=True))
        by_class = _run_all_trials(for_classes, voter, sample.by_class, examples.labels)

    # 7. Turn the counts, and a posterior's KL, into a bound for each radius.
    subject = _describe_subject(examples, related, sample, voter.precision, arguments.norm)
    certificate = certificate_of(Evidence(main, kl, by_class), claim, subject)

    # 8. Add what the certificate's reader must know: the caveats, the settings and the provenance.
    notes += [
        left_out_note(sample.left_out_counts, "`left_out`"),
        related.summary if related.is_tested else None,
    ]
    notes += [*certificate.note_codes, Note.of("unseen_by.model" if is_holdout else "unseen_by.prior")]
    return with_notes(certificate, notes).but(
        left_out=[
            LeftOutImage(image=each.example, reason=each.reason, because_of=each.because_of)
            for each in sample.left_out
        ],
        settings=arguments.model_dump(mode="json") | certifier.settings.model_dump(mode="json"),
        provenance=_provenance(model, examples, device, voter.engine.name),
    )


def _as_list_if_array(value: Any) -> Any:
    """Return a tensor, an array or a range as Python lists and numbers, and any other value as it is."""
    return (
        np.asarray(tensor_to_numpy(value)).tolist()
        if isinstance(value, Tensor | np.ndarray | range)
        else value
    )


def _make_claim(arguments: Arguments, is_holdout: bool, given: str | Formula) -> Claim:
    """Return what the certificate will claim: its deltas, whether its bounds hold jointly, its inequality.

    `given` is the caller's `inequality`. Raise InputError if that does not go with the model or `catoni_c`.
    """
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


def _sample_and_reserved(
    groups: Groups, labels: np.ndarray, arguments: Arguments, is_holdout: bool
) -> tuple[Sample, np.ndarray]:
    """Return (the examples that the bound is computed on, the indices of images set aside for pilot trials).

    `groups` says which images are related, and so count as one example. The command line would select the
    same examples. Only a hold-out certificate with a budget of minutes or forward passes sets any images
    aside.
    """
    reserved_count = 0
    if is_holdout and (arguments.minutes or arguments.passes):
        reserved_count = pilot_group_count(len(np.unique(groups.ids)))
        if not reserved_count:
            raise InputError("A budget needs ten examples or more, since its pilot takes some. Give trials.")
    settings = Split(seed=0, share=0, tuning_examples=0, unseen="all", spared=reserved_count)
    split = split_for_both_readings(len(labels), 0, settings, groups, {})
    sample = select_sample(groups, labels, len(labels), settings, split)
    return sample, first_of_each_group(groups.ids, split["spared"])


def _trial_settings(
    arguments: Arguments, is_holdout: bool, count: int, by_class: bool = False
) -> TrialSettings:
    """Return the settings for `count` trials, each a test of one example, from the arguments of `certify`.

    With `by_class`, they are for the trials behind the bounds by class, which go to each class in turn. The
    workflow derives its settings in the same way.
    """
    schedule: Json = {"alpha": arguments.alpha, "max_votes": arguments.max_votes, "trials": count}
    own: Section = SequentialSettings(**schedule)
    if arguments.votes:
        own = MajoritySettings(**schedule, classifier_votes=arguments.votes, attempts=arguments.attempts)
    return design_trials(
        TrialSettings,
        explicit_copy(own),
        count if by_class else None,
        subset="holdout" if is_holdout else "sample",
        by_class=by_class,
        method=sequential_method(arguments.votes),
        **arguments.model_dump(include={"sigma", "radii", "norm", "precision"}),
    )


def _make_certifier(
    examples: Examples, sample: Sample, seed: int, settings: TrialSettings
) -> ScheduledCertifier[Any]:
    """Return the certifier, which plans and judges the trials, for the examples that `sample` selects.

    If `settings.by_class`, it takes the selection for the bounds by class. `seed` seeds the trials.
    """
    labels = examples.labels[(sample.by_class if settings.by_class else sample.overall).by_group]
    stream, shape = trial_stream(seed, settings.by_class), examples.images.shape[1:]
    certifier = planned_certifier(settings, stream, len(labels), shape, labels, shuffled=True)
    return cast(ScheduledCertifier[Any], certifier)


def _checked_copy(
    model: nn.Module, examples: Examples, arguments: Arguments, device: torch.device
) -> tuple[nn.Module, float | None, list[Note | str | None]]:
    """Return (a checked copy of the model that is ready to vote, a posterior's KL or else None, notes)."""
    pixels, labels = examples.images, examples.labels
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
    if isinstance(model, nn.Module) and any(isinstance(part, Posterior) for part in model.modules()):
        raise InputError("The model wraps a Posterior. Pass the Posterior itself, built over all layers.")
    network, notes = prepare_network(
        frozen_copy(model), spec, is_fixed=True, check_on=examples, device=device
    )
    collapse = collapse_warning(network, pixels, labels, arguments.sigma, device)
    return network, None, [*notes, collapse]


def _run_all_trials(
    certifier: ScheduledCertifier[Any], voter: Voter, readings: Readings, labels: np.ndarray
) -> TrialCounts:
    """Run every trial of a certifier on both samples in `readings`, and return their counts and failures.

    One sample takes groups of related images as independent, and the other takes single images so. `voter`
    classifies the noisy images, and `labels` are the classes of all its images.
    """

    def cast_votes(trials: np.ndarray, images: np.ndarray) -> np.ndarray:
        """Run the trials on these indices into `readings.concatenated`, and return their vote counts."""
        both, stream = readings.concatenated, certifier.task.stream
        return run_trials(
            certifier, trials, voter.restricted_to(both), labels[both], stream, Checkpoint(), examples=images
        )

    rows, own_rows = run_both_readings(certifier, np.arange(certifier.total), readings, cast_votes)
    method = sequential_method(certifier.classifier_votes)
    counts = TrialCounts.of(method, certifier, rows, labels[readings.by_group])
    return counts.with_reading_by_image(readings, own_rows, labels)


def _describe_subject(
    examples: Examples, groups: Groups, sample: Sample, precision: str, norm: str
) -> Subject:
    """Return what the certificate is about: a caller's model, these images, and how they were counted."""
    return Subject(
        origin="outside",
        classes=list(map(str, range(examples.labels.max() + 1))),
        pixels=PixelSpace(shape=list(examples.images.shape[1:]), changed=None),
        counting=Counting(
            images=len(sample.members),
            related_by=groups.title,
            is_tested=groups.is_tested,
            left_out=sample.left_out_counts,
        ),
        precision=precision,
        norm=norm,
    )


def _provenance(model: nn.Module, examples: Examples, device: torch.device, engine: str) -> Json:
    """Return the certificate's record of what ran: hashes of the input, device, versions, engine and code."""
    images, labels = _hash_array(examples.images), _hash_array(examples.labels)
    return {
        "hashes": {"weights": hash_state(model), "images": images, "labels": labels},
        "devices": [device_name(device)],
        "versions": versions(),
        "date": today(),
        "engines": [engine],
        "code": _code_fingerprint(),
        "commits": commits(),
    }


@cache
def _code_fingerprint() -> dict[str, str]:
    """Return {"certify": the hash of all the library's code that `certify` can reach}."""
    return {"certify": fingerprint([(__name__, "certify")], library_file)}


def _hash_array(array: np.ndarray) -> str:
    """Return the SHA-256 of the array's values in hex, copying only about 16 MB at a time."""
    digest = hashlib.sha256()
    for part in np.array_split(array, 1 + array.nbytes // 2**24):
        digest.update(part.tobytes())
    return digest.hexdigest()
