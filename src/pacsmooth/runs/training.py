"""`pacsmooth train` as a config with one run, whose stages are built in the working folder's own store."""

import logging
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

from pacsmooth.certifying.budget import estimate_losses, estimate_speed_and_passes
from pacsmooth.certifying.sequential import ScheduledCertifier
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.data.convert import read_source
from pacsmooth.data.groups.groups import FEWEST_EXAMPLES
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.data.names import Part
from pacsmooth.jobs.job import build_stages
from pacsmooth.jobs.preflight.rehearsal import Rehearsal
from pacsmooth.nets.devices import CPU, choose_device
from pacsmooth.planning.code import Code
from pacsmooth.planning.cost.work import DataSize, forward_passes
from pacsmooth.planning.export_plan import plan_export
from pacsmooth.planning.plan import CommandInputs, Plan
from pacsmooth.planning.state import count_other_runs_on_same_data
from pacsmooth.planning.study import Study
from pacsmooth.runs.exporting import without_reserved
from pacsmooth.runs.trained_model import best_sigma, count_groups
from pacsmooth.runs.tries import build_as_try
from pacsmooth.runtime.console import format_duration, without_warnings
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, write_bytes
from pacsmooth.settings.config import Settings
from pacsmooth.settings.layers import merge_settings
from pacsmooth.settings.stages import DataSettings
from pacsmooth.stats.conversions import l2_radii
from pacsmooth.steps.design import planned_certifier
from pacsmooth.steps.networks import read_prior
from pacsmooth.steps.priors import network_for_posterior
from pacsmooth.store import artifacts, outputs, samples
from pacsmooth.store.ledger import Ledger
from pacsmooth.store.run import Run
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)

# The name of the config's one run, and of its source.
NAME = "photos"
# Images of mixed sizes get this size, and so do those whose shorter side is longer than the limit. The size
# is fixed, since one that was fitted to the images would be learned from the certified ones too.
_COMMON_SIZE, _LONGEST_KEPT_SIDE = (128, 128), 256
_IMAGES_LOOKED_AT = 200
# At most so many training examples, and at most this share of all, choose among several values of σ.
_MOST_TUNING_EXAMPLES, _TUNING_SHARE = 300, 0.15
_CONFIG_HEAD = f"""\
# `pacsmooth train` wrote this. In the folder where that ran, the workflow finds the trained network:
#   pacsmooth run -c all --configfile THIS_FILE -- results/runs/{NAME}/certificate.json
"""


