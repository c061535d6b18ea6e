"""A table of the config: a row for each run, and a column for each curve at each radius."""

from dataclasses import dataclass
from statistics import fmean, stdev

from pacsmooth.figures.curves import footer, has_seeds, points_of, with_footer, word_for
from pacsmooth.runs.results import facts_of
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.fields import as_text
from pacsmooth.settings.stages import Line, RunSettings, TableSettings
from pacsmooth.stats.intervals import round_up
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

EMPTY = "–"
FACTS = {
    "kl": ("KL", ",.1f"),
    "n": ("n", ",.0f"),
    "passes": ("Passes", ",.0f"),
    "seconds": ("Seconds", ",.0f"),
}

# The heading that a column shares with its neighbours, if any, and its own.
Column = tuple[str, str]


@dataclass(frozen=True)
class Cells:
    """A table as plain text. Its first `words` columns say which run a row is."""

    name: str
    caption: str
    columns: list[Column]
    rows: list[list[str]]
    words: int


def table_cells(store: Store, table: Stage[TableSettings]) -> Cells:
    settings, (panel,) = table.settings, table.settings.panels
    runs = dict[str, list[Line]]()
    for line in panel.series:
        runs.setdefault(hash_json([line.base, [repeat.run for repeat in line.seeds]]), []).append(line)
    names = _names([lines[0] for lines in runs.values()], settings.labels)
    values = [_values(store, lines, settings) for lines in runs.values()]
    curves = list(dict.fromkeys(line.curve for line in panel.series))
    places = sorted({key for row in values for key in row}, key=lambda key: (curves.index(key[0]), key[1]))
    rows = [
        [
            *(column[index] for column in names.values()),
            *(_over_seeds(own.get(place, []), settings.digits) for place in places),
            *(_fact(store, lines, fact) for fact in settings.columns),
        ]
        for index, (lines, own) in enumerate(zip(runs.values(), values, strict=True))
    ]
    columns = [("", name) for name in names]
    columns += [(word_for(curve, settings.labels), f"R = {radius:.4g}") for curve, radius in places]
    columns += [("", settings.labels.get(fact, FACTS[fact][0])) for fact in settings.columns]
    return Cells(settings.name, _caption(store, table), columns, rows, len(names))


def _names(lines: list[Line], labels: dict[str, str]) -> dict[str, list[str]]:
    """The columns that tell the rows apart."""
    swept = dict.fromkeys(key for line in lines for key in line.swept)
    named = not swept or len({line.base for line in lines}) > 1 or lines[0].is_labelled
    runs = [labels.get(line.base, line.base) for line in lines]
    if len({hash_json([run, line.swept]) for run, line in zip(runs, lines, strict=True)}) < len(lines):
        runs = [f"{run} ({line.seeds[0].run})" for run, line in zip(runs, lines, strict=True)]
    found = {labels.get("run", "Run"): runs} if named else {}
    for key in swept:
        found[word_for(key, labels)] = [as_text(line.swept.get(key, EMPTY)) for line in lines]
    return found


def _values(store: Store, lines: list[Line], table: TableSettings) -> dict[tuple[str, float], list[Json]]:
    """By curve and radius, the point of each seed."""
    found = dict[tuple[str, float], list[Json]]()
    for line in {line.curve: line for line in lines}.values():
        for repeat in line.seeds:
            for point in points_of(store, repeat, line.curve, table.panels[0].radii):
                found.setdefault((line.curve, point["radius"]), []).append(point)
    return found


def _over_seeds(points: list[Json], digits: int) -> str:
    if not (values := [point["value"] for point in points]):
        return EMPTY
    spread = f" ± {stdev(values):.{digits}f}" if len(values) > 1 else ""
    diverged = " (diverged)" if any(point["diverged"] for point in points) else ""
    return f"{round_up(min(fmean(values), max(values)), digits):.{digits}f}{spread}{diverged}"


def _fact(store: Store, lines: list[Line], fact: str) -> str:
    """Its mean over the seeds. A run that is only attacked has none."""
    stages = {each: store.stage(each) for line in lines for repeat in line.seeds for each in repeat.stages}
    values = [facts_of(store, stage)[fact] for stage in stages.values() if stage.has(RunSettings)]
    return format(fmean(values), FACTS[fact][1]) if values and None not in values else EMPTY


def _caption(store: Store, table: Stage[TableSettings]) -> str:
    seeds = ", as the mean ± the standard deviation over seeds" if has_seeds(table.settings) else ""
    return with_footer(table.settings.caption, footer(store, table, values=f"rounded up{seeds}"))
