"""Refusing a network whose answers under one draw depend on the draw that it ran under before."""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor, nn

from pacsmooth.data.names import quoted
from pacsmooth.nets.devices import generator
from pacsmooth.nets.modules import are_close
from pacsmooth.nets.purity.graph import silenced_output
from pacsmooth.nets.purity.places import (
    Place,
    Snapshot,
    changed_since,
    is_lru_cache,
    is_same_data,
    restore,
    snapshot,
    temporarily_restored,
)
from pacsmooth.nets.purity.reach import ReachableState
from pacsmooth.nets.purity.reads import ReadTracker
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream

# The earlier draws are these multiples of the later one, so that a sign or a threshold's test differs too.
_SCALES = (1, 0, 1000, -1000)
_NO_GUESS = object()


class CacheCheck:
    """A CacheCheck runs a copy of a network under several draws, to find caches that outlive a draw.

    `shared_state` is a snapshot of the places that all copies share, such as globals and class attributes.
    """

    def __init__(
        self,
        network: nn.Module,
        twin: nn.Module,
        insert_weights: Callable[[nn.Module, Mapping[str, Tensor]], nn.Module],
        weights: Mapping[str, Tensor],
        images: Tensor,
    ) -> None:
        """Prepare to test, on `images`, whether a network caches values computed from its `weights`.

        The tests use multiples of `weights` plus a little noise. `network` is the copy that runs. `twin` is
        another copy, which never runs and shows what state copies share. `insert_weights` puts weights into a
        copy.
        """
        self._network, self._twin, self._images = network, twin, images
        self._insert_weights = insert_weights
        source = generator(Stream(("recall",)), images.device)
        self._draw = {
            n: torch.empty_like(w).normal_(0, 0.02, generator=source) + w for n, w in weights.items()
        }
        # Whether a call has read a parameter that all copies share.
        self._reads_shared_parameter = False
        self._find_state()

    def refuse_filling_caches(self) -> None:
        """Raise InputError if a call fills or refreshes a cache of the weights that all copies share."""
        for gradients in (False, True) if self.shared_state else ():
            with torch.set_grad_enabled(gradients):
                self._refuse_if_remembered(
                    {}, self._run, ignored=self._state.keys() - self.shared_state.keys()
                )

    def keep_constants(self) -> None:
        """Leave in the globals and other shared state what a call writes there alike under all test weights.

        That is a constant, such as a lookup table. `shared_state` is then read anew, so that it includes
        these.
        """
        left = []
        for scale in _SCALES if self.shared_state else ():
            with temporarily_restored(self._state), torch.no_grad():
                self._run(scale)
                left.append(snapshot(changed_since(self.shared_state)))
            if not left[0]:
                return
        for place, content in left[0].items() if left else ():
            others = [each.get(place, self.shared_state[place]) for each in left[1:]]
            if all(is_same_data(content, other) for other in others):
                place.write(content)
            elif all(type(each) is dict for each in (content, place.holder, *others)):
                place.holder |= {
                    k: v for k, v in content.items() if all(is_same_data(v, o.get(k)) for o in others)
                }
        self._find_state()

    def refuse_full_caches(self, gradients: bool) -> None:
        """Raise InputError if the network holds a cache that is full already, or reads another copy's weight.

        A full cache looks like a constant, so each variable in turn is reset to see whether a call refills
        it. `gradients` says whether the calls run with gradients on.
        """
        if not (self._state or any(isinstance(each, nn.Parameter) for each in self._shared_objects.values())):
            return
        with torch.set_grad_enabled(gradients):
            # What every call writes in the layers is gone with each draw's copy, unless it was there before.
            transient = self._changes_left_by(self._run, 1, {}).keys() - self.shared_state.keys()
            for guess in self._initial_guesses():
                self._refuse_if_remembered(guess, self._run, ignored=transient - guess.keys())
            self._refuse_if_remembered({}, self._switch_modes, ignored=())
        if self._reads_shared_parameter:
            raise InputError(
                "The model reads a parameter that is not in its copy, such as through a lambda that holds "
                "the original, so it would ignore the posterior's draws. Read weights in a method, from self."
            )

    def _find_state(self) -> None:
        """Save in `_state` the content of each variable, container and array that the network can write.

        `shared_state` gets those that a second copy of the network reaches too, such as globals.
        """
        ours, theirs = ReachableState(self._network), ReachableState(self._twin)
        self._state = snapshot(ours.places.values())
        self.shared_state = {
            place: self._state[place] for key, place in ours.places.items() if key in theirs.places
        }
        self._shared_objects = {key: each for key, each in theirs.objects.items() if key in ours.objects}

    def _initial_guesses(self) -> Iterator[Snapshot]:
        """Yield guesses at a variable's value before the network first ran, as {place: content} dicts.

        Each dict resets one variable, container or array, in all the layers that have it.
        """
        groups = defaultdict(list)
        for place in self._state:
            groups[place.label, type(place), type(place.holder)].append(place)
        for places in groups.values():
            for contents in zip_longest(*(place.initial_guesses() for place in places), fillvalue=_NO_GUESS):
                pairs = zip(places, contents, strict=True)
                guess = {place: each for place, each in pairs if each is not _NO_GUESS}
                if changed_since(guess):
                    yield guess

    def _refuse_if_remembered(
        self, guess: Snapshot, earlier: Callable[[float], object], ignored: Collection[Place]
    ) -> None:
        """Raise InputError if the state that `earlier` leaves makes later outputs depend on earlier weights.

        `earlier(scale)` acts on the network under the test weights times `scale`, after the variables in
        `guess` are set to its values. What it leaves in the `ignored` variables is dropped.
        """
        states = []
        for scale in _SCALES:
            left = self._changes_left_by(earlier, scale, guess)
            states.append({place: left[place] for place in left if place not in ignored})
            if guess and not states[0]:
                return
        if not any(states):
            return
        answers = []
        for state in states:
            with temporarily_restored(self._state | state):
                answers.append(self._run(1))
        given = [each for each in answers if each is not None]
        if not all(are_close(given[0], each) for each in given[1:]):
            labels = dict.fromkeys(place.label for state in states for place in state)
            raise InputError(
                f"The model keeps values computed from its weights between calls, in {quoted(list(labels))}, "
                "so it would ignore the posterior's draws. Turn that cache off."
            )

    def _changes_left_by(self, action: Callable[[float], object], scale: float, guess: Snapshot) -> Snapshot:
        """Set the variables in `guess` to its values, run `action(scale)`, and return what that changed.

        The result maps each changed variable, container or array to its new content, and is empty if the
        action fails. The changes are undone afterwards.
        """
        caches = {
            place: place.initial_guesses()[0] for place, content in guess.items() if is_lru_cache(content)
        }
        with temporarily_restored(self._state), suppress(Exception):  # An exported program has no other mode.
            restore(guess | caches)
            before = snapshot(self._state)
            action(scale)
            return snapshot(changed_since(before)) | caches
        return {}

    def _run(self, scale: float) -> Tensor | None:
        """Return the network's flat outputs under the test weights times `scale`, or None if it fails.

        It may fail on a reset variable, or on such weights. A read of a parameter that copies share is noted.
        """
        weights = self._scaled_weights(scale)
        reads = ReadTracker(self._insert_weights(self._network, weights), weights)
        logits = None
        with suppress(Exception), silenced_output(), same_randomness(self._images.device):
            logits = reads.call(self._images)
        self._reads_shared_parameter |= any(
            isinstance(self._shared_objects.get(key), nn.Parameter) for key in reads.foreign_tensors
        )
        return logits

    def _switch_modes(self, scale: float) -> None:
        """Call `train()` and `eval()`, which may fill a cache, under the test weights times `scale`."""
        self._insert_weights(self._network, self._scaled_weights(scale)).train()
        self._network.eval()

    def _scaled_weights(self, scale: float) -> dict[str, Tensor]:
        """Return the test weights times `scale`, as new tensors that require gradients if those are on."""
        wanted = torch.is_grad_enabled()
        return {name: (scale * weight).detach().requires_grad_(wanted) for name, weight in self._draw.items()}


@contextmanager
def same_randomness(device: torch.device) -> Iterator[None]:
    """Restore the global generators of Python, NumPy and torch after the block.

    Each such block thus draws the same numbers, so that chance cannot pass for memory.
    """
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
