"""Split the training set, and learn the prior's mean from its share. Nothing here may learn from S."""

from pacsmooth.data.dataset import Examples
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.convnet import Normalize
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import log
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import LOSSES
from pacsmooth.settings.sections import Prior
from pacsmooth.settings.stages import LearnedPriorSettings
from pacsmooth.steps.fit import run_training
from pacsmooth.steps.networks import write_prior
from pacsmooth.steps.priors import network_for_posterior, write_split
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store
from pacsmooth.training.augment import automatic_warp, classes_survive_mirroring
from pacsmooth.training.batch_norm import recompute_statistics
from pacsmooth.training.learners import PriorLearner


def train_prior(store: Store, stage: Stage[LearnedPriorSettings], checkpoint: Checkpoint) -> Json:
    """Split the data, train the prior's mean on the part that the bound does not use, and store both.

    Return entries for the stage's record.json, such as whether training "diverged".
    """
    settings, data = stage.settings, artifacts.open_dataset(store, stage)
    split, facts = write_split(store, stage, data)
    examples = select_examples(data, split["share"])
    if len(examples) < 2:
        raise InputError(
            "The source has only a test part, so nothing is left to train on. Add a training part."
        )

    network, facts["notes"] = network_for_posterior(store, stage, data)
    for layer in network.modules():
        if isinstance(layer, Normalize) and not settings.start:
            layer.fit(examples.images)

    descent = _fitted_to(examples, settings.descent)
    # A library's network takes any memory layout, where a user's own might fail in a `view`.
    in_channels_last = settings.input_size and form_of_stored_name(settings.model).takes_any_size(
        settings.model
    )
    learner = PriorLearner(network, descent, LOSSES.load(settings.train.loss), bool(in_channels_last))
    facts |= run_training(store, stage, checkpoint, learner, examples, descent) | {"flip": descent.flip}
    if settings.descent.regather:
        recompute_statistics(network, examples.images, settings.train, stage.stream.child("regather"))
    return facts | write_prior(store, stage, network)


def _fitted_to(examples: Examples, descent: Prior) -> Prior:
    """Return the settings with the epochs, flips and warps that the prior's training examples call for."""
    flip = descent.flip
    if flip == "auto":
        flip = classes_survive_mirroring(examples.images, examples.labels)
        if not flip:
            log.info("Training takes no flips, since a mirror changes the look of some classes.")
    warp = automatic_warp(len(examples)) if descent.warp == "auto" else descent.warp
    return descent.model_copy(update={"epochs": descent.epochs_on(len(examples)), "flip": flip, "warp": warp})


if __name__ == "__main__":
    build_stage(LearnedPriorSettings, train_prior)
