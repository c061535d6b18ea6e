"""The precision that trials really ran in. Where tf32 is asked for, each shard's device decides."""

from collections.abc import Iterable, Sequence

from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import TrialSettings
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

_AND = " and "
MIXED = f"float32{_AND}tf32"
MIXED_NOTE = (
    "Some trials ran in tf32, and others in float32 on a device without it, so this certifies neither "
    "network alone. For one of them, run the trials on one kind of device, or with `precision: float32`."
)


def named_together(precisions: Iterable[str]) -> str:
    return _AND.join(sorted(set(precisions)))


def precision_of(store: Store, shards: Sequence[Stage[TrialSettings]]) -> str:
    """One name, or MIXED. Shards that record none ran in what their settings say."""
    found: list[str] = []
    for shard in shards:
        asked, ran = shard.settings.precision, store.record(shard).get("precision")
        if ran not in (None, asked, *(("float32", MIXED) if asked == "tf32" else ())):
            raise InputError(f"{store.folder(shard)} records the precision {ran}, but is set to {asked}.")
        found += ran.split(_AND) if ran else []
    return named_together(found) or shards[0].settings.precision
