"""The training loop. Each step has its own random stream, so a resumed run equals an unbroken one."""

import logging
import math
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pacsmooth.nets.attack import noisy_log_probs, pgd
from pacsmooth.nets.composed import bare_network
from pacsmooth.nets.devices import (
    casting_to,
    fastest_kernels,
    fastest_precision,
    generator,
    kernels_in,
    seeded_global_generators,
    to_device,
    to_unit_range,
)
from pacsmooth.nets.modules import Forward, load_state
from pacsmooth.runtime.arrays import Arrays
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import Progress
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import Descent, Prior, Training
from pacsmooth.training.learners import Learner
from pacsmooth.training.muon import Muon, hidden_matrices

log = logging.getLogger(__name__)

METRICS = ("objective", "loss", "error", "kl")
# A CPU attacks fastest while the activations of one pass stay in its cache.
_CPU_ATTACK_PASSES = 128
# The learning rate rises over this share of the epochs.
_WARMUP_SHARE = 0.05


def learning_rate(descent: Descent, epoch: float) -> float:
    """Return the learning rate at this fractional epoch, under the schedule that `descent` names.

    `steps` multiplies the rate by a factor at set epochs. `linear` and `cosine` warm up, and then fall to 0.
    """
    if descent.schedule == "steps":
        decays = sum(epoch >= start for start in descent.decay_epochs)
        return descent.learning_rate * descent.decay_factor**decays
    done = epoch / descent.epochs
    rate = descent.learning_rate * min(1, 0.1 + done / _WARMUP_SHARE)
    return rate * (1 - done) if descent.schedule == "linear" else rate * (1 + math.cos(math.pi * done)) / 2


def balanced_order(labels: np.ndarray, stream: Stream) -> np.ndarray:
    """Return as many indices as there are `labels`, in a random order, with all classes equally often.

    An example of a rare class comes several times, and a common class gives a random part of its examples.
    """
    shuffled = stream.permutation(len(labels))
    their_labels = labels[shuffled]
    # The classes take turns, and each goes round its own examples.
    classes = [shuffled[their_labels == label] for label in dict.fromkeys(their_labels.tolist())]
    turns = math.ceil(len(labels) / len(classes))
    in_turns = np.stack([np.resize(examples, turns) for examples in classes], axis=1).ravel()
    return np.take(in_turns, stream.child("turns").permutation(len(labels)))


def _make_optimizers(learner: Learner, descent: Descent) -> dict[str, tuple[torch.optim.Optimizer, float]]:
    """Return {name in a checkpoint: (optimiser, its factor on the learning rate)} for the learner's weights.

    Muon takes a prior's hidden matrices if `muon_rate` is set. SGD or AdamW takes all other weights.
    """
    optimizers: dict[str, tuple[torch.optim.Optimizer, float]] = {}
    others: dict[Tensor, None] = dict.fromkeys(
        weight for weight in learner.module.parameters() if weight.requires_grad
    )
    if isinstance(descent, Prior) and descent.muon_rate and (matrices := hidden_matrices(learner.module)):
        optimizers["muon"] = (
            Muon(matrices, descent.muon_keeps_scale),
            descent.muon_rate / descent.learning_rate,
        )
        for matrix in matrices:
            del others[matrix]
    group, decay = [{"params": list(others)}], learner.weight_decay
    optimizer = (
        torch.optim.SGD(group, momentum=descent.momentum, weight_decay=decay)
        if descent.optimizer == "sgd"
        else torch.optim.AdamW(group, betas=(descent.momentum, 0.99), weight_decay=decay)
    )
    return optimizers | {"optimizer": (optimizer, 1)}


