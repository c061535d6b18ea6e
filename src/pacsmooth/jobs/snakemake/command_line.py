"""What a config on the command line does to a study's runs: which it replaces, and which it cannot reach."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress

from pacsmooth.planning.invocations import Invocation
from pacsmooth.planning.study import Study
from pacsmooth.planning.sweeps import nest_dotted_keys
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.config import Shared
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.layers import flatten_settings, varying_keys
from pacsmooth.settings.stages import RunSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store
from pacsmooth.store.studies import CONFIG

_MOST_NAMED = 3


class CommandLineConfig:
    """The settings that `--config` and `--configfile` lay over config.yaml."""

    def __init__(self, invocation: Invocation, store: Store) -> None:
        """Take the command line's part of the `invocation`. `store` knows what each run was before."""
        self._given = Invocation(
            [file for file in invocation.files if file != str(CONFIG)], invocation.values
        ).config()
        self._store = store
        # For each run that the command line changes, this has (earlier value, new value) by dotted key.
        self._changes: dict[Stage[RunSettings], dict[str, tuple[object, object]]] = {}

    def note_runs(self, runs: Iterable[Stage[RunSettings]]) -> None:
        """Remember how the command line changes each of these runs, before its folder is written."""
        for run in runs if self._given else ():
            with suppress(InputError):
                if written := outputs.last_written(self._store, run.kind, run.settings.run):
                    old, new = map(self._comparable, (self._store.stage(written), run))
                    given = self._given_for(run.settings.run).keys() | {"sources"} & self._given.keys()
                    if changes := {
                        key: (old.get(key), new.get(key)) for key in varying_keys([old, new]) if key in given
                    }:
                        self._changes[run] = changes

    def replacements(self, study: Study, is_dry_run: bool) -> str | None:
        """Return a message on the runs that were replaced, or would be, and on how to keep both versions."""
        runs = [
            run
            for run in self._changes
            if is_dry_run or outputs.last_written(self._store, run.kind, run.settings.run) == run.id
        ]
        if not runs:
            return None
        run = min(runs, key=lambda each: each.settings.run not in study.config.runs)
        name, changes = run.settings.run, self._changes[run]
        listed = [f"{key} from {_as_yaml(old)} to {_as_yaml(new)}" for key, (old, new) in changes.items()]
        listed[_MOST_NAMED:] = ["more"] if listed[_MOST_NAMED:] else []
        others = f" and {len(runs) - 1} more in that folder" if runs[1:] else ""
        cure = "give the change a run of its own under `runs`."
        if name in study.config.runs and "sources" not in changes:
            given = self._given_for(name)
            own = {"base": name} | nest_dotted_keys({key: given[key] for key in changes})
            entry = shlex.quote(f"runs={_as_yaml({f'{name}_variant': own})}")
            target = outputs.RUNS / f"{name}_variant" / outputs.CERTIFICATE
            cure = f"name the change, as in --config {entry} -- {target}"
        return (
            f"The command line's config {'would replace' if is_dry_run else 'replaced'} "
            f"{outputs.RUNS / name}{others}: {', '.join(listed)}.\n"
            "The earlier results stay in the store, and the earlier config brings them back.\n"
            f"To keep both, {cure}"
        )

    def overruled(self, study: Study, names: Sequence[str]) -> str | None:
        """Return a warning if a given key has no effect, since all the named runs set it themselves."""
        shared = flatten_settings(
            {key: value for key, value in self._given.items() if key in Shared.model_fields}
        )
        lost = [
            key
            for key in shared
            if names
            and all(key in study.own_keys(name) and key not in self._given_to(name) for name in names)
        ]
        if not lost:
            return None
        entry = shlex.quote(
            f"runs={_as_yaml({names[0]: nest_dotted_keys({key: shared[key] for key in lost})})}"
        )
        example = f", as in --config {entry}" if names[0] in study.config.runs else ""
        return (
            f"Warning: the command line's {', '.join(lost)} changes nothing, since a run's own setting wins. "
            f"Give it to the run{example}"
        )

    def _given_to(self, name: str) -> Json:
        """Return by dotted key what the command line gives under `runs` to the named run."""
        return flatten_settings((self._given.get("runs") or {}).get(name) or {})

    def _given_for(self, name: str) -> Json:
        """Return by dotted key what the command line gives to all runs, and to the named one."""
        return flatten_settings(self._given) | self._given_to(name)

    @staticmethod
    def _comparable(run: Stage[RunSettings]) -> Json:
        """Return a run's settings by dotted key, and under "sources" its data's title and hash."""
        content = run.data.settings.content or ""
        return flatten_settings(run.settings.settings) | {
            "sources": f"{run.settings.data} {content[:8]}".strip()
        }


def _as_yaml(value: object) -> str:
    """Return a setting's value on one line, as `--config` takes it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_as_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    text = "null" if value is None else format_setting(value)
    return text if re.fullmatch(r"[\w./+-]+", text) else json.dumps(text)
