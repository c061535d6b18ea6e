"""Take a trained model as it is, as the mean of a prior."""

from pathlib import Path

from pacsmooth.data.images.chunks import select_examples
from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.nets.loading.model_form import FileForm
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import GivenPriorSettings
from pacsmooth.steps.networks import PROBABILITY_KEY, write_prior
from pacsmooth.steps.priors import starting_network, write_split
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def take_prior(store: Store, stage: Stage[GivenPriorSettings], checkpoint: Checkpoint) -> Json:
    """Check a user's trained model, and store it unchanged as a prior's mean, together with the data split.

    Return entries for the stage's record.json, such as warnings about the model.
    """
    model, data = stage.settings.model, artifacts.open_dataset(store, stage)
    split, facts = write_split(store, stage, data)
    network, notes = starting_network(store, stage, data, check_on=select_examples(data, split["sample"]))
    form = form_of_stored_name(model)
    if isinstance(form, FileForm):
        form.copy(Path(stage.context["start"]), store.folder(stage) / model)
    else:
        facts |= write_prior(store, stage, network)
    return {
        "weights": 0,
        **facts,
        "diverged": False,
        "notes": notes,
        PROBABILITY_KEY: network.reads_probability,
    }


if __name__ == "__main__":
    build_stage(GivenPriorSettings, take_prior)
