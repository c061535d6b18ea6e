"""Finding a network's weights in a checkpoint, under whatever names its wrappers gave them."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path

import torch
from torch import Tensor, nn

from pacsmooth.data.names import quoted
from pacsmooth.nets.fine_tuning import replaced_layers
from pacsmooth.nets.loading.checkpoint_files import read_tensors
from pacsmooth.nets.modules import load_state
from pacsmooth.runtime.errors import InputError

log = logging.getLogger(__name__)

# DataParallel and torch.compile put these parts into names, at any depth.
_WRAPPERS = {"module", "_orig_mod"}
_AVERAGED = re.compile(r"(^|[._])(ema|swa|averaged?|shadow)([._]|$)", re.IGNORECASE)
# A training script saves such entries right beside the weights, so they do not count as unknown weights.
_TRAINING_STATE = re.compile(
    r"loss|criterion|metric|accuracy|averag|optim|sched|epoch|step|rng|best|^ema|_ema"
)
# Unused entries with such names are not worth a note.
_ROUTINE = re.compile(r"optim|sched|rng|scaler|loops|callbacks")
# A loading hook may split one tensor into this many, as for a query, a key and a value.
_MAX_PARTS = 3


def load_weights(
    network: nn.Module,
    path: Path,
    key: str | None = None,
    may_lack: bool = False,
    is_fine_tuned: bool = False,
) -> list[str]:
    """Load a checkpoint into the network, and return notes on weights that were chosen, absent or unused.

    `key` chooses among several sets of weights in the file, by the dotted prefix of their names, such as
    "state_dict". With `may_lack`, the network may have further weights, such as new adapters, which keep
    their initial values. A network that `is_fine_tuned` may also have dropped a stage, or have a head for
    other classes. Raise InputError if the file does not fit.
    """
    state, tensors = network.state_dict(keep_vars=True), read_tensors(path)
    saved = {_without_wrappers(name): tensor for name, tensor in tensors.items()}
    if len(saved) < len(tensors):
        raise InputError(f"{path} holds weights both with and without a wrapper's prefix. Save only one set.")
    needed = [name for name, _ in network.named_parameters()] or list(state)
    matches = _best_matches(state, needed, saved)
    if len(matches[0].tensors(state, saved)) < len(state):
        saved = _renamed_by_hooks(network, saved)
        matches = _best_matches(state, needed, saved, may_lack)
    match, notes = _choose_match(path, matches, saved, state, key)
    if is_fine_tuned:
        replaced = tuple(
            f"{match.saved_name(each)}." for each in replaced_layers(network, match.tensors(state, saved))
        )
        saved = {name: tensor for name, tensor in saved.items() if not name.startswith(replaced)}

    # safetensors keeps only one name of a tied weight.
    loaded = {id(state[name]): tensor for name, tensor in match.tensors(state, saved).items()}
    absent = [
        name for name in state if id(state[name]) not in loaded and not name.endswith("num_batches_tracked")
    ]
    missing = [name for name in absent if match.saved_name(name)]
    left_over = sorted(saved.keys() - set(map(match.saved_name, state)))
    inside = [name.removeprefix(match.prefix) for name in left_over if name.startswith(match.prefix)]
    unknown = [name for name in inside if not _TRAINING_STATE.search(name.partition(".")[0])]
    unused = [name for name in left_over if not (_ROUTINE.search(name) or _AVERAGED.search(name))]
    # A file that has weights to spare and lacks others was made for another network.
    is_extended = may_lack and loaded and not unknown and all(map(_TRAINING_STATE.search, unused))
    problems = {"lacks": [] if is_extended else missing, "has the unknown": unknown}
    faults = [f"{problem} {quoted(names)}" for problem, names in problems.items() if names]
    if faults:
        cure = "Check --model (in a config, `model`)"
        raise InputError(f"{path} does not fit the model: it {' and '.join(faults)}. {cure}.")
    try:
        load_state(network, {name: loaded.get(id(tensor), tensor) for name, tensor in state.items()})
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        cure = _cure_for_shapes(state, match.tensors(needed, saved))
        raise InputError(f"{path} does not fit the model: {cause} {cure}") from None
    if absent:
        log.info(f"These weights are not in {path.name}, and keep their initial values: {', '.join(absent)}.")
        notes.append(f"{path.name} has no {quoted(absent)}, so the model keeps its own.")
    if unused:
        notes.append(f"{path.name} also holds {quoted(unused)}, which the model does not use.")
    return notes


@dataclass(frozen=True)
class _PrefixMatch:
    """A pairing of names: the file's names after `prefix` are the network's after `network_prefix`."""

    prefix: str
    network_prefix: str

    def saved_name(self, name: str) -> str:
        """Return a weight's name in the checkpoint: `name` with the file's prefix in place of the network's.

        The result is "" if `name` does not start with `network_prefix`.
        """
        name = _without_wrappers(name)
        if not name.startswith(self.network_prefix):
            return ""
        return self.prefix + name.removeprefix(self.network_prefix)

    def tensors(self, names: Iterable[str], saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Map each of the network's `names` to its tensor in `saved`, and leave out those that have none."""
        return {name: saved[self.saved_name(name)] for name in names if self.saved_name(name) in saved}

    @property
    def key(self) -> str:
        """The file's prefix without its last dot, which is how --weights-key names this set of weights."""
        return self.prefix.removesuffix(".")


