"""Noisy votes: the inner loop of every certifier."""

import copy
import logging
import math
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pacsmooth.certifying.voting.engines import ONNX_RUNTIME, TORCH, start_engine
from pacsmooth.data.images.chunks import ImageSelection
from pacsmooth.nets import devices
from pacsmooth.nets.architectures import shrunk_shape
from pacsmooth.nets.composed import shrinking_of
from pacsmooth.nets.devices import (
    effective_precision,
    fastest_kernels,
    generator,
    inference,
    keep_freed_memory,
    to_device,
    to_unit_range,
)
from pacsmooth.nets.modules import Forward
from pacsmooth.nets.posterior import Posterior, composed_network
from pacsmooth.nets.purity.pure import PureNetwork
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Precision

log = logging.getLogger(__name__)

_SHORTEST_LOOK = 16
# ONNX Runtime serves this many trials together. In batches of one look, a small network takes 50% longer.
_ONNX_GROUP_SIZE = 16
# The most weights that a group's draws hold together (1 GB), and that one call stacks a copy of.
_MOST_OPEN_WEIGHTS, _MOST_STACKED_WEIGHTS = 2**28, 2**26
# This stream serves the calls that only test or time the network.
PROBE = Stream(("probe",))


@dataclass(frozen=True)
class Ballot:
    """A Ballot says what one trial votes on: an image's index, and the streams of its weights and noise."""

    example: int
    weights: Stream
    noise: Stream


