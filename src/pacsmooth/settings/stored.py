"""Settings in the form that is stored and hashed.

A setting that was added after format 1 is left out while it changes nothing, so older stages keep their ids.
"""

from typing import Any, TypeVar

from pacsmooth.runtime.files import Json
from pacsmooth.settings.fields import Section

S = TypeVar("S", bound=Section)

# Format 1 had these settings, by the name of their class. They are hashed even at their default. Add none.
_FIRST_KEYS = {
    "Shared": "preset seed split_seed model sigma tuning_examples train prior posterior certify bound attack",
    "Train": "sigma radius steps noise_draws consistency batch_size",
    "Descent": "epochs warmup_epochs optimizer learning_rate momentum schedule decay_epochs",
    "Prior": "kind share std dropout weight_decay crop_padding flip",
    "PosteriorTraining": "kl_weight p_min delta",
    "Certify": "method radii test_trials holdout_trials precision shards",
    "ScheduleSettings": "trials alpha max_votes",
    "Algorithm1Settings": "weight_draws selection_votes votes vote_alpha",
    "Bound": "delta delta_sampling delta_votes simultaneous",
    "Attack": "steps examples weight_draws smoothed smoothed_examples smoothed_steps noise_draws votes",
    "ShardSettings": "shard shards",
    "DataSettings": "official content resize channels test_share",
}
# These later settings have a default that is not what was done before. A missing key means this value.
_EARLIER_VALUES: dict[str, Json] = {
    "Certify": {"paired": False},
    "ScheduleSettings": {"vote_scale": 1},
    "SequentialSettings": {"lead": False},
    "Algorithm1Settings": {"pairs": "all"},
    "MajoritySettings": {"attempts": 1, "thinned": False},
}


def implied_values(model: type[Section]) -> Json:
    """Return, by key, the value to assume if stored settings lack that key, where it is not the default.

    These settings were added later, and the values give the behaviour from before.
    """
    return {
        key: value for base in model.__mro__ for key, value in _EARLIER_VALUES.get(base.__name__, {}).items()
    }


def stored_form(section: Section, *, complete: bool = False) -> Json:
    """Return a section of settings as the JSON that is stored and hashed.

    Unless `complete`, only explicitly given keys are kept. In any case, a setting that was added after the
    first storage format is left out while it has the value that its absence implies, so older hashes stay.
    """
    model, plain = type(section), section.model_dump(mode="json")
    always_stored = {key for base in model.__mro__ for key in _FIRST_KEYS.get(base.__name__, "").split()}
    earlier = implied_values(model)
    record = {key: plain[key] for key in section.model_extra or ()}
    for key, field in model.model_fields.items():
        value = getattr(section, key)
        if not (complete or key in section.model_fields_set):
            continue
        if key in always_stored or value != earlier.get(key, field.get_default(call_default_factory=True)):
            record[field.alias or key] = (
                stored_form(value, complete=complete) if isinstance(value, Section) else plain[key]
            )
    return record


def explicit_copy(section: S, *without: str, **changes: Any) -> S:
    """Return a copy of a section with `changes` applied, in which every key counts as explicitly given.

    The keys in `without` return to their defaults and count as not given. They are for settings that have no
    effect, and so must not reach a hash.
    """
    values = dict(section) | changes
    return type(section)(**{key: value for key, value in values.items() if key not in without})