def _cure_for_shapes(state: Mapping[str, Tensor], loaded: Mapping[str, Tensor]) -> str:
    """Return advice for `loaded` weights whose shapes differ from those in the network's `state`.

    The last weight that differs shows whether the classes or the images' shape must change.
    """
    shapes = [(tensor.shape, state[name].shape) for name, tensor in loaded.items()]
    saved, made = next(((a, b) for a, b in reversed(shapes) if a != b), ((), ()))
    if saved and made and saved[0] > 1 and saved[0] != made[0]:
        return (
            f"It seems to have {saved[0]:,} classes where the model has {made[0]:,}. If so, name all "
            f"{saved[0]:,} in order with --classes (in a config, the source's key). Otherwise check --model."
        )
    return "Give the shape of image that it was trained on with --resize and --channels, or check --model."


def _best_matches(
    state: Mapping[str, Tensor], needed: list[str], saved: Mapping[str, Tensor], may_lack: bool = False
) -> list[_PrefixMatch]:
    """Return the pairs of name prefixes (file's, network's) that find most `needed` weights in `saved`.

    `state` is the network's state dict, and `saved` is the checkpoint's. A tie goes to more fitting shapes,
    and then to the shorter network prefix. If no weight is found, the result is the one pair of empty
    prefixes. Prefixes are sought before the first and the last weight, or before each if the file `may_lack`
    those two.
    """
    names = [_without_wrappers(name) for name in needed]
    columns = zip(*(name.split(".")[:-1] for name in names), strict=False)
    shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, columns)]
    candidates = dict.fromkeys(
        _PrefixMatch(prefix, network_prefix)
        for depth in range(len(shared) + 1)
        for network_prefix in ["".join(f"{part}." for part in shared[:depth])]
        for name in dict.fromkeys(names if may_lack else names[:1] + names[-1:])
        for prefix in _prefixes_before(name.removeprefix(network_prefix), saved)
    )

    def score(match: _PrefixMatch) -> tuple[int, int, int]:
        """Return (the weights found, those of the right shape, minus the network prefix's length)."""
        pairs = [(state[name], tensor) for name, tensor in match.tensors(needed, saved).items()]
        return len(pairs), sum(a.shape == b.shape for a, b in pairs), -len(match.network_prefix)

    scores = {match: score(match) for match in candidates}
    return [match for match in scores if scores[match] == max(scores.values())] or [_PrefixMatch("", "")]


def _prefixes_before(end: str, names: Mapping[str, Tensor]) -> Iterator[str]:
    """Yield the prefix, empty or ending in a dot, of each name whose last dotted parts are `end`."""
    return (name.removesuffix(end) for name in names if f".{name}".endswith(f".{end}"))


