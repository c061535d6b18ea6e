"""Loading the classifier that a run's certificate covers, and predicting with it."""

import os
import secrets
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from scipy.special import ndtri
from torch import Tensor, nn

from pacsmooth.api.examples import tensor_to_numpy
from pacsmooth.certifying.certificate import Certificate
from pacsmooth.certifying.voting.voter import Ballot, Voter
from pacsmooth.data.dataset import Array, Preprocessing
from pacsmooth.data.images.in_memory import as_images, prepare_image, read_unlabelled
from pacsmooth.data.images.original import OriginalImage
from pacsmooth.data.images.pixels import quantise
from pacsmooth.nets.devices import device_name
from pacsmooth.nets.modules import device_for
from pacsmooth.nets.posterior import Posterior, composed_network
from pacsmooth.runs.folder import certificate_file, open_run, read_run_certificate
from pacsmooth.runs.trust import certifier_folder, model_folder, why_classifier_differs
from pacsmooth.runs.verify import check_shipped_file
from pacsmooth.runtime.console import Progress
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Chance, Natural, Precision, Section, Votes
from pacsmooth.settings.validation import validate
from pacsmooth.stats.intervals import clopper_pearson_lower
from pacsmooth.stats.lead import LeadCounter
from pacsmooth.steps.counts import MIXED_PRECISION
from pacsmooth.steps.networks import read_model
from pacsmooth.store import artifacts
from pacsmooth.store.run import Run
from pacsmooth.store.stage import AnyStage, Shards
from pacsmooth.store.store import Store

if TYPE_CHECKING:
    import pandas as pd

# The votes that pick a candidate class, and the default number of fresh votes that then bound its radius.
SELECTION_VOTES, DEFAULT_VOTES = 100, 10_000

FileName = str | os.PathLike[str]
# The index of a class, or None for an abstention, and the radius in the pixels that the network takes.
Answer = tuple[int | None, float]


@dataclass(frozen=True)
class Prediction:
    """A prediction is the answer for one `image`, which is a file's name or an index as text.

    `label` and `name` are None, and `radius` is 0, where the classifier abstains. The radius is measured
    in the image as it was given, with pixels in [0, 1]. It is 0 under a posterior, and for N votes.
    """

    image: str
    label: int | None
    name: str | None
    radius: float


class _Options(Section):
    """The validated options of `Classifier.predict`."""

    votes: Votes
    alpha: Chance
    seed: Natural | None


@dataclass(frozen=True)
class _StoredRun:
    """Where a classifier's `weights` and `trials` are stored, and which `module:name`s the user trusts."""

    store: Store
    run: Run
    weights: AnyStage
    trials: Shards
    trust: Sequence[str]

    def read(self, weights: AnyStage) -> nn.Module:
        """Return a new module with the weights of this stage of the run."""
        return read_model(self.store, weights, model_folder(self.store, self.run, self.trust))


