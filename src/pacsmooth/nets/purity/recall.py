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
from pacsmooth.nets.modules import agree
from pacsmooth.nets.purity.graph import quietly
from pacsmooth.nets.purity.places import (
    Place,
    State,
    are_equal,
    changed_since,
    is_cache,
    restore,
    starting_from,
    state_of,
)
from pacsmooth.nets.purity.reach import Reach
from pacsmooth.nets.purity.reads import Reads
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.streams import Stream

# The earlier draws, as multiples of the later one. A sign or a test against a threshold differs in them.
_SCALES = (1, 0, 1000, -1000)
_NO_BLANK = object()


class Recall:
    """Experiments on one copy of a network. `outside` is the state that all copies share."""

    def __init__(
        self,
        network: nn.Module,
        twin: nn.Module,
        place: Callable[[nn.Module, Mapping[str, Tensor]], nn.Module],
        weights: Mapping[str, Tensor],
        images: Tensor,
    ) -> None:
        """`network` is run, and `twin` is another copy, which is not. `place` puts weights into a copy."""
        self._network, self._twin, self._place, self._images = network, twin, place, images
        source = generator(Stream(("recall",)), images.device)
        self._draw = {
            n: torch.empty_like(w).normal_(0, 0.02, generator=source) + w for n, w in weights.items()
        }
        # Whether a call has read a parameter that all copies share.
        self._borrowed = False
        self._look()

    def refuse_filling(self) -> None:
        """Refuse a cache outside the layers that a call fills or refreshes."""
        for gradients in (False, True) if self.outside else ():
            with torch.set_grad_enabled(gradients):
                self._compare({}, self._call, ignored=self._state.keys() - self.outside.keys())

    def keep_constants(self) -> None:
        """Keep what a call leaves outside the layers if every draw leaves the same, as a table or a count."""
        left = []
        for scale in _SCALES if self.outside else ():
            with starting_from(self._state), torch.no_grad():
                self._call(scale)
                left.append(state_of(changed_since(self.outside)))
            if not left[0]:
                return
        for place, content in left[0].items() if left else ():
            others = [each.get(place, self.outside[place]) for each in left[1:]]
            if all(are_equal(content, other) for other in others):
                place.write(content)
            elif all(type(each) is dict for each in (content, place.holder, *others)):
                place.holder |= {
                    k: v for k, v in content.items() if all(are_equal(v, o.get(k)) for o in others)
                }
        self._look()

    def refuse_filled(self, gradients: bool) -> None:
        """Refuse a cache that is full already. It looks like a constant until it is emptied."""
        if not (self._state or any(isinstance(each, nn.Parameter) for each in self._shared.values())):
            return
        with torch.set_grad_enabled(gradients):
            # What every call writes in the layers is gone with each draw's copy, unless it was there before.
            passing = self._left_by(self._call, 1, {}).keys() - self.outside.keys()
            for blank in self._blanks():
                self._compare(blank, self._call, ignored=passing - blank.keys())
            self._compare({}, self._switch_modes, ignored=())
        if self._borrowed:
            raise InputError(
                "The model reads a parameter that is not in its copy, such as through a lambda that holds "
                "the original, so it would ignore the posterior's draws. Read weights in a method, from self."
            )

    def _look(self) -> None:
        ours, theirs = Reach(self._network), Reach(self._twin)
        self._state = state_of(ours.places.values())
        self.outside = {
            place: self._state[place] for key, place in ours.places.items() if key in theirs.places
        }
        self._shared = {key: each for key, each in theirs.objects.items() if key in ours.objects}

    def _blanks(self) -> Iterator[State]:
        """Ways to make one variable look unused, in all layers that have it."""
        groups = defaultdict(list)
        for place in self._state:
            groups[place.label, type(place), type(place.holder)].append(place)
        for places in groups.values():
            for contents in zip_longest(*(place.blanks() for place in places), fillvalue=_NO_BLANK):
                pairs = zip(places, contents, strict=True)
                blank = {place: each for place, each in pairs if each is not _NO_BLANK}
                if changed_since(blank):
                    yield blank

    def _compare(self, blank: State, earlier: Callable[[float], object], ignored: Collection[Place]) -> None:
        """Do `earlier` under each earlier draw, and see whether what it leaves changes the later answer."""
        states = []
        for scale in _SCALES:
            left = self._left_by(earlier, scale, blank)
            states.append({place: left[place] for place in left if place not in ignored})
            if blank and not states[0]:
                return
        if not any(states):
            return
        answers = []
        for state in states:
            with starting_from(self._state | state):
                answers.append(self._call(1))
        given = [each for each in answers if each is not None]
        if not all(agree(given[0], each) for each in given[1:]):
            labels = dict.fromkeys(place.label for state in states for place in state)
            raise InputError(
                f"The model keeps values computed from its weights between calls, in {quoted(list(labels))}, "
                "so it would ignore the posterior's draws. Turn that cache off."
            )

    def _left_by(self, action: Callable[[float], object], scale: float, blank: State) -> State:
        caches = {place: place.blanks()[0] for place, content in blank.items() if is_cache(content)}
        with starting_from(self._state), suppress(Exception):  # An exported program has no other mode.
            restore(blank | caches)
            before = state_of(self._state)
            action(scale)
            return state_of(changed_since(before)) | caches
        return {}

    def _call(self, scale: float) -> Tensor | None:
        """The logits, unless the network fails, as it may on a blank or on such weights."""
        weights = self._weights(scale)
        reads = Reads(self._place(self._network, weights), weights)
        logits = None
        with suppress(Exception), quietly(), same_randomness(self._images.device):
            logits = reads.call(self._images)
        self._borrowed |= any(isinstance(self._shared.get(key), nn.Parameter) for key in reads.strangers)
        return logits

    def _switch_modes(self, scale: float) -> None:
        """Some layers fill their cache in `eval()`."""
        self._place(self._network, self._weights(scale)).train()
        self._network.eval()

    def _weights(self, scale: float) -> dict[str, Tensor]:
        wanted = torch.is_grad_enabled()
        return {name: (scale * weight).detach().requires_grad_(wanted) for name, weight in self._draw.items()}


@contextmanager
def same_randomness(device: torch.device) -> Iterator[None]:
    """Each use starts the global generators at the same point, so that chance cannot pass for memory."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
