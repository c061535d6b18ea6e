"""Draw the mean of a random prior. It has no share, so S is the whole training set."""

from pacsmooth.jobs.job import build_stage
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import RandomPriorSettings
from pacsmooth.steps.networks import write_prior
from pacsmooth.steps.priors import network_for_posterior, write_split
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def draw_prior(store: Store, stage: Stage[RandomPriorSettings], checkpoint: Checkpoint) -> Json:
    """Store the data split and a randomly initialised network as a prior's mean, without training it.

    Return entries for the stage's record.json, such as the number of weights.
    """
    data = artifacts.open_dataset(store, stage)
    _, facts = write_split(store, stage, data)
    network, _ = network_for_posterior(store, stage, data)
    return facts | write_prior(store, stage, network) | {"diverged": False}


if __name__ == "__main__":
    build_stage(RandomPriorSettings, draw_prior)