@dataclass(frozen=True)
class Classifier:
    """A run's certified classifier, with its `classes`, `sigma`, `preprocessing` and `certificate`.

    Three more attributes are for your own experiments. Changing them changes no prediction.

    - `network`: a module from pixels in [0, 1] to logits, with no noise. Under a posterior it has the prior's
      mean as its weights. It is your own module, unless images are enlarged or normalised first or the output
      is converted. Your module is then `network.network`.
    - `posterior`: the `Posterior`, or None if one fixed network is certified.
    - `trials`: a DataFrame with a row for each trial at each radius that it counts for. Its columns are
      `trial`, `example` (the index in the data, with the test part last), `label`, `votes` (those that the
      trial cast), `radius` and `lost` (whether the trial failed to certify that radius). Where images are
      related, these are the trials by group.
    """

    classes: list[str]
    sigma: float
    preprocessing: Preprocessing
    certificate: Certificate = field(repr=False)
    _model: nn.Module = field(repr=False)
    _precision: Precision = field(repr=False)
    _stored: _StoredRun = field(repr=False)
    # The N of a certificate for N votes. None if the smoothed classifier is certified.
    votes: int | None = None

    @cached_property
    def network(self) -> nn.Module:
        """The fixed network that is certified, or the mean of a posterior's prior."""
        stored = self._stored
        is_stochastic = isinstance(self._model, Posterior)
        composed = composed_network(stored.read(stored.run.prior if is_stochastic else stored.weights))
        is_bare = composed.has_usual_interface and not (composed.steps or composed.reads_probability)
        return composed.network if is_bare else composed

    @cached_property
    def posterior(self) -> Posterior | None:
        """The posterior that is certified, or None if one fixed network is."""
        is_stochastic = isinstance(self._model, Posterior)
        return cast(Posterior, self._stored.read(self._stored.weights)) if is_stochastic else None

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """The trials behind the certificate, with a row for each trial at each radius."""
        from pacsmooth.runs.results import trials_table  # Predicting does without pandas and the planner.

        stored = self._stored
        return trials_table(
            stored.store, stored.trials, certifier_folder(stored.store, stored.run, stored.trust)
        )

    @property
    def gives_radii(self) -> bool:
        """Whether predictions have a certified radius, as only those of one fixed, smoothed network do.

        A majority of N votes proves no radius, and a posterior does not keep its draw for the next answer.
        """
        return not (self.votes or isinstance(self._model, Posterior))

    def predict(
        self,
        images: Tensor | np.ndarray | FileName | Sequence[FileName],
        *,
        votes: int | None = None,
        alpha: float = 0.001,
        seed: int | None = None,
    ) -> list[Prediction]:
        """Return a `Prediction`, with a class and a certified radius, for each image.

        Except with chance `alpha`, the smoothed network gives this class throughout the radius.
        A posterior answers with a fresh draw of the weights, as its certificate assumes. The next answer
        comes from another draw, so the radius is 0.
        `images` is an array of shape (n, C, H, W), uint8 or float in [0, 1], or one or more paths of
        images, folders, .npy or .npz files. `votes` defaults to 10,000.
        Give a `seed` only to repeat a result: the certificate assumes draws that nobody can foresee.
        A warning is given if this device lacks the certificate's precision, as a CPU lacks tf32.
        If the certificate is for N votes, the answer is simply the commonest of N, and its radius is 0.
        """
        if self.votes and votes not in (None, self.votes):
            raise InputError(f"This run's certificate covers exactly {self.votes} votes. Leave `votes` out.")
        votes = (self.votes or DEFAULT_VOTES) if votes is None else votes
        options = validate(_Options, {"votes": votes, "alpha": alpha, "seed": seed})
        names, pixels, originals = self._prepare_images(images)
        stream = Stream(("predict", secrets.randbits(256) if options.seed is None else options.seed))
        voter = Voter(self._model, pixels, self.sigma, device_for(self._model), self._precision)
        if self._precision == "tf32" and self.certificate.precision != voter.precision:
            warnings.warn(self._precision_warning(voter), stacklevel=2)
        progress = Progress("predict", len(names))
        predictions = []
        for start in range(0, len(names), voter.group_size):
            group = range(start, min(start + voter.group_size, len(names)))
            voter.open([Ballot(i, stream.child("weights", i), stream.child("noise", i)) for i in group])
            decide = self._majority_answers if self.votes else self._certified_answers
            answers = decide(voter, [stream.child("coins", i) for i in group], options)
            for i, (label, radius) in zip(group, answers, strict=True):
                # A network may have more logits than the data have classes.
                if label is None or label >= len(self.classes):
                    predictions.append(Prediction(names[i], None, None, 0.0))
                else:
                    own_radius = originals[i].radius(radius, self.preprocessing) if self.gives_radii else 0.0
                    predictions.append(Prediction(names[i], label, self.classes[label], own_radius))
            progress.advance(len(group))
        return predictions

    def _precision_warning(self, voter: Voter) -> str:
        """Return the warning that the voter's device does not run the network in the certified precision."""
        certified = self.certificate.precision
        return (
            f"The certificate is for the network in {certified}, but {device_name(voter.device)} runs it in "
            f"{voter.precision}, so it does not cover these answers. Certify with `precision: float32`, "
            f"which any device has"
            + ("." if certified == MIXED_PRECISION else ", or predict on a GPU with TF32.")
        )

    def _majority_answers(self, voter: Voter, streams: list[Stream], options: _Options) -> Iterator[Answer]:
        """Yield (the class with the most votes, the radius 0) for each image of the voter's current batch.

        A vote is the network's answer on one noisy copy. The class is None if no vote was counted. `streams`
        has an entry for each image, and only its length is used.
        """
        for counts in voter.count(np.arange(len(streams)), options.votes):
            yield int(counts.argmax()) if counts.any() else None, 0.0

    def _certified_answers(self, voter: Voter, streams: list[Stream], options: _Options) -> Iterator[Answer]:
        """Yield (class, certified radius), or (None, 0) to abstain, for each image in the voter's batch.

        As in CERTIFY of Cohen et al., a few noisy votes pick the class. Fresh votes give a Clopper-Pearson
        lower limit p from the class's lead over the other classes, and the radius is σ·Φ⁻¹(p). `streams` has,
        for each image, the random stream for the coin tosses that `LeadCounter` needs to count that lead.
        """
        positions = np.arange(len(streams))
        labels = voter.count(positions, SELECTION_VOTES).argmax(1).tolist()
        for label, coins, counts in zip(labels, streams, voter.count(positions, options.votes), strict=True):
            lower = clopper_pearson_lower(LeadCounter(label, coins).add(counts), options.votes, options.alpha)
            yield (label, self.sigma * float(ndtri(lower))) if lower > 0.5 else (None, 0.0)

    def _prepare_images(self, images: Any) -> tuple[list[str], Array, list[OriginalImage]]:
        """Return (names, preprocessed pixels, each image's shape before that) for image files or an array.

        An array's images are named by their indices.
        """
        files = [images] if isinstance(images, str | os.PathLike) else images
        if isinstance(files, Sequence) and all(isinstance(file, str | os.PathLike) for file in files):
            return read_unlabelled([Path(file) for file in files], self.preprocessing)
        given = as_images(tensor_to_numpy(images))
        names = [str(index) for index in range(len(given))]
        # Images that already have the right shape are not even rounded to 8 bits.
        if given.shape[1:] == self.preprocessing.shape:
            return names, given, [OriginalImage(self.preprocessing.shape)] * len(given)
        pixels = [prepare_image(f"images[{i}]", quantise(x), self.preprocessing) for i, x in enumerate(given)]
        return names, np.stack(pixels), [OriginalImage.of(image) for image in given]


