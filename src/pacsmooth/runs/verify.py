"""Checking a run's folder without trusting it. Each check raises InputError, naming what is wrong."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from pacsmooth.certifying.certificate import FIRST_WITH_PREMISES, Certificate
from pacsmooth.data.dataset import DESCRIPTION
from pacsmooth.data.groups.groups import Groups
from pacsmooth.data.split import split_for_both_readings, split_of
from pacsmooth.nets.loading.forms import OnnxFile
from pacsmooth.runs.folder import labelled, run_certificate
from pacsmooth.runs.trust import certifier_folder, inequality_folder
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_file
from pacsmooth.settings.stages import (
    BoundSettings,
    DataSettings,
    ExportSettings,
    RunSettings,
)
from pacsmooth.steps.bound import compute_certificate, is_older, predates_readings
from pacsmooth.store import artifacts, samples
from pacsmooth.store.outputs import MODEL, SERVER
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

# Without these, an older certificate would claim something else. Any other key may have been added since.
_ALWAYS_STATED = ("votes", "file", "log_ratio")


def check_hashes(store: Store, run: Stage[RunSettings]) -> str:
    checked = 0
    for stage in run.ancestors:
        checked += len([store.file(stage, DESCRIPTION)] if stage.has(DataSettings) else store.files(stage))
    return f"{checked} files match their hashes, and each stage was made from the ones before it"


def check_file(store: Store, export: Stage[RunSettings], folder: Path) -> str:
    """The file beside an export's certificate is the one that gets deployed, wherever the evidence lies."""
    from pacsmooth.nets.onnx.files import read_onnx
    from pacsmooth.nets.onnx.voting_graph import Voting, unwrap

    network, path = export.weights, folder / MODEL
    if not path.is_file() or hash_file(path) != store.record(network)["files"][MODEL]:
        raise InputError(f"{path} is missing, or is not the file that was certified. Export it again.")
    data, settings = artifacts.description(store, export), network.settings
    if unwrap(read_onnx(path, alone=True), path)[1] != Voting(
        settings.sigma, settings.votes, data.classes, data.preprocessing
    ):
        raise InputError(f"{path} holds another σ, votes or classes than were certified. Export it again.")
    return f"{MODEL} is the file that the trials ran on: {settings.votes:,} votes at σ={settings.sigma:g}"


def check_no_other_file(run: Stage[RunSettings], folder: Path) -> None:
    """Refuse a model.onnx beside a certificate that is not its own, where it would look certified."""
    start, path = run.prior.settings.start, folder / MODEL
    if path.is_file() and not (start and OnnxFile().content(path) == start.content):
        raise InputError(f"The certificate does not cover {path}. Move that away, or export the run.")
    if path.is_file() and (server := folder / SERVER).is_file():
        raise InputError(f"The certificate does not cover {server}. Move that away, or export the run.")


def check_split(store: Store, run: Stage[RunSettings]) -> str:
    stored, data = samples.checked_split(store, run), artifacts.description(store, run)
    split, sample = run.prior.settings.split, samples.sample_stage(run)
    members = samples.membership(store, sample) if sample and run.data.settings.group else {}
    ids = members.get("ids_of_split", members.get("ids", np.arange(data.train + data.test)))
    if run.data.settings.by_evidence or {"inherited", "by_image"} & stored.keys():
        groups = Groups(ids, ids, held_back=bool(np.any(stored.get("held_back"))))
        expected = split_for_both_readings(data.train, data.test, split, groups, stored)
    else:
        expected = split_of(data.train, data.test, split, ids)
    if not all(np.array_equal(stored.get(part, ()), indices) for part, indices in expected.items()):
        path = store.folder(run.prior) / artifacts.SPLIT
        raise InputError(f"{path} is not the random split that the settings call for.")
    n = len(stored["sample"])
    if split.unseen:
        spared = len(stored["spared"])
        return f"S is the part that was named as unseen, less {spared:,} spared images ({n:,} are left)"
    share = len(stored["share"])
    return f"the prior's share ({share:,} images) and S ({n:,}) are disjoint, and drawn at random"


def check_bounds(
    store: Store, run: Stage[RunSettings], claimed: Certificate, trust: Collection[str]
) -> Certificate:
    """The certificate under today's rules, once the claimed one follows under those that made it."""
    bound, code = run.find(BoundSettings), certifier_folder(store, run, trust)
    inequality_code = inequality_folder(store, run, trust)
    found = labelled(store, run, compute_certificate(store, bound, code, inequality_code=inequality_code))
    if run.has(ExportSettings) != bool(found.file):
        raise InputError(f"{run.id} does not stem from a bound of its own kind.")
    # A wrong KL also makes the bounds wrong, so it is named first.
    expected, stated = {"kl": found.kl} | found.to_json(), claimed.to_json()
    if is_older(run):
        expected = _as_released(expected, stated, run_certificate(store, run).to_json())
    elif predates_readings(run):  # Its premises were judged and worded by its release.
        expected = _in_format_3(expected) | {"premises": run_certificate(store, run).to_json()["premises"]}
    if difference := first_difference(stated, expected):
        raise InputError(f"The certificate{difference}.")
    return labelled(store, run, compute_certificate(store, bound, code, True)) if is_older(run) else found


def _in_format_3(found: Json) -> Json:
    return found | {"format": 3, "holdout": found["holdout"] and found["holdout"] | {"format": 3}}


def _as_released(found: Json, stated: Json, stored: Json) -> Json:
    """What an earlier release would have written: the keys that it had, and the notes in its own words."""
    kept = {key: value for key, value in found.items() if key in stated or (value and key in _ALWAYS_STATED)}
    if kept.get("holdout") and stated["holdout"] and stored.get("holdout"):
        kept["holdout"] = _as_released(kept["holdout"], stated["holdout"], stored["holdout"])
    if kept.get("test"):
        kept["test"] = {key: value for key, value in kept["test"].items() if key != "outcomes"}
    return kept | {"notes": stored["notes"], "format": min(stored["format"], FIRST_WITH_PREMISES - 1)}


def first_difference(claimed: Any, found: Any, name: str = "") -> str | None:
    """Where a claim departs from what was recomputed, as the end of a sentence."""
    if isinstance(claimed, dict) and isinstance(found, dict):
        prefix = f"{name}." if name else ""
        if added := claimed.keys() - found.keys():
            return f" has '{prefix}{min(added)}', which does not follow from the stored files"
        pairs = [(claimed.get(key), found[key], prefix + key) for key in found]
    elif isinstance(claimed, list) and isinstance(found, list) and len(claimed) == len(found):
        pairs = [(a, b, f"{name}[{i}]") for i, (a, b) in enumerate(zip(claimed, found, strict=True))]
    else:
        both_floats = isinstance(claimed, float) and isinstance(found, float)
        if math.isclose(claimed, found, rel_tol=1e-9, abs_tol=1e-12) if both_floats else claimed == found:
            return None
        return f"'s {name} is {claimed!r:.200}, but the stored files give {found!r:.200}"
    return next(filter(None, (first_difference(*pair) for pair in pairs)), None)
