"""Let the shipped file answer on certified examples, as they are and under attack. No bound uses this."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pacsmooth.data.images.chunks import select_examples
from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.attack import PASSES_AT_ONCE, attack_through_shrinking
from pacsmooth.nets.composed import shrinking_of
from pacsmooth.nets.devices import CPU, generator, to_device, to_unit_range
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import Progress, log
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.stages import AuditSettings
from pacsmooth.steps.networks import job_device, read_model, read_shipped_weights
from pacsmooth.store import artifacts, samples
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# One batch of the attack holds at most about this many noisy values.
VALUES_AT_ONCE = 2**20


def audit(store: Store, stage: Stage[AuditSettings], checkpoint: Checkpoint) -> Json:
    """Write each example's label, and the file's answer at each radius, to answers.csv.

    The gradients come from the torch network that the file was made of, and the answers from the file. Each
    answer takes fresh noise, so each radius is one attempt. Return whether the network could be "attacked".
    """
    job_device(checkpoint, wants_gpu=False)
    settings, data = artifacts.attack_settings_in_l2(store, stage), artifacts.open_dataset(store, stage)
    indices = samples.indices_for(store, stage, settings)
    chosen = indices[stage.stream.child("examples").permutation(len(indices))[: settings.examples]]
    examples, shipped = select_examples(data, chosen), read_model(store, stage.weights)
    network = read_shipped_weights(store, stage.weights).requires_grad_(False)
    shrink = shrinking_of(network)

    def answer(image: Tensor, stream: Stream) -> int:
        """Return the class that the file's network votes for most on one image, which is shrunk already."""
        noise = torch.randn(settings.votes, *image.shape, generator=generator(stream, CPU))
        top, voted = shipped(image + settings.sigma / shrink.block * noise).max(1)
        return int(voted[~top.isnan()].bincount(minlength=len(data.classes))[: len(data.classes)].argmax())

    saved = checkpoint.load() or {"answers": np.zeros((0, len(settings.radii)), np.int64)}
    answers, is_attacked = saved["answers"], True
    passes = min(PASSES_AT_ONCE, VALUES_AT_ONCE // network.values_per_image(network.inner_shape))
    size = max(1, passes // settings.noise_draws)
    progress = Progress(stage.id, len(chosen), len(answers))
    with checkpoint.stopping_on_signals(), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(len(answers), len(chosen), size):
            if checkpoint.is_due():
                checkpoint.save({"answers": answers})
            images = to_unit_range(to_device(examples.images[start : start + size], CPU))
            labels, stream = torch.tensor(examples.labels[start : start + size]), stage.stream.child(start)
            attack = partial(attack_through_shrinking, network, images, labels, settings)
            try:
                changed = [attack(radius, generator(stream, CPU)) for radius in settings.radii]
            except (InputError, RuntimeError) as error:  # Such a network gives no gradient.
                log.debug(f"No attack: {error}")
                changed, is_attacked = [images] * len(settings.radii), False
            asked = shrink(torch.stack(changed, 1).flatten(0, 1))
            given = list(pool.map(answer, asked, map(stream.child, range(len(asked)))))
            answers = np.concatenate([answers, np.reshape(given, (len(images), -1))])
            progress.advance(len(images))
    columns = ["example", "label", *(f"answer_at_{radius:g}" for radius in settings.radii)]
    artifacts.write_csv(
        store.folder(stage) / artifacts.ANSWERS, columns, np.column_stack([chosen, examples.labels, answers])
    )
    return {"attacked": is_attacked}


if __name__ == "__main__":
    build_stage(AuditSettings, audit)
