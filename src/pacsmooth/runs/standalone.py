"""`pacsmooth certify` as a run of one trained model: the workflow's own stages, built in this process."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pacsmooth.certifying.budget import estimate_cost
from pacsmooth.certifying.engine_choice import fastest_voter
from pacsmooth.certifying.lookup import planned_certifier
from pacsmooth.certifying.scheduled import Scheduled
from pacsmooth.certifying.sigma_search import estimate_losses
from pacsmooth.data.fingerprint import fingerprint
from pacsmooth.data.split import FEWEST_EXAMPLES
from pacsmooth.jobs.job import build_stages
from pacsmooth.nets.modules import device_for
from pacsmooth.nets.stored import read_prior
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.progress import duration
from pacsmooth.settings.config import Settings
from pacsmooth.settings.layers import merge
from pacsmooth.settings.stages import RunSettings, TrialSettings
from pacsmooth.stats.norms import l2_radii
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)

NAME = "model"
DEFAULT_TRIALS, MOST_SPARED_FOR_PILOT, MOST_SPARED_FOR_SEARCH = 1000, 100, 200
# The others are about training.
SHOWN = (
    "model",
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
class Standalone:
    """`source` and `settings` are as in a config. `official` is the data_dir, if the source names a set."""

    source: Json
    settings: Json
    official: str | None
    title: str
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._fingerprint = cache(fingerprint)

    def plan(self) -> Stage[RunSettings]:
        fixed = {"unseen": "all", "prior": {"epochs": 0}, "certify": {"route": "holdout", "shards": 1}}
        config = {"sources": {NAME: self.source}, "runs": {NAME: merge(fixed, self.settings)}, "figures": {}}
        plan = _Plan(Study(config | {"data_dir": self.official or "data"}), bool(self.official))
        plan.content_of_source = self._fingerprint
        run = plan.run(NAME)
        shown = {key: run.settings.settings[key] for key in SHOWN if key in run.settings.settings}
        name = Path(self.settings["model"]).name
        labels = RunSettings(
            run=name, preset="none", data=self.title, settings=shown, remarks=tuple(self.notes)
        )
        return plan.stage(NAME, labels, *run.parents)

    def prepare(self, store: Store, sigmas: Sequence[float]) -> Stage[RunSettings]:
        """Do all that comes before the trials, and settle the settings that depend on it."""
        build_stages(store, [data := self.plan().data])
        described, certify = artifacts.description(store, data), self.settings["certify"]
        n, part = described.test or described.train, "the test part" if described.test else "all"
        if n < FEWEST_EXAMPLES:
            raise InputError(
                f"Too few examples for a useful bound: {part} of {self.title} has {n}, and at least "
                f"{FEWEST_EXAMPLES} are needed (a thousand for a tight bound). Add data."
            )
        self.title = f"{part} of {self.title} ({n:,} images)"
        has_budget = certify.get("minutes") or certify.get("passes")
        if len(sigmas) > 1 or has_budget:
            usual = (
                min(MOST_SPARED_FOR_SEARCH, n // 5)
                if len(sigmas) > 1
                else min(MOST_SPARED_FOR_PILOT, n // 10)
            )
            self.settings["spared_examples"] = self.settings["spared_examples"] or usual
        n -= self.settings["spared_examples"]
        if not has_budget and certify.setdefault("trials", min(DEFAULT_TRIALS, n)) > n:
            raise InputError(
                f"There are {n:,} examples, and each serves one trial. Ask for at most {n:,} trials."
            )
        build_stages(store, self.plan().prior.line())
        if len(sigmas) > 1:
            self._search(store, sigmas)
        return self.plan()

    def _search(self, store: Store, sigmas: Sequence[float]) -> None:
        run = self.plan()
        asked, data = run.find(TrialSettings).settings, artifacts.dataset(store, run)
        spared = artifacts.examples(data, artifacts.split(store, run)["spared"])
        radii, network = (
            l2_radii(asked.radii, asked.norm, spared.images[0].size),
            read_prior(store, run.prior),
        )
        log.info(f"Estimated losses on {len(spared):,} examples, which the certificate leaves out:")
        log.info("     σ" + "".join(f"  {f'R={radius:.3g}':>8}" for radius in radii))
        means = {}
        for sigma in sigmas:
            losses = estimate_losses(network, spared, sigma, radii)
            log.info(f"{sigma:6g}" + "".join(f"  {loss:8.3f}" for loss in losses))
            means[sigma] = np.mean(losses)
        self.settings["sigma"] = best = min(sigmas, key=lambda sigma: (means[sigma], -sigma))
        listed = ", ".join(f"{sigma:g}" for sigma in sigmas)
        self.notes.append(
            f"σ={best:g} was the best of {listed} on {len(spared):,} examples that are left out."
        )
        log.info(
            f"{self.notes[-1]} Any other certificate at that σ must leave them out too: give --spared "
            f"{len(spared)}, or in a config `spared_examples: {len(spared)}`."
        )


def state_cost(store: Store, run: Stage[RunSettings]) -> None:
    """From a timed probe on random pixels, so that it reveals nothing about the examples."""
    shards = run.parents[0].parents_with(TrialSettings)
    sample = artifacts.subset(store, shards[0], artifacts.dataset(store, run))
    shape, asked = sample.images.shape[1:], run.settings.settings["certify"]
    certifiers: list[Scheduled[Any]] = []
    for shard in shards:
        certifier = planned_certifier(shard.settings, shard.stream, len(sample), shape, sample.labels)
        assert isinstance(certifier, Scheduled)
        certifiers.append(certifier)
    network = read_prior(store, run.prior)
    images = np.random.default_rng(0).integers(256, size=(8, *shape), dtype=np.uint8)
    rate, passes = estimate_cost(
        certifiers, fastest_voter(network, images, device_for(network), "float32", certifiers[0])
    )
    if budget := asked.get("passes") or 60 * asked.get("minutes", 0) * rate:
        passes[0] = budget
    trials = "The trials" if budget else f"{sum(each.total for each in certifiers):,} trials"
    log.info(
        f"{trials} will take about {sum(passes):.2g} forward passes, or {duration(sum(passes) / rate)} at "
        f"the {rate:,.0f} a second that were timed here. A very good or very poor model needs fewer."
    )


class _Plan(Plan):
    def __init__(self, study: Study, is_official: bool) -> None:
        super().__init__(study)
        self._is_official = is_official

    def official_name(self, settings: Settings) -> str | None:
        return self.study.config.sources[NAME].path if self._is_official else None
