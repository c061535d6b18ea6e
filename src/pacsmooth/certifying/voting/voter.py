"""Noisy votes: the inner loop of every certifier."""

import copy
import logging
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
from pacsmooth.nets.devices import (
    fastest_kernels,
    generator,
    inference,
    keep_freed_memory,
    precision_on,
    to_device,
    unit_range,
)
from pacsmooth.nets.modules import Forward
from pacsmooth.nets.posterior import Posterior, composed_network
from pacsmooth.nets.purity.pure import PureNetwork
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Precision

log = logging.getLogger(__name__)

SHORTEST_LOOK = 16
# Trials that ONNX Runtime serves together. A small network takes half as long again in batches of one look.
HOST_GROUP = 16
# The most weights that a group's draws hold together (1 GB), and that one call stacks a copy of.
OPEN_WEIGHTS, STACKED_WEIGHTS = 2**28, 2**26
PROBE = Stream(("probe",))


@dataclass(frozen=True)
class Ballot:
    """An image to vote on, and where its weights and its noise come from."""

    example: int
    weights: Stream
    noise: Stream


class Voter:
    """Counts the classes that a network gives to noisy copies of images.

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
        """`model` is a Posterior or a fixed network in eval mode, and is moved to `device`."""
        keep_freed_memory()
        self.model, self.sigma, self.device = model.to(device), sigma, device
        self.precision = precision_on(device, precision)
        # Of all the votes behind its counts. Work that was resumed may have begun on another device.
        self.precisions_used: set[str] = {self.precision}
        on_cpu = device.type == "cpu"
        self.images: Any = images if on_cpu else to_device(images, device)
        pixels = images[0].size
        # A CPU is fastest on batches that fit its cache. A GPU needs many trials to fill a short look.
        inside = composed_network(model).values_per_image(images.shape[1:])
        self.block_size = max(4, min(512, 2**20 // inside) if on_cpu else min(4096, 2**24 // inside))
        self.batch_size = self.block_size
        self._gaussian = (model.mean.detach(), model.std.detach()) if isinstance(model, Posterior) else None
        weights = len(self._gaussian[0]) if self._gaussian else 1
        self.group_size = 1 if on_cpu else max(1, min(64, OPEN_WEIGHTS // weights))
        self._most_stacked = STACKED_WEIGHTS // weights
        self._buffer = torch.empty(self.block_size * pixels, device=device)
        self._abandon = threading.Event()
        self._draws: dict[Stream, Tensor] = {}
        self._bound: dict[Stream, Forward] = {}
        like = self._buffer[:pixels].view(1, *images.shape[1:])
        self._function = model.function(like) if isinstance(model, Posterior) else PureNetwork(model)
        self.channels_last = self.takes_channels_last = self._runs_with_channels_last()
        self.engine = start_engine(engine, model, self._function, self._some_noisy(), self.channels_last)
        if self.engine.name == ONNX_RUNTIME and not self._gaussian and self._may_share_batches():
            self.group_size = HOST_GROUP
        self._probe()

    def arrange(self, batch_size: int, channels_last: bool) -> None:
        """Feed the network in this way from now on, as far as it can be. No trial's noise changes."""
        self.batch_size = max(1, min(batch_size, self.block_size))
        if self.takes_channels_last and channels_last != self.channels_last:
            noisy = self._some_noisy()
            self.engine = start_engine(self.engine.name, self.model, self._function, noisy, channels_last)
            self.channels_last, self._bound = channels_last, {}
            self._probe()

    def for_another_thread(self, abandon: threading.Event) -> Self:
        """It shares the engine, and stops in mid-trial once `abandon` is set."""
        twin = copy.copy(self)
        twin._buffer, twin._abandon = torch.empty_like(self._buffer), abandon
        twin._draws, twin._bound = {}, {}
        return twin

    def on(self, examples: np.ndarray) -> Self:
        """The same voter, for only these of its images."""
        twin = copy.copy(self)
        on_device = isinstance(self.images, Tensor)
        twin.images = self.images[examples] if on_device else ImageSelection([self.images], examples)
        return twin

    def open(self, ballots: Sequence[Ballot]) -> None:
        """Ballots with one stream of weights share one draw, with each other and with the group before."""
        self._clean = [self._image(ballot.example) for ballot in ballots]
        self._noise = [generator(ballot.noise, self.device) for ballot in ballots]
        # A fixed network has the same weights for all.
        self._streams = [ballot.weights if self._gaussian else PROBE for ballot in ballots]
        self._draws = {stream: draw for stream, draw in self._draws.items() if stream in self._streams}
        self._bound = {stream: forward for stream, forward in self._bound.items() if stream in self._draws}
        if self._gaussian:
            mean, std = self._gaussian
            for stream in self._streams:
                if stream not in self._draws:
                    draw = torch.empty_like(mean).normal_(generator=generator(stream, self.device))
                    self._draws[stream] = draw.mul_(std).add_(mean)

    def count(self, positions: np.ndarray, votes: int) -> np.ndarray:
        """`votes` new votes for each of these open ballots, by class. This alone waits for the device."""
        if self.engine.name == ONNX_RUNTIME:
            return self._count_on_host(positions.tolist(), votes)
        counts: np.ndarray = self.count_on_device(positions.tolist(), votes).cpu().numpy()
        return counts

    def _count_on_host(self, positions: list[int], votes: int) -> np.ndarray:
        """Without torch's modes and small operations, which take a small network as long as a short look."""
        counts = np.zeros((len(positions), self.classes + 1), np.int64)
        shares = votes % SHORTEST_LOOK == 0
        for together in self._companies(positions, self.batch_size // votes if shares else 1):
            own = counts[together]
            for size in self._blocks(votes):
                logits = self._logits(positions[together], size).numpy()
                chosen = logits.argmax(2)
                if np.isnan(logits).any():
                    chosen[np.isnan(logits).any(2)] = self.classes
                chosen += np.arange(0, own.size, own.shape[1])[:, None]
                own += np.bincount(chosen.ravel(), minlength=own.size).reshape(own.shape)
        return counts[:, :-1]

    def count_on_device(self, positions: list[int], votes: int) -> Tensor:
        # The extra column takes the votes with NaN logits, which go to no class.
        counts = torch.zeros(len(positions), self.classes + 1, dtype=torch.int64, device=self.device)
        with inference(self.device, self.precision):
            for together in self._companies(positions, self.batch_size // votes):
                for size in self._blocks(votes):
                    top, chosen = self._logits(positions[together], size).max(2)
                    chosen.masked_fill_(top.isnan(), self.classes)
                    counts[together].scatter_add_(1, chosen, torch.ones_like(chosen))
        return counts[:, :-1]

    def use_less_memory(self) -> bool:
        """Halve the batch and the group, if there is anything left to halve."""
        if self.batch_size == self.group_size == 1:
            return False
        self._draws, self._bound = {}, {}
        self.batch_size, self.group_size = max(1, self.batch_size // 2), max(1, self.group_size // 2)
        log.warning(f"Out of memory: voting in batches of {self.batch_size}.")
        return True

    def _companies(self, positions: list[int], room: int) -> Iterator[slice]:
        """Up to `room` ballots for each call: those that share a draw, or else a stack of lone draws."""
        streams, start = [self._streams[position] for position in positions], 0
        room, pairs = max(1, room) if self.group_size > 1 else 1, Counter(streams)
        while start < len(streams):
            ahead = streams[start : start + room]
            size = len(list(takewhile(ahead[0].__eq__, ahead)))
            if size == 1 and self._stacks_weights:
                lone = takewhile(lambda stream: pairs[stream] == 1, ahead[: self._most_stacked])
                size = max(1, len(list(lone)))
            yield slice(start, start + size)
            start += size

    def _blocks(self, votes: int) -> Iterator[int]:
        for done in range(0, votes, self.block_size):
            if self._abandon.is_set():
                raise CancelledError
            yield min(self.block_size, votes - done)

    def _image(self, example: int) -> Tensor:
        image = self.images[example]
        image = unit_range(image if isinstance(image, Tensor) else to_device(image, self.device))
        return image.permute(1, 2, 0).contiguous() if self.takes_channels_last else image

    def _logits(self, members: list[int], votes: int) -> Tensor:
        noisy, streams = self._noisy(members, votes), [self._streams[member] for member in members]
        if len(set(streams)) > 1:
            draws = torch.stack([self._draws[stream] for stream in streams])
            stacked = noisy.unflatten(0, (len(members), votes))
            logits = torch.vmap(lambda batch, draw: self._bind(draw)(batch))(stacked, draws)
        elif len(noisy) <= self.batch_size:
            logits = self._forward(streams[0], noisy)
        else:
            # A network may write its next logits where these lie.
            parts = [self._forward(streams[0], batch).clone() for batch in noisy.split(self.batch_size)]
            logits = torch.cat(parts)
        return torch.reshape(logits, (len(members), votes, -1))

    def _noisy(self, members: list[int], votes: int) -> Tensor:
        """One batch, with the copies of each member in turn."""
        shape = (len(members), votes, *self._clean[0].shape)
        noisy = self._buffer[: len(members) * votes * self._clean[0].numel()].view(shape)
        for slot, member in enumerate(members):
            noisy[slot].normal_(0, self.sigma, generator=self._noise[member]).add_(self._clean[member])
        if not self.takes_channels_last:
            return noisy.flatten(0, 1)
        noisy = noisy.permute(0, 1, 4, 2, 3).flatten(0, 1)
        if not self.channels_last:
            return devices.channels_first(noisy)
        # With one channel, flattening has lost the strides that tell cuDNN the layout.
        return noisy if noisy.is_cpu else devices.channels_last(noisy)

    def _forward(self, stream: Stream, batch: Tensor) -> Tensor:
        if stream not in self._bound:
            self._bound[stream] = self._bind(self._draws.get(stream))
        if self.device.type == "cpu" or len(batch) < self.batch_size:
            return self._bound[stream](batch)
        # Only full batches come often enough to repay the search.
        with fastest_kernels():
            return self._bound[stream](batch)

    def _bind(self, draw: Tensor | None) -> Forward:
        weights = self.model.named(draw) if isinstance(self.model, Posterior) and draw is not None else {}
        return self.engine.bind(weights)

    def _some_noisy(self) -> Tensor:
        chosen = np.linspace(0, len(self.images) - 1, min(32, max(7, self.block_size))).astype(np.int64)
        clean = self.images[chosen]
        clean = unit_range(clean if isinstance(clean, Tensor) else to_device(clean, self.device))
        source = generator(PROBE, self.device)
        return clean + torch.empty_like(clean).normal_(0, self.sigma, generator=source)

    def _runs_with_channels_last(self) -> bool:
        """The layout decides which pixel gets which noise, so the module is asked, whatever runs it."""
        pair = torch.zeros(2, *self.images.shape[2:], self.images.shape[1], device=self.device)
        try:
            with inference(self.device, self.precision):
                self._function.copy_with({})(pair.permute(0, 3, 1, 2))
        except torch.OutOfMemoryError:  # A full card must not decide the noise.
            raise
        except RuntimeError:  # Typically a `view` of the activations.
            return False
        return True

    def _may_share_batches(self) -> bool:
        """Trials may fill each other's short looks only if company changes no bit of an image's logits."""
        if self.batch_size < 4 * SHORTEST_LOOK:
            return False
        forward, look = self._bind(None), self._some_noisy()[:SHORTEST_LOOK]
        together = forward(torch.cat([2 * look, look, 1 - look, look])).view(4, SHORTEST_LOOK, -1)
        return np.array_equal(forward(look).expand(2, -1, -1), together[1::2], equal_nan=True)

    def _probe(self) -> None:
        """Find the number of classes, and whether one call can serve several draws."""

        def classes(ballots: int) -> int:
            self.open([Ballot(0, PROBE.child(number), PROBE) for number in range(ballots)])
            with inference(self.device, self.precision):
                return self._logits(list(range(ballots)), 2).shape[2]

        self.classes = classes(1)
        # Stacked draws escape autocast, so a trial's short looks would run in another precision.
        may_stack = self._gaussian is not None and self.group_size > 1 and self.precision != "bfloat16"
        try:
            self._stacks_weights = may_stack and classes(2) == self.classes
        except RuntimeError:
            self._stacks_weights = False
