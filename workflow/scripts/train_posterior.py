"""Start a Gaussian at the prior, and train it on S to lower a PAC-Bayes objective."""

import math

from pacsmooth.data.images.chunks import select_examples
from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.devices import CPU
from pacsmooth.nets.probes import check_posterior
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import LOSSES, OBJECTIVES
from pacsmooth.settings.stages import PosteriorSettings
from pacsmooth.steps.fit import run_training
from pacsmooth.steps.networks import read_prior, untrained_posterior, write_posterior
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store
from pacsmooth.training.learners import PosteriorLearner


def train_posterior(store: Store, stage: Stage[PosteriorSettings], checkpoint: Checkpoint) -> Json:
    """Train a Gaussian over the weights on the examples that the bound is computed on, and store it.

    Return entries for the stage's record.json, such as "diverged". If the prior diverged, nothing is trained
    or stored.
    """
    if artifacts.ancestor_diverged(store, stage):
        return {"diverged": True}
    settings, data = stage.settings, artifacts.open_dataset(store, stage)
    sample = select_examples(data, artifacts.read_split(store, stage)["sample"])

    posterior = untrained_posterior(read_prior(store, stage.prior), settings)
    unread = check_posterior(posterior, sample.images, len(data.classes), CPU)

    loss, objective = LOSSES.load(settings.train.loss), OBJECTIVES.load(settings.descent.objective)
    learner = PosteriorLearner(posterior, settings.descent, len(sample), loss, objective)
    facts = run_training(store, stage, checkpoint, learner, sample, settings.descent)
    write_posterior(store.folder(stage), posterior)
    return facts | {
        "unread": unread,
        "diverged": facts["diverged"] or not math.isfinite(posterior.exact_kl()),
    }


if __name__ == "__main__":
    build_stage(PosteriorSettings, train_posterior)
