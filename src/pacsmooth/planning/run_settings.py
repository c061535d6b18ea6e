"""Lay a run's settings over each other: its preset, the config's top level, its start and its own."""

from collections.abc import Sequence
from functools import cache, reduce
from pathlib import Path

from pacsmooth.bundle import BUNDLE
from pacsmooth.certifying.majority import sequential_method
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.nets.loading.forms import form_of_given_name
from pacsmooth.planning.conflicts import SCHEDULED_METHODS
from pacsmooth.runtime.errors import InputError, did_you_mean
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.choices import LOSSES, MODELS
from pacsmooth.settings.config import (
    Config,
    Settings,
    Shared,
)
from pacsmooth.settings.fields import Section
from pacsmooth.settings.layers import flatten_settings, merge_settings, read_shipped_yaml
from pacsmooth.settings.sections import Certify
from pacsmooth.settings.stored import explicit_copy
from pacsmooth.settings.validation import validate
from pacsmooth.steps.design import certifier_class

# Under `start_from`, a run takes these settings from its start, unless it sets them itself.
_TAKEN_FROM_START = {
    *("preset", "data", "split_seed", "tuning_examples"),
    *("model", "model_settings", "input_size", "drop_stage", "mean", "std", "sigma", "train"),
}


def layered_settings(
    config: Config, ancestry: list[str], overrides: Json, earlier: Sequence[Settings]
) -> tuple[Json, str | None]:
    """Return (a run's settings before validation, a hash of any recipe that was chosen for it).

    `overrides` are what the run and its bases give. `ancestry` names those bases and then the run, since a
    preset may have settings for each. `earlier` has the settings of the run that it starts from, and so on.
    """
    top_level = config.model_dump(exclude_unset=True, include=set(Shared.model_fields))
    if earlier:
        overrides = _with_start(earlier, top_level, overrides)
    overrides = {"data": ancestry[0]} | overrides
    preset, data = read_preset(overrides.get("preset", config.preset)), overrides["data"]
    if data not in (known := [*CATALOG, *config.sources]):
        nearest = did_you_mean(str(data), known)
        raise InputError(f"there are no data '{data}'. Set `data`, or add to `sources`. {nearest}")
    given, recipe = merge_settings(top_level, overrides), None
    if data in preset["data"]:
        layers = [preset.get("all", {}), preset["data"][data]]
    else:
        layers = _own_data_layers(given)
        recipe = None if "recipe" in given else hash_json(layers)
        if given.get("checkpoint"):
            layers.append(_network_settings_in(given["checkpoint"]))
    layers += [preset.get("runs", {}).get(each, {}) for each in ancestry]
    values = reduce(overridden, [*layers, top_level, overrides])
    if (certify := values.get("certify", {})).get("method") == "sequential":
        values["certify"] = certify | {"method": sequential_method(certify.get("classifier_votes"))}
    if data in preset["data"] and values.get("certify", {}).get("method", "algorithm1") == "algorithm1":
        values = merge_settings(preset.get("algorithm1", {}), values)
    if overrides.get("train", {}).get("loss") in LOSSES:  # A built-in loss takes no `loss_settings`.
        values["train"] = values["train"] | {"loss_settings": {}}
    if (own_train := values.get("posterior", {}).get("train")) is not None:
        shared = values.get("train", {}) | ({"loss_settings": {}} if "loss" in own_train else {})
        values["posterior"] = values["posterior"] | {"train": merge_settings(shared, own_train)}
    return _with_route_settled(values, given), recipe


def certifier_settings(certify: Certify, method: str) -> Section:
    """Return the settings of the certifier `method`, from the keys of `certify` that were set.

    Two certifiers may share a key, and each keeps its own default for that key.
    """
    model = certifier_class(method).Settings
    given = {
        key: value for key, value in certify if key in certify.model_fields_set & model.model_fields.keys()
    }
    return explicit_copy(validate(model, given))


@cache
def read_preset(name: str) -> Json:
    """Return the content of a preset's YAML file, merged over the preset that it `extends`."""
    preset = read_shipped_yaml(BUNDLE / "workflow" / "presets" / f"{name}.yaml")
    return merge_settings(read_preset(preset["extends"]), preset) if "extends" in preset else preset


