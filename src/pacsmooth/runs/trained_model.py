"""Planning `pacsmooth certify` as a run of one trained model, out of the workflow's own stages."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pacsmooth.certifying.budget import estimate_losses, estimate_speed_and_passes
from pacsmooth.certifying.sequential import ScheduledCertifier, pilot_group_count
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.data.fingerprint import source_fingerprints
from pacsmooth.data.groups.groups import Groups
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.data.sample import first_of_each_group, select_sample
from pacsmooth.data.split import split_by_group
from pacsmooth.jobs.job import build_stages
from pacsmooth.nets.modules import device_for
from pacsmooth.planning.code import Code
from pacsmooth.planning.plan import CommandInputs, Plan
from pacsmooth.planning.study import Study
from pacsmooth.runs.tries import reserve_examples, reserved_examples
from pacsmooth.runtime.console import format_columns, format_duration
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.layers import merge_settings
from pacsmooth.settings.stages import PriorSettings, RunSettings, SampleSettings
from pacsmooth.stats.conversions import l2_radii
from pacsmooth.steps.counts import stored_certifier
from pacsmooth.steps.design import number_of_trials
from pacsmooth.steps.networks import read_prior
from pacsmooth.store import artifacts, samples
from pacsmooth.store.ledger import Ledger
from pacsmooth.store.run import Run
from pacsmooth.store.seen import is_written_by_pacsmooth, seen_by_starting_weights, starting_record
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)

# The name of the one run, and of its source, in the config that stands for the command.
NAME = "model"
MOST_RESERVED_FOR_SEARCH = 200
# The settings that the certificate shows. The other settings are about training.
SHOWN_SETTINGS = (
    "model",
    "input_size",
    "checkpoint",
    "checkpoint_key",
    "mean",
    "std",
    "sigma",
    "seed",
    "spared_examples",
    "certify",
    "bound",
)


@dataclass
class TrainedModelPlanner:
    """Plans the hold-out run of `pacsmooth certify`, from a `source` and `settings` as a config has them."""

    source: Json
    settings: Json
    # The data_dir if the source names a data set, such as mnist. None for the user's own data.
    data_dir: str | None
    # What the certificate calls the data.
    title: str
    # The parts that the weights never saw, whatever their names say.
    unseen: tuple[str, ...] = ()
    # Whether the user has said of any part that the weights never saw it.
    user_vouches: bool = False
    # The examples that chose σ in an earlier command.
    reserved: tuple[int, ...] = ()
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Set up caches for the hashes of the data files and of the code, so each is computed only once."""
        self.fingerprints, self.code = cache(source_fingerprints), Code()

    def prepare(self, store: Store, sigmas: Sequence[float], ledger: Ledger) -> Run:
        """Put the data, weights and choice of examples in `store`, and return the run that certifies them.

        The run is only planned: its votes are not yet taken. Of several noise levels `sigmas`, the best is
        chosen on examples that the certificate then leaves out. `ledger` remembers such examples between
        commands.
        """
        plan = self._new_plan()
        certify, prior = self.settings["certify"], plan.prior_of(plan.study.runs[NAME])
        self._check_training_record(store, prior)
        build_stages(store, [prior.data])
        data = artifacts.read_description(store, prior)
        part = "the test part" if data.test else "all"
        self.title = f"{part} of {self.title} ({data.test or data.train:,} images)"
        self.notes += [
            f"On the user's word, the weights never saw the part '{each}'." for each in self.unseen
        ]

        has_budget = certify.get("minutes") or certify.get("passes")
        if (len(sigmas) > 1 or has_budget) and not self.settings["spared_examples"]:
            n = count_groups(store, prior)
            usual = min(MOST_RESERVED_FOR_SEARCH, n // 5) if len(sigmas) > 1 else pilot_group_count(n)
            self.settings["spared_examples"] = usual
        sample = self._build_sample(store)
        self.reserved = reserved_examples(store, sample, ledger)
        if self.reserved:
            sample = self._build_sample(store)

        if not has_budget:
            n = len(samples.read_sample(store, sample).examples)
            certify["trials"] = number_of_trials(certify.get("trials"), n, is_holdout=True)
        if len(sigmas) > 1:
            self._choose_sigma(store, sample, sigmas, ledger)
        return self._plan_run()

    def _new_plan(self) -> Plan:
        """Return a plan for a config whose one run has the command's current settings."""
        fixed = {"unseen": "all", "prior": {"epochs": 0}, "certify": {"route": "holdout", "shards": 1}}
        config = {
            "sources": {NAME: self.source},
            "runs": {NAME: merge_settings(fixed, self.settings)},
            "figures": {},
        }
        official = self.source["path"] if self.data_dir else None
        inputs = CommandInputs(self.fingerprints, official, self.unseen, self.reserved)
        return Plan(Study(config | {"data_dir": self.data_dir or "data"}), self.code, inputs)

    def _plan_run(self) -> Run:
        """Plan the whole run, labelled with the model's name, the data's title and the command's settings."""
        plan = self._new_plan()
        run = Run.of(plan.run(NAME))
        shown = {key: run.labels.settings[key] for key in SHOWN_SETTINGS if key in run.labels.settings}
        name = Path(self.settings["model"]).name
        labels = RunSettings(
            run=name, preset="none", data=self.title, settings=shown, remarks=tuple(self.notes)
        )
        return Run.of(plan.stage(NAME, labels, run.bound))

    def _check_training_record(self, store: Store, prior: Stage[PriorSettings]) -> None:
        """Raise InputError if pacsmooth trained the given weights, but their training images are unknown.

        `prior` is the step that loads the weights. The user may vouch with `--unseen` that they never saw the
        data.
        """
        file = Path(prior.context["start"])
        if not self.user_vouches and is_written_by_pacsmooth(file) and not starting_record(store, prior):
            raise InputError(
                f"pacsmooth wrote {file}, but the record of the images that it was trained on is not here. "
                "Work in its study's folder, or give the file where its export or run has it. If it never "
                "saw these images, say so with --unseen test."
            )

    def _build_sample(self, store: Store) -> Stage[SampleSettings]:
        """Run the steps that load the weights and pick the examples to certify on. Return the latter."""
        plan = self._new_plan()
        sample = plan.sample_of(plan.study.runs[NAME])
        build_stages(store, [sample.prior, sample])
        return sample

    def _choose_sigma(
        self, store: Store, sample: Stage[SampleSettings], sigmas: Sequence[float], ledger: Ledger
    ) -> None:
        """Set `settings["sigma"]` to the noise level in `sigmas` with the lowest mean loss over the radii.

        The loss is estimated on the examples that the step `sample` set aside. They are recorded in `ledger`,
        which keeps them out of later certificates too.
        """
        asked, indices = (
            self._new_plan().study.runs[NAME].certify,
            artifacts.read_split(store, sample)["spared"],
        )
        reserve_examples(store, sample, indices, ledger)
        ids = samples.read_membership(store, sample)["ids"]
        reserved = select_examples(artifacts.open_dataset(store, sample), first_of_each_group(ids, indices))
        radii = l2_radii(asked.radii, asked.norm, reserved.images[0].size)
        network = read_prior(store, sample.prior)

        log.info(f"Estimated losses on {len(reserved):,} examples, which the certificate leaves out:")
        losses = {sigma: estimate_losses(network, reserved, sigma, radii) for sigma in sigmas}
        self.settings["sigma"] = best = best_sigma(losses, radii)
        listed = ", ".join(f"{sigma:g}" for sigma in sigmas)
        self.notes.append(
            f"σ={best:g} was the best of {listed} on {len(reserved):,} examples that are left out."
        )
        log.info(
            f"{self.notes[-1]} Later commands in this folder leave them out too. For a run of the workflow, "
            f"set `spared_examples: {len(reserved)}`."
        )


def best_sigma(losses: Mapping[float, Sequence[float]], radii: Sequence[float]) -> float:
    """Log a table of each σ's estimated `losses` at the radii, and return the σ with the lowest mean loss."""
    rows = [[f"{sigma:g}", *(f"{loss:.3f}" for loss in own)] for sigma, own in losses.items()]
    log.info(format_columns([["σ", *(f"R={radius:.3g}" for radius in radii)], *rows], left=()))
    return min(losses, key=lambda sigma: (np.mean(losses[sigma]), -sigma))


def log_estimated_cost(store: Store, run: Run) -> None:
    """Log an estimate of the forward passes and the time that a planned run's trials will take.

    The network is timed on random pixels, so the estimate reveals nothing about the examples.
    """
    data, asked = artifacts.open_dataset(store, run.data), run.labels.settings["certify"]
    certifiers: list[ScheduledCertifier[Any]] = []
    repeats = []  # A trial runs twice where the readings by group and by image differ.
    for shard in run.all_trials:
        readings = samples.readings_for(store, shard, shard.settings)
        labels = data.labels[readings.by_group]
        certifier = stored_certifier(store, shard, len(labels), labels, piloted=False)
        repeats.append(1 + readings.differs.mean())
        assert isinstance(certifier, ScheduledCertifier)
        certifiers.append(certifier)
    network = read_prior(store, run.prior)
    images = np.random.default_rng(0).integers(256, size=(8, *data.preprocessing.shape), dtype=np.uint8)
    rate, passes = estimate_speed_and_passes(
        certifiers, fastest_voter(network, images, device_for(network), "float32", certifiers[0])
    )
    if budget := asked.get("passes") or 60 * asked.get("minutes", 0) * rate:
        passes[0] = budget / repeats[0]
    passes = list(np.multiply(passes, repeats))
    trials = "The trials" if budget else f"{sum(each.total for each in certifiers):,} trials"
    log.info(
        f"{trials} will take about {sum(passes):.2g} forward passes, or "
        f"{format_duration(sum(passes) / rate)} at the {rate:,.0f} a second that were timed here. "
        "A very good or very poor model needs fewer."
    )


def count_groups(store: Store, prior: Stage[PriorSettings]) -> int:
    """Return how many independent examples there are to certify on, before any are set aside for tuning.

    A group of related images counts once. `prior` is the step whose settings give the data and their split.
    Raise InputError if there are too few.
    """
    data, settings = artifacts.open_dataset(store, prior), prior.settings.split
    groups = samples.read_data_groups(store, prior) or Groups.singletons(len(data.labels))
    split = seen_by_starting_weights(store, prior, data) | split_by_group(
        len(data.train), len(data.test), settings, groups.ids
    )
    sample = select_sample(groups, data.labels, len(data.train), settings, split)
    sample.check(groups)
    return len(sample.examples)
