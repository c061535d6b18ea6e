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
    """Train a posterior on S and store it. Return the facts to record, such as whether it diverged.

    If the prior diverged, nothing is trained or stored.
    """
    if artifacts.ancestor_diverged(store, stage):
        return {"diverged": True}
    settings, data = stage.settings, artifacts.open_dataset(store, stage)
    sample = select_examples(data, artifacts.read_split(store, stage)["sample"])

    posterior = untrained_posterior(read_prior(store, stage.prior), settings)
    unread = check_posterior(posterior, sample.images, len(data.classes), CPU)

    loss, objective = LOSSES.load(settings.train.loss), OBJECTIVES.load(settings.descent.objective)
    learner = PosteriorLearner(posterior, settings.descent, len(sample), loss, objective)
    facts = run_training(store, stage, checkpoint, learner, sample)
    write_posterior(store.folder(stage), posterior)
    return facts | {
        "unread": unread,
        "diverged": facts["diverged"] or not math.isfinite(posterior.exact_kl()),
    }


if __name__ == "__main__":
    build_stage(PosteriorSettings, train_posterior)