def _choose_match(
    path: Path,
    matches: list[_PrefixMatch],
    saved: Mapping[str, Tensor],
    state: Mapping[str, Tensor],
    key: str | None,
) -> tuple[_PrefixMatch, list[str]]:
    """Choose among the sets of weights in the checkpoint `path`, and return (the choice, notes for the user).

    Each match is a name prefix under which the file's `saved` tensors fit the network's `state`. The one that
    `key` names is chosen, or else one that is no moving average, if there is such a one. Raise InputError if
    `key` names no match, or if several with different tensors remain.
    """

    def are_equal(first: _PrefixMatch, second: _PrefixMatch) -> bool:
        """Return whether two matches give equal tensors, or none, for each weight of the network."""
        pairs = ((saved.get(first.saved_name(name)), saved.get(second.saved_name(name))) for name in state)
        return all(a is b or (a is not None and b is not None and torch.equal(a, b)) for a, b in pairs)

    keys = quoted([match.key for match in matches], 6)
    if key is None:
        chosen = [match for match in matches if not _AVERAGED.search(match.key)] or matches
    else:
        exact = [match for match in matches if match.key == _without_wrappers(key)]
        chosen = exact or [match for match in matches if f".{_without_wrappers(key)}." in f".{match.prefix}"]
    if not chosen or not all(are_equal(chosen[0], other) for other in chosen[1:]):
        raise InputError(
            f"{path} has weights for this model under {keys}. Name one with --weights-key (in a config, "
            "`checkpoint_key`)."
        )
    note = f"The weights are those under '{chosen[0].key}' in {path.name}"
    others = [match.key for match in matches if match is not chosen[0]]
    if others:
        return chosen[0], [
            f"{note}. It also has some under {quoted(others)}, which --weights-key can choose."
        ]
    return chosen[0], [f"{note}, which are averaged ones."] if _AVERAGED.search(chosen[0].key) else []


def _without_wrappers(name: str) -> str:
    """Return a dotted name without the parts that DataParallel and torch.compile add."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _renamed_by_hooks(network: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a checkpoint's tensors under the names that the network's `load_state_dict` would give them.

    Layers have hooks that accept the names of their earlier versions, as `weight_norm` does for `weight_g`.
    The hooks are tried under each prefix that could hold the network's weights.
    """
    count, renamed = len(list(network.parameters())), dict(tensors)
    # The checkpoint may be that of a network inside wrappers.
    roots = [layer for layer in network.modules() if len(list(layer.parameters())) == count]
    for prefix, state in _tensors_by_prefix(tensors).items():
        for root in roots if _MAX_PARTS * len(state) >= count else ():
            with suppress(Exception):  # A hook may refuse the tensors of a wrong prefix in any way.
                taken, unknown = _dry_load(root, state)
                if replaced := state.keys() - taken.keys() - unknown:
                    renamed |= {prefix + name: taken[name] for name in taken.keys() - state.keys()}
                    for name in replaced:
                        renamed.pop(prefix + name, None)
    return renamed


def _tensors_by_prefix(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Map each prefix of the names, the empty one too, to the tensors under it."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        for start in [0, *(place + 1 for place, letter in enumerate(name) if letter == ".")]:
            groups[name[:start]][name[start:]] = tensor
    return groups


def _dry_load(network: nn.Module, state: dict[str, Tensor]) -> tuple[dict[str, Tensor], set[str]]:
    """Return the tensors that loading would copy, by the network's names, and the names that it would refuse.

    A last hook on each layer takes the layer's tensors away, so the network stays as it is.
    """
    taken = {}

    def take(layer: nn.Module, offered: dict[str, Tensor], prefix: str, *_: object) -> None:
        """Move the layer's own parameters and buffers from `offered` into `taken`."""
        for name in (prefix + local for local in chain(layer._parameters, layer._buffers)):
            if name in offered:
                taken[name] = offered.pop(name)

    with ExitStack() as hooks:
        for layer in network.modules():
            hooks.enter_context(layer.register_load_state_dict_pre_hook(take))
        unknown = network.load_state_dict(state, strict=False).unexpected_keys
    return taken, set(unknown)
