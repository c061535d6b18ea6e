"""A table of the config: a row for each run, and a column for each curve at each radius."""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd

from pacsmooth.figures.curves import PUBLISHED, Curves, citation, word_for
from pacsmooth.figures.footer import footer, has_seeds, winners, with_footer
from pacsmooth.figures.points import Shown, best_among, by_radius, display_points, shown_in, winner_marks
from pacsmooth.runs.results import facts_of, runs_table
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, to_csv
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.stages import DisplaySettings, Line, PublishedRow, RunSettings, TableSettings
from pacsmooth.stats.conversions import round_down
from pacsmooth.stats.intervals import round_up
from pacsmooth.store import outputs
from pacsmooth.store.run import Run, runs_of
from pacsmooth.store.stage import AnyStage, Stage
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
# A curve and a radius, which the average radius lacks.
Place = tuple[str, float | None]


@dataclass(frozen=True)
class Cell:
    text: str
    # Over the seeds.
    spread: str = ""
    # The winner's letter.
    mark: str = ""
    note: str = ""
    is_bold: bool = False


@dataclass(frozen=True)
class Cells:
    """A table as plain text. Its first `words` columns say which run a row is, and its last `facts` more."""

    caption: str
    columns: list[Column]
    rows: list[list[Cell]]
    published: list[list[Cell]]
    words: int
    facts: int


def table_cells(store: Store, table: Stage[TableSettings], points: pd.DataFrame) -> Cells:
    """`points` are those of `display_points`."""
    settings, curves = table.settings, Curves(store, table)
    runs = dict[str, list[Shown]]()
    for each in shown_in(curves, settings.panels[0]):
        identity = [repeat.run for repeat in each.line.seeds] or each.line.swept
        runs.setdefault(hash_json([each.line.base, identity]), []).append(each)
    lines = [[each.line for each in run] for run in runs.values()]
    values = list(map(_by_place, runs.values()))
    places = sorted(
        {place for row in values for place in row}, key=lambda p: (settings.curves.index(p[0]), p[1])
    )
    names, marks = _names([own[0] for own in lines], settings.labels), winner_marks(settings, points)
    cells = [
        *([Cell(name) for name in column] for column in names.values()),
        *(_column([row.get(place, []) for row in values], place[0], settings, marks) for place in places),
        *([Cell(_fact(store, own, fact)) for own in lines] for fact in settings.columns),
    ]
    columns = [("", name) for name in names] + [_heading(place, settings.labels) for place in places]
    columns += [("", settings.labels.get(fact, FACTS[fact][0])) for fact in settings.columns]
    return Cells(
        caption=_caption(store, table, points),
        columns=columns,
        rows=list(map(list, zip(*cells, strict=True))),
        published=[
            _published(curves, row, len(names), places, len(settings.columns)) for row in settings.published
        ],
        words=len(names),
        facts=len(settings.columns),
    )


def printed(values: list[float], curve: str, digits: int) -> str:
    """Their mean, rounded to the side that claims less."""
    # A float's mean of equal values may lie beside them.
    mean = min(max(fmean(values), min(values)), max(values))
    rounded = round_up(mean, digits) if CURVES[curve].quantity == "loss" else round_down(mean, digits)
    return f"{rounded:.{digits}f}"


def _names(lines: list[Line], labels: dict[str, str]) -> dict[str, list[str]]:
    """The columns that tell the rows apart."""
    swept = dict.fromkeys(key for line in lines for key in line.swept)
    named = not swept or len({line.base for line in lines}) > 1 or lines[0].is_labelled
    runs = [labels.get(line.base, line.base) for line in lines]
    if len({hash_json([run, line.swept]) for run, line in zip(runs, lines, strict=True)}) < len(lines):
        runs = [f"{run} ({line.seeds[0].run})" for run, line in zip(runs, lines, strict=True)]
    found = {labels.get("run", "Run"): runs} if named else {}
    for key in swept:
        found[word_for(key, labels)] = [format_setting(line.swept.get(key, EMPTY)) for line in lines]
    return found