class TrainingJob:
    """The work of `pacsmooth train`: a `source` and the `settings` of a run, as a config has them."""

    def __init__(self, source: Json, settings: Json) -> None:
        """Check the settings, and complete them from a look at the source's sizes and parts.

        A `settings["unseen"]` of None stands for a network that has seen no image.
        """
        self.store, self.code, self.source, self.settings = Store(outputs.STORE), Code(), source, settings
        Study(self.config)
        size, parts = _size_and_parts(source)
        self.source = source | {"resize": list(size), "test_share": 0}
        has_own_split, saw_no_image = len(parts) > 1, settings.get("unseen") in (None, "train")
        if has_own_split and saw_no_image:  # The network trains on all but the last part, which is certified.
            self.settings = settings | {"unseen": "test" if "test" in parts else "val"}
        if not (has_own_split or saw_no_image):
            raise InputError(
                f"{source['path']} has no part '{settings['unseen']}' beside a training part. Put the images "
                "that the weights never saw into test/ and the others into train/, or give --unseen train."
            )

    @property
    def config(self) -> Json:
        """The config under which the workflow plans the same stages."""
        return {"sources": {NAME: self.source}, "runs": {NAME: self.settings}, "figures": {}}

    def write_config(self) -> None:
        """Write the config as photos.yaml, or as photos-2.yaml and so on if that name holds something else.

        The file goes into the working folder. It names the user's paths, and so must not be shipped.
        """
        body = yaml.safe_dump(self.config, sort_keys=False, default_flow_style=None, allow_unicode=True)
        content = (_CONFIG_HEAD + body).encode()
        names = chain([Path(f"{NAME}.yaml")], (Path(f"{NAME}-{number}.yaml") for number in count(2)))
        file = next(each for each in names if not each.exists() or each.read_bytes() == content)
        write_bytes(file, content)
        log.info(f"{file} is the config with which the workflow can go on.")

    def prepare(self, sigmas: Sequence[float]) -> None:
        """Convert the data, check the network, and log an estimate of the time that the rest will take."""
        plan, settings = self._plan()
        prior = plan.prior_of(settings)
        build_stages(self.store, [prior.data])
        examples = count_groups(self.store, prior)
        if "trials" not in self.settings["certify"] and examples > dict(settings.certify)["trials"]:
            self.settings = merge_settings(self.settings, {"certify": {"trials": examples}})
        self._log_cost(Run.of(self._plan()[0].named("export", NAME)), examples, len(sigmas))

    def choose_sigma(self, sigmas: Sequence[float]) -> None:
        """Train a network for each σ, and keep the σ whose network does best on other training examples.

        These are tuning runs, which never read the examples that are certified.
        """
        plan, settings = self._plan()
        source = plan.prior_of(settings).data
        data, groups = (
            artifacts.open_dataset(self.store, source),
            samples.read_data_groups(self.store, source),
        )
        independent = len(np.unique(groups.ids[: len(data.train)])) if groups else len(data.train)
        examples = max(FEWEST_EXAMPLES, min(_MOST_TUNING_EXAMPLES, round(_TUNING_SHARE * independent)))
        radii = l2_radii(settings.certify.radii, settings.certify.norm, data.train.images[0].size)
        losses = {}
        for sigma in sigmas:
            log.info(f"Trying σ={sigma:g} on {examples:,} of the training examples.")
            plan, settings = self._plan(sigma=sigma, tuning_examples=examples, unseen="train")
            prior = Plan(plan.study, self.code, CommandInputs(unseen=source.settings.unseen)).prior_of(
                settings
            )
            assert prior.data.id == source.id, "Another division of the data could train on certified images."
            build_stages(self.store, prior.with_ancestors())
            tuning = select_examples(
                artifacts.open_dataset(self.store, prior), artifacts.read_split(self.store, prior)["sample"]
            )
            losses[sigma] = estimate_losses(read_prior(self.store, prior), tuning, sigma, radii)
        self.settings = self.settings | {"sigma": best_sigma(losses, radii)}
        log.info(f"σ={self.settings['sigma']:g} does best.")

    def train_and_export(self) -> Run:
        """Train the network, write it as an ONNX file, certify that file, and return the finished export."""
        plan, settings = self._plan()
        sample = plan.sample_of(settings)
        log.info("Training the network.")
        build_stages(self.store, sample.with_ancestors())
        log.info(f"Certifying {outputs.MODEL}, and then attacking it for the report.")
        ledger = Ledger()
        sample = without_reserved(self.store, sample, ledger, lambda: self.source["path"])
        export = plan_export(plan, Run.of(plan.run(NAME)), sample, settings.export, settings.certify.shards)
        other_runs = count_other_runs_on_same_data(NAME, plan.study) if outputs.RUNS.is_dir() else 0
        return build_as_try(self.store, export, sample, ledger, other_runs)

    def _plan(self, **changes: object) -> tuple[Plan, Settings]:
        """Return the plan and the full settings of the run, with any of its settings changed."""
        study = Study(merge_settings(self.config, {"runs": {NAME: changes}}))
        return Plan(study, self.code), study.runs[NAME]

    def _log_cost(self, export: Run, examples: int, sigma_count: int) -> None:
        """Time the untrained network on random pixels, and log how long training and certifying will take.

        `examples` are certified, after so many values of σ have been tried.
        """
        data, prior = artifacts.open_dataset(self.store, export.data), export.prior
        size = DataSize(len(data.train), len(data.test), data.preprocessing.shape)
        network, _ = network_for_posterior(self.store, prior, data)
        rehearsal = Rehearsal(network, size.shape, examples, choose_device())
        trainings = (sigma_count if sigma_count > 1 else 0) + (not self.store.is_intact(prior))
        training = trainings and trainings * forward_passes(prior, size, 0) * rehearsal.seconds_a_pass(prior)

        labels = np.resize(
            data.labels[np.argsort(data.labels)][:: max(1, len(data.labels) // examples)], examples
        )
        certifiers = [
            planned_certifier(each.settings, each.stream, examples, size.shape, labels)
            for each in export.all_trials
        ]
        scheduled = [each for each in certifiers if isinstance(each, ScheduledCertifier)]
        rate, passes = estimate_speed_and_passes(
            scheduled, fastest_voter(network, rehearsal.images, CPU, "float32", scheduled[0])
        )
        votes = sum(passes) + 2 * forward_passes(export.attacks[0], size, 0)
        log.info(
            f"This will take about {format_duration(training + votes / rate)}: {format_duration(training)} "
            f"to train, and {format_duration(votes / rate)} to certify on {scheduled[0].total:,} examples. "
            "If it is stopped, the same command resumes it."
        )


def _size_and_parts(source: Json) -> tuple[Sequence[int], set[Part]]:
    """Return (the height and width that the source's images get, the parts such as "train" that it names).

    The size is the source's `resize`, or else the images' own if they have one that is not too large.
    """
    roles = {key: source[key] for key in ("label", "split", "ignore", "channels", "group") if key in source}
    with TemporaryDirectory(prefix="pacsmooth-") as scratch, without_warnings():
        examples, _ = read_source(source["path"], DataSettings(**roles, by_evidence=True), Path(scratch))
        parts = {part for part in examples.parts if part}
        if "resize" in source:
            return np.broadcast_to(source["resize"], 2).tolist(), parts
        spread = examples.names[:: max(1, len(examples.names) // _IMAGES_LOOKED_AT)]
        sizes = (image.shape[1:] for *_, image in examples.read(spread))
        size = next(sizes)
        if min(size) <= _LONGEST_KEPT_SIDE and all(each == size for each in sizes):
            return size, parts
    log.info(
        f"The images are large or of mixed sizes, so they become {_COMMON_SIZE[0]}×{_COMMON_SIZE[1]}, "
        "and radii are measured there. --resize gives another size."
    )
    return _COMMON_SIZE, parts