class Voter:
    """A Voter counts the classes that a network gives to noisy copies of images.

    `open` draws the weights of a group of ballots; `count` may then be called for any number of looks.
    Noise is drawn in blocks whose size and layout follow from a rule. How a block then goes through the
    network, as `batch_size` and `channels_last` say, changes only the rounding.
    """

    def __init__(
        self,
        model: nn.Module,
        images: np.ndarray,
        sigma: float,
        device: torch.device,
        precision: Precision = "float32",
        engine: str = TORCH,
    ) -> None:
        """Prepare to classify noisy copies of `images`, with a Posterior or a fixed network in eval mode.

        The model is moved to the device. `sigma` is the noise's standard deviation, for pixels in [0, 1].
        `engine` says what runs the network: "torch" or "onnxruntime".
        """
        keep_freed_memory()
        self.model, self.device = model.to(device), device
        # A network that starts by averaging blocks of pixels gets the averages, with the noise that they
        # have.
        self._shrink = shrinking_of(composed_network(model))
        self._shape = shape = shrunk_shape(images.shape[1:], self._shrink.block)
        self._noise_std = sigma / self._shrink.block
        self.precision = effective_precision(device, precision)
        # These are the precisions of all votes so far. Resumed work may have begun on another device.
        self.precisions_used: set[str] = {self.precision}
        on_cpu = device.type == "cpu"
        self.images: Any = images if on_cpu else to_device(images, device)
        pixels = math.prod(shape)
        # A CPU is fastest on batches that fit its cache. A GPU needs many trials to fill a short look.
        values = composed_network(model).values_per_image(shape)
        self.block_size = max(4, min(512, 2**20 // values) if on_cpu else min(4096, 2**24 // values))
        self.batch_size = self.block_size
        self._mean_and_std = (
            (model.mean.detach(), model.std.detach()) if isinstance(model, Posterior) else None
        )
        weights = len(self._mean_and_std[0]) if self._mean_and_std else 1
        # Callers open at most this many ballots at a time.
        self.group_size = 1 if on_cpu else max(1, min(64, _MOST_OPEN_WEIGHTS // weights))
        self._most_stacked = _MOST_STACKED_WEIGHTS // weights
        self._buffer = torch.empty(self.block_size * pixels, device=device)
        self._abandon = threading.Event()
        self._draws: dict[Stream, Tensor] = {}
        self._bound: dict[Stream, Forward] = {}
        like = self._buffer[:pixels].view(1, *shape)
        self._function = model.function(like) if isinstance(model, Posterior) else PureNetwork(model)
        self.channels_last = self.takes_channels_last = self._runs_with_channels_last()
        self.engine = start_engine(engine, model, self._function, self._noisy_samples(), self.channels_last)
        if self.engine.name == ONNX_RUNTIME and not self._mean_and_std and self._may_share_batches():
            self.group_size = _ONNX_GROUP_SIZE
        self._probe_network()

    def arrange(self, batch_size: int, channels_last: bool) -> None:
        """Set the batch size and memory layout for the network's calls, as far as it can take them.

        No trial's noise changes.
        """
        self.batch_size = max(1, min(batch_size, self.block_size))
        if self.takes_channels_last and channels_last != self.channels_last:
            noisy = self._noisy_samples()
            self.engine = start_engine(self.engine.name, self.model, self._function, noisy, channels_last)
            self.channels_last, self._bound = channels_last, {}
            self._probe_network()

    def for_another_thread(self, abandon: threading.Event) -> Self:
        """Return a copy that shares the engine but has its own buffers, and stops once `abandon` is set."""
        twin = copy.copy(self)
        twin._buffer, twin._abandon = torch.empty_like(self._buffer), abandon
        twin._draws, twin._bound = {}, {}
        return twin

    def restricted_to(self, examples: np.ndarray) -> Self:
        """Return a copy of the voter that has only the images with these indices, numbered from 0."""
        twin = copy.copy(self)
        on_device = isinstance(self.images, Tensor)
        twin.images = self.images[examples] if on_device else ImageSelection([self.images], examples)
        return twin

    def open(self, ballots: Sequence[Ballot]) -> None:
        """Load the images and draw the weights for the trials that later calls of `count` will vote on.

        Each ballot holds one trial's image index, and the random streams of its weights and noise. Ballots
        with the same stream of weights share one draw, with each other and with those of the call before.
        """
        self._clean = [self._clean_image(ballot.example) for ballot in ballots]
        self._noise = [generator(ballot.noise, self.device) for ballot in ballots]
        # A fixed network has the same weights for all.
        self._streams = [ballot.weights if self._mean_and_std else PROBE for ballot in ballots]
        self._draws = {stream: draw for stream, draw in self._draws.items() if stream in self._streams}
        self._bound = {stream: forward for stream, forward in self._bound.items() if stream in self._draws}
        if self._mean_and_std:
            mean, std = self._mean_and_std
            for stream in self._streams:
                if stream not in self._draws:
                    draw = torch.empty_like(mean).normal_(generator=generator(stream, self.device))
                    self._draws[stream] = draw.mul_(std).add_(mean)

    def count(self, positions: np.ndarray, votes: int) -> np.ndarray:
        """Cast `votes` new votes for each chosen trial, and return counts of the shape (trials, classes).

        `positions` index the trials last given to `open`. A vote is the network's top class on the image plus
        fresh N(0, σ²I) noise, as in Cohen et al. (2019). A vote with NaN logits goes to no class. This method
        alone waits for the device.
        """
        if self.engine.name == ONNX_RUNTIME:
            return self._count_in_numpy(positions.tolist(), votes)
        counts: np.ndarray = self.count_on_device(positions.tolist(), votes).cpu().numpy()
        return counts

    def _count_in_numpy(self, positions: list[int], votes: int) -> np.ndarray:
        """Return (trials, classes) counts of top classes on `votes` noisy copies each, tallied in NumPy.

        `positions` index the trials last given to `open`. This serves ONNX Runtime, where torch's modes and
        small operations would take as long as a small network's few votes.
        """
        counts = np.zeros((len(positions), self.classes + 1), np.int64)
        shares = votes % _SHORTEST_LOOK == 0
        for together in self._shared_batches(positions, self.batch_size // votes if shares else 1):
            own = counts[together]
            for size in self._block_sizes(votes):
                logits = self._noisy_logits(positions[together], size).numpy()
                chosen = logits.argmax(2)
                if np.isnan(logits).any():
                    chosen[np.isnan(logits).any(2)] = self.classes
                chosen += np.arange(0, own.size, own.shape[1])[:, None]
                own += np.bincount(chosen.ravel(), minlength=own.size).reshape(own.shape)
        return counts[:, :-1]

    def count_on_device(self, positions: list[int], votes: int) -> Tensor:
        """Return (trials, classes) counts of top classes on `votes` noisy copies each, left on the device.

        `positions` index the trials last given to `open`. Nothing waits for the device.
        """
        # The extra column takes the votes with NaN logits, which go to no class.
        counts = torch.zeros(len(positions), self.classes + 1, dtype=torch.int64, device=self.device)
        with inference(self.device, self.precision):
            for together in self._shared_batches(positions, self.batch_size // votes):
                for size in self._block_sizes(votes):
                    top, chosen = self._noisy_logits(positions[together], size).max(2)
                    chosen.masked_fill_(top.isnan(), self.classes)
                    counts[together].scatter_add_(1, chosen, torch.ones_like(chosen))
        return counts[:, :-1]

    def use_less_memory(self) -> bool:
        """Halve the batch size and the number of trials run at once, or return False if both are 1."""
        if self.batch_size == self.group_size == 1:
            return False
        self._draws, self._bound = {}, {}
        self.batch_size, self.group_size = max(1, self.batch_size // 2), max(1, self.group_size // 2)
        log.warning(f"Out of memory: voting in batches of {self.batch_size}.")
        return True

    def _shared_batches(self, positions: list[int], room: int) -> Iterator[slice]:
        """Yield slices of `positions`, each with up to `room` trials that go through the network together.

        `positions` index the trials last given to `open`. A slice's trials share one draw of the weights, or
        else each has a draw of its own, and these are stacked for `vmap`.
        """
        streams, start = [self._streams[position] for position in positions], 0
        room, uses = max(1, room) if self.group_size > 1 else 1, Counter(streams)
        while start < len(streams):
            ahead = streams[start : start + room]
            size = len(list(takewhile(ahead[0].__eq__, ahead)))
            if size == 1 and self._stacks_weights:
                lone = takewhile(lambda stream: uses[stream] == 1, ahead[: self._most_stacked])
                size = max(1, len(list(lone)))
            yield slice(start, start + size)
            start += size

    def _block_sizes(self, votes: int) -> Iterator[int]:
        """Yield the sizes of the noise blocks that make up `votes`. Raise CancelledError once abandoned."""
        for done in range(0, votes, self.block_size):
            if self._abandon.is_set():
                raise CancelledError
            yield min(self.block_size, votes - done)

    def _clean_image(self, example: int) -> Tensor:
        """Return one image in [0, 1] on the device: as (H, W, C) if the network takes channels last."""
        image = self._before_noise(self.images[example][None])[0]
        return image.permute(1, 2, 0).contiguous() if self.takes_channels_last else image

    def _before_noise(self, images: np.ndarray | Tensor) -> Tensor:
        """Return a batch of the voter's images in [0, 1] on the device, shrunk if the network shrinks."""
        return self._shrink(
            to_unit_range(images if isinstance(images, Tensor) else to_device(images, self.device))
        )

    def _noisy_logits(self, positions: list[int], votes: int) -> Tensor:
        """Return logits of the shape (trials, `votes`, classes), on fresh noisy copies of the trials' images.

        `positions` index the trials last given to `open`.
        """
        noisy, streams = (
            self._noisy_copies(positions, votes),
            [self._streams[position] for position in positions],
        )
        if len(set(streams)) > 1:
            draws = torch.stack([self._draws[stream] for stream in streams])
            stacked = noisy.unflatten(0, (len(positions), votes))
            logits = torch.vmap(lambda batch, draw: self._bind(draw)(batch))(stacked, draws)
        elif len(noisy) <= self.batch_size:
            logits = self._forward(streams[0], noisy)
        else:
            # A network may write its next logits where these lie.
            parts = [self._forward(streams[0], batch).clone() for batch in noisy.split(self.batch_size)]
            logits = torch.cat(parts)
        return torch.reshape(logits, (len(positions), votes, -1))

    def _noisy_copies(self, positions: list[int], votes: int) -> Tensor:
        """Return one batch with `votes` fresh noisy copies of each chosen trial's image in turn.

        `positions` index the trials last given to `open`. The batch may lie in the voter's buffer, which the
        next call overwrites.
        """
        shape = (len(positions), votes, *self._clean[0].shape)
        noisy = self._buffer[: len(positions) * votes * self._clean[0].numel()].view(shape)
        for slot, position in enumerate(positions):
            noisy[slot].normal_(0, self._noise_std, generator=self._noise[position]).add_(
                self._clean[position]
            )
        if not self.takes_channels_last:
            return noisy.flatten(0, 1)
        noisy = noisy.permute(0, 1, 4, 2, 3).flatten(0, 1)
        if not self.channels_last:
            return devices.channels_first(noisy)
        # With one channel, flattening has lost the strides that tell cuDNN the layout.
        return noisy if noisy.is_cpu else devices.channels_last(noisy)

    def _forward(self, stream: Stream, batch: Tensor) -> Tensor:
        """Return the batch's logits under the weights drawn from this stream, and cache that network."""
        if stream not in self._bound:
            self._bound[stream] = self._bind(self._draws.get(stream))
        if self.device.type == "cpu" or len(batch) < self.batch_size:
            return self._bound[stream](batch)
        # Only full batches come often enough to repay the search.
        with fastest_kernels():
            return self._bound[stream](batch)

    def _bind(self, draw: Tensor | None) -> Forward:
        """Return a function from images to logits under the flat weights `draw`, or fixed ones if None."""
        weights = (
            self.model.split_by_name(draw) if isinstance(self.model, Posterior) and draw is not None else {}
        )
        return self.engine.bind(weights)

    def _noisy_samples(self) -> Tensor:
        """Return a batch of 7 to 32 of the voter's images with fixed noise, on which to test an engine."""
        chosen = np.linspace(0, len(self.images) - 1, min(32, max(7, self.block_size))).astype(np.int64)
        clean, source = self._before_noise(self.images[chosen]), generator(PROBE, self.device)
        return clean + torch.empty_like(clean).normal_(0, self._noise_std, generator=source)

    def _runs_with_channels_last(self) -> bool:
        """Return whether the network runs on images that lie in memory with their channels last.

        The layout decides which pixel gets which noise, so the torch module is asked, whatever the engine.
        """
        pair = torch.zeros(2, *self._shape[1:], self._shape[0], device=self.device)
        try:
            with inference(self.device, self.precision):
                self._function.copy_with({})(pair.permute(0, 3, 1, 2))
        except torch.OutOfMemoryError:  # A full card must not decide the noise.
            raise
        except RuntimeError:  # The cause is typically a `view` of the activations.
            return False
        return True

    def _may_share_batches(self) -> bool:
        """Return whether trials may share a batch: it has room, and other images change no logit's bits."""
        if self.batch_size < 4 * _SHORTEST_LOOK:
            return False
        forward, look = self._bind(None), self._noisy_samples()[:_SHORTEST_LOOK]
        together = forward(torch.cat([2 * look, look, 1 - look, look])).view(4, _SHORTEST_LOOK, -1)
        return np.array_equal(forward(look).expand(2, -1, -1), together[1::2], equal_nan=True)

    def _probe_network(self) -> None:
        """Run the network to set the number of `classes`, and find whether `vmap` over weight draws works."""

        def classes(ballots: int) -> int:
            """Run `ballots` dummy trials at once, each with its own weights, and return the logits' width."""
            self.open([Ballot(0, PROBE.child(number), PROBE) for number in range(ballots)])
            with inference(self.device, self.precision):
                return self._noisy_logits(list(range(ballots)), 2).shape[2]

        self.classes = classes(1)
        # Stacked draws escape autocast, so a trial's short looks would run in another precision.
        may_stack = self._mean_and_std is not None and self.group_size > 1 and self.precision != "bfloat16"
        try:
            self._stacks_weights = may_stack and classes(2) == self.classes
        except RuntimeError:
            self._stacks_weights = False