def _heading(place: Place, labels: dict[str, str]) -> Column:
    curve, radius = place
    return ("", word_for(curve, labels)) if radius is None else (word_for(curve, labels), f"R = {radius:.4g}")


def _by_place(run: list[Shown]) -> dict[Place, list[Json]]:
    """The point of each seed."""
    return {
        (each.line.curve, radius): points for each in run for radius, points in by_radius(each.points).items()
    }


def _column(rows: list[list[Json]], curve: str, table: TableSettings, marks: dict[str, str]) -> list[Cell]:
    """From each row's points at one place. All that print as the best proof are bold."""
    cells = [_cell(points, curve, table.digits, marks) for points in rows]
    if not (table.bold and CURVES[curve].is_proven):
        return cells
    best = best_among([float(cell.text) for cell in cells if cell.text != EMPTY], curve)
    return [replace(cell, is_bold=cell.text != EMPTY and float(cell.text) == best) for cell in cells]


def _cell(points: list[Json], curve: str, digits: int, marks: dict[str, str]) -> Cell:
    if not points:
        return Cell(EMPTY)
    values = [point["value"] for point in points]
    return Cell(
        text=printed(values, curve, digits),
        spread=f"{stdev(values):.{digits}f}" if len(values) > 1 else "",
        mark=marks.get(points[0].get("winner", ""), ""),
        note="(diverged)" if any(point["diverged"] for point in points) else "",
    )


def _published(curves: Curves, row: PublishedRow, words: int, places: list[Place], facts: int) -> list[Cell]:
    given = {
        (each["curve"].removeprefix(PUBLISHED), each["radius"]): each["given"]
        for each in curves.of_published(row)
    }
    texts = [
        f"{row.name} {citation(row)}",
        *[""] * (words - 1),
        *(given.get(place, EMPTY) for place in places),
    ]
    return list(map(Cell, [*texts, *[EMPTY] * facts]))


def _fact(store: Store, lines: list[Line], fact: str) -> str:
    """Its mean over the seeds. A run that is only attacked has none."""
    stages = {each: store.stage(each) for line in lines for repeat in line.seeds for each in repeat.stages}
    values = [facts_of(store, Run.of(stage))[fact] for stage in stages.values() if stage.is_a(RunSettings)]
    return format(fmean(values), FACTS[fact][1]) if values and None not in values else EMPTY


def _caption(store: Store, table: Stage[TableSettings], points: pd.DataFrame) -> str:
    settings = table.settings
    are_losses = frozenset(CURVES[curve].quantity == "loss" for curve in settings.curves)
    sides = {frozenset([True]): "rounded up", frozenset([False]): "rounded down"}
    values = sides.get(are_losses, "losses rounded up and the rest down")
    if has_seeds(settings):
        values += ", as the mean ± the standard deviation over seeds"
    bold = "the best proof in its column" if settings.bold else ""
    return with_footer(
        settings.caption, footer(store, table, best=winners(settings, points), values=values, bold=bold)
    )


# Checking that the stored numbers of a figure or a table follow from its runs.


def check_numbers(folder: Path, store: Store, stage: AnyStage) -> None:
    """`stage` is a figure, a table or the table of all runs, of the study in `folder`."""
    path = folder / next(path for path in outputs.paths(stage) if path.suffix == ".csv")
    is_display = stage.is_a(DisplaySettings)
    found = display_points(store, stage) if is_display else runs_table(store, runs_of(stage))
    try:
        stored = pd.read_csv(path)
        # A later version may add columns.
        recomputed = pd.read_csv(io.StringIO(to_csv(found)))[list(stored.columns)]
        pd.testing.assert_frame_equal(stored, recomputed, rtol=1e-8)
    except (AssertionError, KeyError, ValueError):
        raise InputError(f"The numbers in {path} do not follow from the runs.") from None
