"""Settings as they are stored and hashed. One that is added later stays out while it changes nothing."""

from typing import Any, TypeVar

from pacsmooth.runtime.files import Json
from pacsmooth.settings.fields import Section

S = TypeVar("S", bound=Section)

# The settings with defaults that format 1 had, by section. They are hashed even at their default. Add none.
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
# Later settings whose default is not what was done before. A record that lacks the key means this value.
_EARLIER_VALUES: dict[str, Json] = {
    "Certify": {"paired": False},
    "ScheduleSettings": {"vote_scale": 1},
    "SequentialSettings": {"lead": False},
    "Algorithm1Settings": {"pairs": "all"},
    "MajoritySettings": {"attempts": 1},
}


def earlier_values(model: type[Section]) -> Json:
    return {
        key: value for base in model.__mro__ for key, value in _EARLIER_VALUES.get(base.__name__, {}).items()
    }


def stored(section: Section, *, complete: bool = False) -> Json:
    """As JSON. Unless `complete`, only the keys that the section was given."""
    model, plain = type(section), section.model_dump(mode="json")
    first = {key for base in model.__mro__ for key in _FIRST_KEYS.get(base.__name__, "").split()}
    earlier = earlier_values(model)
    record = {key: plain[key] for key in section.model_extra or ()}
    for key, field in model.model_fields.items():
        value = getattr(section, key)
        if not (complete or key in section.model_fields_set):
            continue
        if key in first or value != earlier.get(key, field.get_default(call_default_factory=True)):
            record[field.alias or key] = (
                stored(value, complete=complete) if isinstance(value, Section) else plain[key]
            )
    return record


def explicit(section: S, *without: str, **changes: Any) -> S:
    """The section with all its keys given, except those that have no effect and so must not reach a hash."""
    values = dict(section) | changes
    return type(section)(**{key: value for key, value in values.items() if key not in without})
