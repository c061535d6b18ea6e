"""Finding a network's weights in a checkpoint, under whatever names its wrappers gave them."""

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
from pacsmooth.nets.loading.checkpoint_files import read_tensors
from pacsmooth.nets.modules import load_state
from pacsmooth.runtime.errors import InputError

# Giving a checkpoint's tensors the names that `load_state_dict` would give them.
#
# Layers have hooks that accept the names of their earlier versions, as `weight_norm` does for `weight_g`.

# A hook may split one tensor into so many, as for a query, a key and a value.
_MOST_PARTS = 3


def with_current_names(network: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a checkpoint's tensors, renamed under each prefix that could hold the network's weights."""
    count, renamed = len(list(network.parameters())), dict(tensors)
    # The checkpoint may be that of a network inside wrappers.
    roots = [layer for layer in network.modules() if len(list(layer.parameters())) == count]
    for prefix, state in _by_prefix(tensors).items():
        for root in roots if _MOST_PARTS * len(state) >= count else ():
            with suppress(Exception):  # A hook may refuse the tensors of a wrong prefix in any way.
                taken, unknown = _dry_load(root, state)
                if replaced := state.keys() - taken.keys() - unknown:
                    renamed |= {prefix + name: taken[name] for name in taken.keys() - state.keys()}
                    for name in replaced:
                        renamed.pop(prefix + name, None)
    return renamed


def _by_prefix(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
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
        for name in (prefix + own for own in chain(layer._parameters, layer._buffers)):
            if name in offered:
                taken[name] = offered.pop(name)

    with ExitStack() as hooks:
        for layer in network.modules():
            hooks.enter_context(layer.register_load_state_dict_pre_hook(take))
        unknown = network.load_state_dict(state, strict=False).unexpected_keys
    return taken, set(unknown)


# What DataParallel and torch.compile put into names, at any depth.
_WRAPPERS = {"module", "_orig_mod"}
_AVERAGED = re.compile(r"(^|[._])(ema|swa|averaged?|shadow)([._]|$)", re.IGNORECASE)
# What a training script saves right beside the weights.
_OF_TRAINING = re.compile(r"loss|criterion|metric|accuracy|averag|optim|sched|epoch|step|rng|best|^ema|_ema")
# Where it keeps what is not worth a word.
_ROUTINE = re.compile(r"optim|sched|rng|scaler|loops|callbacks")


@dataclass(frozen=True)
class _Match:
    """The file's names after `prefix` are the network's after `own_prefix`."""

    prefix: str
    own_prefix: str

    def source(self, name: str) -> str:
        """The file's name for one of the network's, or "" for a name outside `own_prefix`."""
        name = _plain(name)
        return self.prefix + name.removeprefix(self.own_prefix) if name.startswith(self.own_prefix) else ""

    def tensors(self, names: Iterable[str], found: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The file's tensor for each of these names of the network's that has one."""
        return {name: found[self.source(name)] for name in names if self.source(name) in found}

    @property
    def key(self) -> str:
        return self.prefix.removesuffix(".")


def load_weights(network: nn.Module, path: Path, key: str | None = None) -> list[str]:
    """Load the file's weights, and return notes on what was decided. `key` chooses among several sets."""
    own, tensors = network.state_dict(keep_vars=True), read_tensors(path)
    found = {_plain(name): tensor for name, tensor in tensors.items()}
    if len(found) < len(tensors):
        raise InputError(f"{path} holds weights both with and without a wrapper's prefix. Save only one set.")
    needed = [name for name, _ in network.named_parameters()] or list(own)
    matches = _best_matches(own, needed, found)
    if len(matches[0].tensors(own, found)) < len(own):
        found = with_current_names(network, found)
        matches = _best_matches(own, needed, found)
    match, notes = _choose(path, matches, found, own, key)

    # safetensors keeps only one name of a tied weight.
    loaded = {id(own[name]): tensor for name, tensor in match.tensors(own, found).items()}
    absent = [
        name for name in own if id(own[name]) not in loaded and not name.endswith("num_batches_tracked")
    ]
    missing = [name for name in absent if match.source(name)]
    left = sorted(found.keys() - set(map(match.source, own)))
    inside = [name.removeprefix(match.prefix) for name in left if name.startswith(match.prefix)]
    unknown = [name for name in inside if not _OF_TRAINING.search(name.partition(".")[0])]
    problems = {"lacks": missing, "has the unknown": unknown}
    faults = [f"{problem} {quoted(names)}" for problem, names in problems.items() if names]
    if faults:
        cure = "Check --model (in a config, `model`)"
        raise InputError(f"{path} does not fit the model: it {' and '.join(faults)}. {cure}.")
    try:
        load_state(network, {name: loaded.get(id(tensor), tensor) for name, tensor in own.items()})
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        cure = _cure_for_shapes(own, match.tensors(needed, found))
        raise InputError(f"{path} does not fit the model: {cause} {cure}") from None
    if absent:
        notes.append(f"{path.name} has no {quoted(absent)}, so the model keeps its own.")
    unused = [name for name in left if not (_ROUTINE.search(name) or _AVERAGED.search(name))]
    if unused:
        notes.append(f"{path.name} also holds {quoted(unused)}, which the model does not use.")
    return notes


def _cure_for_shapes(own: Mapping[str, Tensor], loaded: Mapping[str, Tensor]) -> str:
    """What to change. The last weight that differs shows whether it is the classes or the images."""
    shapes = [(tensor.shape, own[name].shape) for name, tensor in loaded.items()]
    saved, made = next(((a, b) for a, b in reversed(shapes) if a != b), ((), ()))
    if saved and made and saved[0] > 1 and saved[0] != made[0]:
        return (
            f"It seems to have {saved[0]:,} classes where the model has {made[0]:,}. If so, name all "
            f"{saved[0]:,} in order with --classes (in a config, the source's key). Otherwise check --model."
        )
    return "Give the shape of image that it was trained on with --resize and --channels, or check --model."


def _best_matches(own: Mapping[str, Tensor], needed: list[str], found: Mapping[str, Tensor]) -> list[_Match]:
    """The matches that find most of the needed weights, in their shapes if possible."""
    names = [_plain(name) for name in needed]
    columns = zip(*(name.split(".")[:-1] for name in names), strict=False)
    shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, columns)]
    candidates = dict.fromkeys(
        _Match(prefix, own_prefix)
        for depth in range(len(shared) + 1)
        for own_prefix in ["".join(f"{part}." for part in shared[:depth])]
        for name in dict.fromkeys(names[:1] + names[-1:])
        for prefix in _prefixes_before(name.removeprefix(own_prefix), found)
    )

    def score(match: _Match) -> tuple[int, int, int]:
        pairs = [(own[name], tensor) for name, tensor in match.tensors(needed, found).items()]
        return len(pairs), sum(a.shape == b.shape for a, b in pairs), -len(match.own_prefix)

    scores = {match: score(match) for match in candidates}
    return [match for match in scores if scores[match] == max(scores.values())] or [_Match("", "")]


def _prefixes_before(end: str, names: Mapping[str, Tensor]) -> Iterator[str]:
    return (name.removesuffix(end) for name in names if f".{name}".endswith(f".{end}"))


def _choose(
    path: Path, matches: list[_Match], found: Mapping[str, Tensor], own: Mapping[str, Tensor], key: str | None
) -> tuple[_Match, list[str]]:
    def are_equal(first: _Match, second: _Match) -> bool:
        pairs = ((found.get(first.source(name)), found.get(second.source(name))) for name in own)
        return all(a is b or (a is not None and b is not None and torch.equal(a, b)) for a, b in pairs)

    keys = quoted([match.key for match in matches], 6)
    if key is None:
        chosen = [match for match in matches if not _AVERAGED.search(match.key)] or matches
    else:
        exact = [match for match in matches if match.key == _plain(key)]
        chosen = exact or [match for match in matches if f".{_plain(key)}." in f".{match.prefix}"]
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


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)
