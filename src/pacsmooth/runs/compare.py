"""Runs side by side: the settings in which they differ, and their bounds' differences with intervals."""

from dataclasses import dataclass
from itertools import zip_longest

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.certifying.wording import percent
from pacsmooth.runs.estimates import are_paired, difference, level
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.layers import flatten_settings, varying_keys
from pacsmooth.stats.intervals import round_up

INTERVALS = (
    "The brackets are approximate 95% intervals, for each radius alone. They cover the luck of the trials, "
    "and that of training only where a run has several seeds. A difference is no certificate."
)


@dataclass(frozen=True)
class Side:
    """A run, under one seed or several."""

    name: str
    seeds: list[Certificate]

    @property
    def notes(self) -> list[str]:
        """The notes of all its seeds, with each seed's gravest first."""
        ranked = zip_longest(*(filter(None, [each.withheld, *each.notes]) for each in self.seeds))
        return list(dict.fromkeys(note for rank in ranked for note in rank if note))

    def about(self) -> Json:
        first, settings = self.seeds[0], [each.settings for each in self.seeds]
        if mixed := [key for key in varying_keys(list(map(flatten_settings, settings))) if key != "seed"]:
            raise InputError(f"The seeds of {self.name} differ in {mixed[0]}. Run them under one config.")
        about = {"run": self.name, **flatten_settings(settings[0])}
        about["seed"] = " ".join(format_setting(each.get("seed")) for each in settings)
        about |= {"kind": first.kind, "confidence": percent(first.confidence), "n": first.n}
        return about | {"images": first.data or None}


def setting_rows(sides: list[Side]) -> list[list[str]]:
    listed = [side.about() for side in sides]
    keys = ["run", *(key for key in varying_keys(listed) if key != "run")]
    rows = [
        [key, *("unset" if each.get(key) is None else format_setting(each[key]) for each in listed)]
        for key in keys
    ]
    return [["", *_letters(sides)], *rows]


def bound_rows(sides: list[Side]) -> list[list[str]]:
    """A row for each radius that all have: the bounds, and each one's excess over the first."""
    radii = set.intersection(*({*each.radii} for side in sides for each in side.seeds))
    if not radii:
        raise InputError("These runs have no radius in common. Show them one by one.")
    first, *others = letters = _letters(sides)
    titles = [
        f"{letter} − {first}{', paired' if are_paired(side.seeds, sides[0].seeds) else ''}"
        for letter, side in zip(others, sides[1:], strict=True)
    ]
    rows = [["radius", *(f"bound {each}" for each in letters), *titles]]
    for radius in sorted(radii):
        bounds = [f"{round_up(level(side.seeds, [radius]).value, 4):.4f}" for side in sides]
        differences = [str(difference(side.seeds, sides[0].seeds, [radius])) for side in sides[1:]]
        rows.append([f"{radius:.4g}", *bounds, *differences])
    return rows


def _letters(sides: list[Side]) -> list[str]:
    return [chr(ord("A") + index) if len(sides) <= 26 else f"#{index + 1}" for index in range(len(sides))]
