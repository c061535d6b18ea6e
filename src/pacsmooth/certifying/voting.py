"""Noisy votes: the inner loop of every certifier."""

import copy
import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from pacsmooth.certifying.engines import ONNX_RUNTIME, TORCH, start_engine
from pacsmooth.nets.devices import generator, inference, keep_freed_memory, to_device, unit_range
from pacsmooth.nets.modules import Forward
from pacsmooth.nets.posterior import Posterior
from pacsmooth.nets.pure import PureNetwork
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.fields import Precision

log = logging.getLogger(__name__)

SHORTEST_LOOK = 16
# Trials that ONNX Runtime serves together. A small network takes half as long again in batches of one look.
HOST_GROUP = 16


@dataclass(frozen=True)
class Ballot:
    """An image to vote on, and where its weights and its noise come from."""

    example: int
    weights: Stream
    noise: Stream


class Voter:
    """Counts the classes that a network gives to noisy copies of images.

    `open` draws the weights of a group of ballots, once; `count` may then be called for any number of looks.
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
        self.model, self.sigma, self.device, self.precision = model.to(device), sigma, device, precision
        on_cpu = device.type == "cpu"
        self.images = images if on_cpu else to_device(images, device)
        pixels = images[0].size
        # A CPU is fastest on batches that fit its cache. A GPU needs many trials to fill a short look.
        self.batch_size = max(4, min(512, 2**20 // pixels) if on_cpu else min(4096, 2**24 // pixels))
        self._gaussian = (model.mean.detach(), model.std.detach()) if isinstance(model, Posterior) else None
        weights = len(self._gaussian[0]) if self._gaussian else 1
        self.group_size = 1 if on_cpu else max(1, min(64, 2**28 // weights))
        self._buffer = torch.empty(self.batch_size * pixels, device=device)
        self._abandon = threading.Event()
        like = self._buffer[:pixels].view(1, *images.shape[1:])
        function = model.function(like) if isinstance(model, Posterior) else PureNetwork(model)
        self._channels_last = self._takes_channels_last(function)
        self.engine = start_engine(engine, model, function, self._some_noisy(), self._channels_last)
        if self.engine.name == ONNX_RUNTIME and not self._gaussian and self._may_share_batches():
            self.group_size = HOST_GROUP
        self._probe()

    def for_another_thread(self, abandon: threading.Event) -> Self:
        """It shares the engine, and stops in mid-trial once `abandon` is set."""
        twin = copy.copy(self)
        twin._buffer, twin._abandon = torch.empty_like(self._buffer), abandon
        return twin

    def on(self, examples: np.ndarray) -> Self:
        """The same voter, for only these of its images."""
        twin = copy.copy(self)
        twin.images = self.images[examples]
        return twin

    def open(self, ballots: Sequence[Ballot]) -> None:
        self._clean = [self._image(ballot.example) for ballot in ballots]
        self._noise = [generator(ballot.noise, self.device) for ballot in ballots]
        self._weights = []
        if self._gaussian:
            mean, std = self._gaussian
            for ballot in ballots:
                draw = torch.empty_like(mean).normal_(generator=generator(ballot.weights, self.device))
                self._weights.append(draw.mul_(std).add_(mean))
        self._bound: dict[int, Forward] = {}

    def count(self, positions: np.ndarray, votes: int) -> np.ndarray:
        """`votes` new votes for each of these open ballots, by class. This alone waits for the device."""
        if self.engine.name == ONNX_RUNTIME:
            return self._count_on_host(positions.tolist(), votes)
        counts: np.ndarray = self.count_on_device(positions.tolist(), votes).cpu().numpy()
        return counts

    def _count_on_host(self, positions: list[int], votes: int) -> np.ndarray:
        """Without torch's modes and small operations, which take a small network as long as a short look."""
        counts = np.zeros((len(positions), self.classes + 1), np.int64)
        shares = self._stacks_weights and votes % SHORTEST_LOOK == 0
        together = max(1, self.batch_size // votes) if shares else 1
        for start in range(0, len(positions), together):
            own = counts[start : start + together]
            for size in self._batches(votes):
                logits = self._logits(positions[start : start + together], size).numpy()
                chosen = logits.argmax(2)
                if np.isnan(logits).any():
                    chosen[np.isnan(logits).any(2)] = self.classes
                chosen += np.arange(0, own.size, own.shape[1])[:, None]
                own += np.bincount(chosen.ravel(), minlength=own.size).reshape(own.shape)
        return counts[:, :-1]

    def _batches(self, votes: int) -> Iterator[int]:
        for done in range(0, votes, self.batch_size):
            if self._abandon.is_set():
                raise CancelledError
            yield min(self.batch_size, votes - done)

    def count_on_device(self, positions: list[int], votes: int) -> Tensor:
        # The extra column takes the votes with NaN logits, which go to no class.
        counts = torch.zeros(len(positions), self.classes + 1, dtype=torch.int64, device=self.device)
        together = max(1, self.batch_size // votes) if self._stacks_weights else 1
        with inference(self.device, self.precision):
            for start in range(0, len(positions), together):
                members = positions[start : start + together]
                for size in self._batches(votes):
                    top, chosen = self._logits(members, size).max(2)
                    chosen.masked_fill_(top.isnan(), self.classes)
                    counts[start : start + together].scatter_add_(1, chosen, torch.ones_like(chosen))
        return counts[:, :-1]

    def use_less_memory(self) -> bool:
        """Halve the batch and the group, if there is anything left to halve."""
        if self.batch_size == self.group_size == 1:
            return False
        self._weights, self._bound = [], {}
        self.batch_size, self.group_size = max(1, self.batch_size // 2), max(1, self.group_size // 2)
        log.warning(f"Out of memory: voting in batches of {self.batch_size}.")
        return True

    def _image(self, example: int) -> Tensor:
        image = self.images[example]
        image = unit_range(image if isinstance(image, Tensor) else to_device(image, self.device))
        return image.permute(1, 2, 0).contiguous() if self._channels_last else image

    def _logits(self, members: list[int], votes: int) -> Tensor:
        shape = (len(members), votes, *self._clean[0].shape)
        noisy = self._buffer[: len(members) * votes * self._clean[0].numel()].view(shape)
        for slot, member in enumerate(members):
            noisy[slot].normal_(0, self.sigma, generator=self._noise[member]).add_(self._clean[member])
        if self._channels_last:
            noisy = noisy.permute(0, 1, 4, 2, 3)
        if len(members) > 1 and self._weights:
            draws = torch.stack([self._weights[member] for member in members])
            logits = torch.vmap(lambda batch, draw: self._bind(draw)(batch))(noisy, draws)
        else:
            key = members[0] if self._weights else 0
            if key not in self._bound:
                self._bound[key] = self._bind(self._weights[key] if self._weights else None)
            logits = self._bound[key](noisy.flatten(0, 1))
        return torch.reshape(logits, (len(members), votes, -1))

    def _bind(self, draw: Tensor | None) -> Forward:
        weights = self.model.named(draw) if isinstance(self.model, Posterior) and draw is not None else {}
        return self.engine.bind(weights)

    def _some_noisy(self) -> Tensor:
        chosen = np.linspace(0, len(self.images) - 1, min(32, max(7, self.batch_size))).astype(np.int64)
        clean = self.images[chosen]
        clean = unit_range(clean if isinstance(clean, Tensor) else to_device(clean, self.device))
        source = generator(Stream(("probe",)), self.device)
        return clean + torch.empty_like(clean).normal_(0, self.sigma, generator=source)

    def _takes_channels_last(self, function: PureNetwork) -> bool:
        """The layout decides which pixel gets which noise, so the module is asked, whatever runs it."""
        pair = torch.zeros(2, *self.images.shape[2:], self.images.shape[1], device=self.device)
        try:
            with inference(self.device, self.precision):
                function.copy_with({})(pair.permute(0, 3, 1, 2))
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
        """Find the number of classes, and whether one call can serve several trials."""

        def classes(ballots: int) -> int:
            self.open([Ballot(0, Stream(("probe",)), Stream(("probe",)))] * ballots)
            with inference(self.device, self.precision):
                return self._logits(list(range(ballots)), 2).shape[2]

        self.classes = classes(1)
        # Stacked draws escape autocast, so a trial's short looks would run in another precision.
        may_stack = self.group_size > 1 and (self.precision == "float32" or not self._gaussian)
        try:
            self._stacks_weights = may_stack and classes(2) == self.classes
        except RuntimeError:
            self._stacks_weights = False