def load(run_dir: FileName, *, prior: bool = False, trust: str | None = None) -> Classifier:
    """Return the classifier that the certificate in the folder `run_dir` covers.

    The folder is that of a run, of `pacsmooth export` or of `pacsmooth certify`. With `prior`, the classifier
    has the prior's mean as its weights instead, and its `certificate` is that network's hold-out one. A
    network of your own is imported from the working folder, or from the folder that holds results/, if its
    code is as it was in training. A function of an installed package may build the network only if `trust` is
    its `module:name`.
    """
    path = Path(run_dir).expanduser()
    store, run, _ = open_run(path)
    certificate = read_run_certificate(store, run)
    weights = run.prior if prior else run.weights
    if run.shipped_file:
        if prior:
            raise InputError(f"{run_dir} is an export, which holds one network. Leave `prior` out.")
        check_shipped_file(store, run.shipped_file, certificate_file(path).parent)
    elif store.record(weights)["diverged"]:
        raise InputError(f"Training diverged in {run_dir}, so it has no classifier. Lower the learning rate.")
    if prior:
        if not certificate.holdout:
            cure = "Build its certificate.json as a target, with certify.holdout_trials above 0."
            raise InputError(f"{run_dir} has no certificate for its prior. {cure}")
        certificate = certificate.holdout
    if problem := why_classifier_differs(run):
        raise InputError(problem)
    shards = run.prior_trials if prior and run.posterior else run.trials
    stored = _StoredRun(Store(store.root.absolute()), run, weights, shards, [trust] if trust else [])
    data, trials = artifacts.read_description(store, run.data), run.trial_settings
    return Classifier(
        data.classes,
        trials.sigma,
        data.preprocessing,
        certificate,
        stored.read(weights),
        # Where tf32 was asked for but float32 ran, float32 is the certified network on any device.
        "float32" if certificate.precision == "float32" else trials.precision,
        stored,
        certificate.votes,
    )
