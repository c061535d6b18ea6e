"""The work of one shard of attacks: for each example, the smallest listed radius at which PGD fools it."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from pacsmooth.nets.attack import Forward, pgd
from pacsmooth.nets.devices import generator, to_device, unit_range
from pacsmooth.nets.posterior import Posterior
from pacsmooth.nets.stored import job_device, read_model
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.progress import Progress
from pacsmooth.store import artifacts
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

PASSES_AT_ONCE = 256


def attack_examples(store: Store, stage: Stage, checkpoint: Checkpoint) -> Json:
    """Examples are dealt among the weight draws, and the draws among the shards."""
    settings, device = stage.settings, job_device(checkpoint)
    examples = artifacts.subset(store, stage, artifacts.dataset(store, stage))
    chosen = stage.stream.child("examples").permutation(len(examples))[: settings["examples"]]
    draws = np.arange(len(chosen)) % settings["weight_draws"]
    own_draws = artifacts.shard_of(stage, min(len(chosen), settings["weight_draws"]))
    own = np.isin(draws, own_draws)
    withstood = np.zeros(len(chosen), np.int64)
    if not artifacts.diverged(store, stage):
        posterior = read_model(store, stage.parents[0]).to(device)
        assert isinstance(posterior, Posterior)
        saved = checkpoint.load() or {"withstood": withstood, "done": np.array(0)}
        withstood, first = saved["withstood"], int(saved["done"])
        progress = Progress(stage.id, len(own_draws), first)
        with checkpoint.on_signals():
            for done, draw in enumerate(own_draws[first:].tolist(), first):
                if checkpoint.due():
                    checkpoint.save({"withstood": withstood, "done": np.array(done)})
                source = generator(stage.stream.child("draw", draw), device)
                forward = partial(posterior, weights=posterior.sample(source).detach())
                members = np.flatnonzero(draws == draw)
                for part in np.array_split(members, -(-len(members) // PASSES_AT_ONCE)):
                    images = unit_range(to_device(examples.images[chosen[part]], device))
                    labels = to_device(examples.labels[chosen[part]], device)
                    withstood[part] = radii_withstood(forward, images, labels, settings, source).cpu().numpy()
                progress.advance()
    rows = np.column_stack([chosen, draws, withstood])[own]
    artifacts.write_table(store.folder(stage) / artifacts.FALLS, ["example", "draw", "radii_withstood"], rows)
    return {}


def radii_withstood(
    forward: Forward, images: Tensor, labels: Tensor, settings: Json, source: torch.Generator
) -> Tensor:
    """How many of the increasing radii each image withstands. One that has fallen is not attacked again."""

    def noise(like: Tensor, draws: int) -> Tensor:
        empty = like.new_empty(len(like), draws, *like.shape[1:])
        return empty.normal_(generator=source).mul_(settings["sigma"])

    withstood = torch.zeros_like(labels)
    standing = torch.arange(len(labels), device=labels.device)
    for radius in settings["radii"]:
        attacked, truth = images[standing], labels[standing]
        if radius:
            attacked = pgd(
                forward, attacked, truth, noise(attacked, settings["noise_draws"]), radius, settings["steps"]
            )
        at_once, votes = max(1, PASSES_AT_ONCE // len(standing)), []
        with torch.no_grad():
            for done in range(0, settings["votes"], at_once):
                noisy = attacked[:, None] + noise(attacked, min(at_once, settings["votes"] - done))
                top, chosen = forward(noisy.flatten(0, 1)).max(1)
                votes.append(chosen.masked_fill(top.isnan(), -1).view(len(standing), -1))
        standing = standing[torch.cat(votes, 1).mode(1).values == truth]
        if not len(standing):
            break
        withstood[standing] += 1
    return withstood