class Trainer:
    """A Trainer trains a learner under noise and the SmoothAdv attack, on the device of the labels.

    The images are a tensor on that device, or on a CPU they may be a memory map.
    """

    def __init__(
        self, learner: Learner, images: Any, labels: Tensor, train: Training, descent: Descent, stream: Stream
    ) -> None:
        """Prepare to train the `learner`'s module on `images` and `labels`, on the device of the labels.

        `images` is a tensor there, or on a CPU may be a memory map. `train` sets the noise, the attack, the
        loss, the batch size and the precision, and `descent` the optimiser, the epochs and the learning rate.
        `stream` seeds all randomness.
        """
        self.learner, self.images, self.labels = learner, images, labels
        self.train, self.descent, self.stream = train, descent, stream
        self.device = labels.device
        # None leaves the arithmetic to torch, which rounds a GPU's convolutions to TF32.
        self.precision = fastest_precision(self.device) if train.precision == "auto" else train.precision
        self.steps_per_epoch = min(math.ceil(len(images) / train.batch_size), len(images) // 2)
        self.steps_done = 0
        # A batch goes through the network in parts of at most this many images, to fit in memory.
        self.part_size = train.batch_size
        self.history = torch.zeros(descent.epochs, len(METRICS), device=self.device)
        self.optimizers = _make_optimizers(learner, descent)

    def run(self, label: str, checkpoint: Checkpoint) -> np.ndarray:
        """Train all epochs, resuming from the checkpoint, and return (objective, loss, error, KL) for each.

        If training diverges, the array ends early, on a row that is not finite. `label` names the progress
        lines.
        """
        if saved := checkpoint.load():
            self._restore(saved)
        progress = Progress(label, self.descent.epochs * self.steps_per_epoch, self.steps_done)
        for epoch in range(self.steps_done // self.steps_per_epoch, self.descent.epochs):
            order = to_device(self._order_of(epoch), self.device)
            # The batches are nearly equal, since a last batch of one image would break BatchNorm.
            for batch in order.tensor_split(self.steps_per_epoch)[self.steps_done % self.steps_per_epoch :]:
                if checkpoint.is_due():
                    checkpoint.save(self._checkpoint_arrays())
                self.history[epoch] += self.step(batch) / self.steps_per_epoch
                progress.advance()
            metrics = self.history[epoch].tolist()
            summary = ", ".join(f"{name} {value:.4g}" for name, value in zip(METRICS, metrics, strict=True))
            log.debug(f"{label}: epoch {epoch + 1}: {summary}")
            if not all(map(math.isfinite, metrics)):
                return self.history[: epoch + 1].cpu().numpy()
        return self.history.cpu().numpy()

    def _order_of(self, epoch: int) -> np.ndarray:
        """Return the indices of the examples that this epoch trains on, in their order."""
        stream = self.stream.child("order", epoch)
        if isinstance(self.descent, Prior) and self.descent.balance:
            return balanced_order(self.labels.cpu().numpy(), stream)
        return stream.permutation(len(self.images))

    def step(self, batch: Tensor) -> Tensor:
        """Take an optimiser step on the examples with these indices, and return (objective, loss, error, KL).

        Nothing waits for the device. If memory runs out, this batch and later ones are taken in smaller
        parts.
        """
        while (metrics := self._try_gradients(batch)) is None:
            self.part_size = math.ceil(self.part_size / 2)
            log.warning(f"Out of memory: taking each batch in parts of {self.part_size} images.")
        rate = learning_rate(self.descent, self.steps_done / self.steps_per_epoch)
        for optimizer, factor in self.optimizers.values():
            optimizer.param_groups[0]["lr"] = factor * rate
            optimizer.step()
        self.steps_done += 1
        return metrics

    def _try_gradients(self, batch: Tensor) -> Tensor | None:
        """Compute the gradients on the examples with these indices, and return (objective, loss, error, KL).

        The step's number seeds the randomness. The result is None if memory runs out while the batch can
        still be taken in smaller parts.
        """
        stream = self.stream.child("step", self.steps_done)
        rounding = kernels_in(self.device, self.precision) if self.precision else nullcontext()
        try:
            with seeded_global_generators(stream.child("dropout"), self.device), fastest_kernels(), rounding:
                return self._compute_gradients(batch, generator(stream, self.device))
        except torch.OutOfMemoryError:
            if self.part_size == 1:
                raise
            return None

    def _compute_gradients(self, batch: Tensor, source: torch.Generator) -> Tensor:
        """Attack the examples with these indices, backpropagate on noisy copies, and return the metrics.

        The metrics are (objective, loss, error, KL). As in SmoothAdv (Salman et al., 2019), the attack and
        the update use the same noise, which comes from `source`.
        """
        self.learner.module.zero_grad()
        images = self.learner.shrinking(to_unit_range(self._images_at(batch)))
        images, labels = self.learner.begin_step(images, source), self.labels[batch]
        noise = self._draw_noise(images, source)
        totals, forward = images.new_zeros(2), self._in_precision(self.learner.trained_forward)
        parts = math.ceil(len(batch) / self.part_size)
        for x, y, eps in zip(*(t.tensor_split(parts) for t in (images, labels, noise)), strict=True):
            log_probs = noisy_log_probs(forward, self._attack(x, y, eps), eps)
            losses = self.learner.losses(log_probs, y, self.train)
            if losses.shape != y.shape:
                raise InputError(f"'{self.train.loss}' must return one loss for each image, not their mean.")
            loss = losses.sum() / len(batch)
            torch.autograd.backward(loss)
            error = (log_probs.argmax(2) != y[:, None]).float().mean(1).sum() / len(batch)
            totals += torch.stack([loss.detach(), error])
        objective, kl = self.learner.end_step(totals[0])
        return torch.stack([objective, *totals, kl])

    def _in_precision(self, forward: Forward) -> Forward:
        """Return `forward`, computed in bfloat16 if that is the precision.

        The weights, the noise, the logits and so the losses and the KL all stay in float32.
        """

        def in_bfloat16(images: Tensor) -> Tensor:
            """Return the float32 logits of a pass in bfloat16."""
            with casting_to(self.device, "bfloat16"):
                return forward(images).float()

        return in_bfloat16 if self.precision == "bfloat16" else forward

    def _draw_noise(self, images: Tensor, source: torch.Generator) -> Tensor:
        """Return Gaussian noise of the shape (images, draws, C, H, W), or one draw of zeros without a σ.

        Under `paired_noise`, every second draw is the negative of the draw before it.
        """
        sigma = (self.train.sigma or 0) / self.learner.shrinking.block
        noise = images.new_zeros(len(images), self.train.noise_draws if sigma else 1, *images.shape[1:])
        if sigma and self.train.paired_noise:
            drawn = torch.empty_like(noise[:, ::2]).normal_(0, sigma, generator=source)
            noise[:, ::2], noise[:, 1::2] = drawn, -drawn[:, : noise.shape[1] // 2]
        elif sigma:
            noise.normal_(0, sigma, generator=source)
        return noise

    def _images_at(self, batch: Tensor) -> Tensor:
        """Return the images with these indices as a tensor."""
        if isinstance(self.images, Tensor):
            return self.images[batch]
        return torch.from_numpy(self.images[batch.numpy()])

    def _attack(self, images: Tensor, labels: Tensor, noise: Tensor) -> Tensor:
        """Return the images after PGD under this noise, or unchanged if the training radius is 0.

        The radius rises linearly over the warm-up epochs. Shrinking divides it by the blocks' side, as it
        does σ.
        """
        if not self.train.radius:
            return images
        warmup_steps = max(1, self.descent.warmup_epochs * self.steps_per_epoch)
        radius = (
            self.train.radius * min(1, (self.steps_done + 1) / warmup_steps) / self.learner.shrinking.block
        )
        size = max(1, _CPU_ATTACK_PASSES // noise.shape[1]) if images.is_cpu else len(images)
        parts = zip(images.split(size), labels.split(size), noise.split(size), strict=True)
        forward = self._in_precision(self.learner.forward_for_attack(images + noise[:, 0]))
        return torch.cat([pgd(forward, x, y, eps, radius, self.train.steps) for x, y, eps in parts])

    def _checkpoint_arrays(self) -> Arrays:
        """Return all that resuming needs, as named arrays: weights, optimiser states, history and step."""
        weights = bare_network(self.learner.module).state_dict()
        tensors = {f"module/{name}": value for name, value in weights.items()}
        for owner, (optimizer, _) in self.optimizers.items():
            for index, slots in optimizer.state_dict()["state"].items():
                tensors |= {f"{owner}/{index}/{name}": value for name, value in slots.items()}
        tensors |= {"history": self.history, "steps_done": torch.tensor(self.steps_done)}
        return {name: value.detach().cpu().numpy() for name, value in tensors.items()}

    def _restore(self, saved: Arrays) -> None:
        """Load the weights, optimiser states, history and step from a checkpoint's arrays."""
        module = {}
        states = {owner: optimizer.state_dict() for owner, (optimizer, _) in self.optimizers.items()}
        for key, array in saved.items():
            owner, _, name = key.partition("/")
            if owner == "module":
                module[name] = torch.from_numpy(array)
            elif owner in states:
                index, slot = name.split("/")
                states[owner]["state"].setdefault(int(index), {})[slot] = torch.from_numpy(array)
        load_state(self.learner.module, module)
        for owner, (optimizer, _) in self.optimizers.items():
            optimizer.load_state_dict(states[owner])
        self.history = to_device(saved["history"], self.device)
        self.steps_done = int(saved["steps_done"])
