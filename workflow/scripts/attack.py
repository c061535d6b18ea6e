"""Attack one shard of examples: for each, find the smallest listed radius at which PGD fools it."""

import numpy as np

from pacsmooth.data.images.chunks import select_examples
from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.attack import PASSES_AT_ONCE, count_radii_withstood
from pacsmooth.nets.devices import generator, to_device, to_unit_range
from pacsmooth.nets.modules import Forward
from pacsmooth.nets.posterior import Posterior
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import Progress
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import AttackSettings
from pacsmooth.steps.networks import job_device, read_model
from pacsmooth.store import artifacts, samples
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def attack(store: Store, stage: Stage[AttackSettings], checkpoint: Checkpoint) -> Json:
    """Attack this job's examples with PGD, write how many radii each withstood to falls.csv, and return {}.

    Each example gets one draw of the weights, and the draws are divided among the parallel jobs. After a
    training that diverged, no example withstands any radius.
    """
    settings, device = artifacts.attack_settings_in_l2(store, stage), job_device(checkpoint)
    examples = select_examples(
        artifacts.open_dataset(store, stage), samples.indices_for(store, stage, settings)
    )
    chosen = stage.stream.child("examples").permutation(len(examples))[: settings.examples]
    draws = np.arange(len(chosen)) % settings.weight_draws
    own_draws = np.arange(settings.shard, min(len(chosen), settings.weight_draws), settings.shards)
    withstood = np.zeros(len(chosen), np.int64)
    if not artifacts.ancestor_diverged(store, stage):
        model = read_model(store, stage.weights).to(device).requires_grad_(False)
        saved = checkpoint.load() or {"withstood": withstood, "done": np.array(0)}
        withstood, first = saved["withstood"], int(saved["done"])
        progress = Progress(stage.id, len(own_draws), first)
        with checkpoint.stopping_on_signals():
            for done, draw in enumerate(own_draws[first:].tolist(), first):
                if checkpoint.is_due():
                    checkpoint.save({"withstood": withstood, "done": np.array(done)})
                source = generator(stage.stream.child("draw", draw), device)
                forward: Forward = model
                if isinstance(model, Posterior):
                    first_image = to_unit_range(to_device(examples.images[:1], device))
                    forward = model.bind(model.sample(source), first_image)
                members = np.flatnonzero(draws == draw)
                for batch in np.array_split(members, -(-len(members) // PASSES_AT_ONCE)):
                    images = to_unit_range(to_device(examples.images[chosen[batch]], device))
                    labels = to_device(examples.labels[chosen[batch]], device)
                    outcome = count_radii_withstood(forward, images, labels, settings, source)
                    withstood[batch] = outcome.cpu().numpy()
                progress.advance()
    rows = np.column_stack([chosen, draws, withstood])[np.isin(draws, own_draws)]
    artifacts.write_csv(store.folder(stage) / artifacts.FALLS, ["example", "draw", "radii_withstood"], rows)
    return {}


if __name__ == "__main__":
    build_stage(AttackSettings, attack)