def overridden(under: Json, over: Json) -> Json:
    """Return the settings `over` laid over `under`. A built-in network drops a factory's settings."""
    return merge_settings(under | {"model_settings": {}} if over.get("model") in MODELS else under, over)


def _own_data_layers(given: Json) -> list[Json]:
    """Return the dicts of default settings for a user's own data, to be merged in order.

    The plain defaults come first. The parts of the run's recipes follow, less any part that clashes with a
    key in `given`, the settings that the user wrote.
    """
    other, keys = read_preset("other"), flatten_settings(given).keys()
    parts = [part for recipe in _recipes_for(given) for part in other[recipe]]
    return [other["plain"], *(part["set"] for part in parts if keys.isdisjoint(part["unless"]))]


def _recipes_for(given: Json) -> list[str]:
    """Return the names of the recipes in other.yaml that suit a run with these raw settings, in order."""
    recipe, model, prior = given.get("recipe", "auto"), given.get("model", "generic"), given.get("prior", {})
    form = form_of_given_name(model)
    if recipe == "plain" or given.get("start_from") or prior.get("kind") == "random":
        return []
    if not (given.get("checkpoint") or form.brings_weights):
        fitted = ["fitted", *(["shrunk"] if model in MODELS else [])]
        return ["tuned", *(fitted if recipe == "auto" else [])]
    if recipe != "auto" or prior.get("epochs") == 0:
        return []
    return ["fine_tuned", *(["slimmed"] if form.takes_any_size(model) else [])]


def _with_start(earlier: Sequence[Settings], top_level: Json, overrides: Json) -> Json:
    """Return a run's `overrides`, laid over the settings that it takes from its start, `earlier[0]`."""
    start = earlier[0]
    taken = start.model_dump(include=_TAKEN_FROM_START, exclude_none=True)
    taken["prior"] = {"share": start.prior.share}
    if overrides.get("model", start.model) != start.model:
        del taken["model_settings"]
    if overrides.get("data", start.data) == start.data:
        taken |= {"unseen": start.unseen, "spared_examples": start.spared_examples}
    # A checkpoint that the run shares with the first of its starts is in the starting weights already.
    if (top_level | overrides).get("checkpoint") == earlier[-1].checkpoint:
        overrides = overrides | {"checkpoint": None, "checkpoint_key": None}
    return merge_settings(taken, overrides)


def _network_settings_in(checkpoint: str) -> Json:
    """Return the built-in `model` and the `input_size` that a checkpoint's metadata name, if they do."""
    from pacsmooth.runtime.arrays import read_metadata  # Planning needs NumPy for nothing else.

    named = read_metadata(Path(checkpoint).expanduser())
    found = {"model": named["model"]} if named.get("model") in MODELS else {}
    return found | ({"input_size": named["input_size"]} if "input_size" in named else {})


def _with_route_settled(values: Json, given: Json) -> Json:
    """Return a run's raw `values`, with a `certify.route` of `auto` replaced by the kind of bound to compute.

    That is `holdout` if the prior and the method allow it and `given`, the settings that the user wrote, say
    nothing about a posterior. Otherwise it is `pac-bayes`. Under `holdout`, a preset's number of trials is
    dropped.
    """
    certify, own = dict(values.get("certify", {})), given.get("certify", {})
    if certify.get("route") == "auto":
        has_widths = {"std", "layer_std", "fan_in"} & given.get("prior", {}).keys()
        about_posterior = given.get("posterior") or has_widths or "holdout_trials" in own
        about_posterior = about_posterior or "inequality" in given.get("bound", {})
        suits = values.get("prior", {}).get("kind") != "random" and certify.get("method") in SCHEDULED_METHODS
        certify["route"] = "holdout" if suits and not about_posterior else "pac-bayes"
    if certify.get("route") == "holdout" and "trials" not in own:
        certify.pop("trials", None)  # The preset's number is for PAC-Bayes. All of S is better here.
    return values | {"certify": certify}
