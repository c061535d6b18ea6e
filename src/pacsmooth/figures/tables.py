"""Make the cells of a config's table, and check the CSV table that is stored beside a figure or a table.

A table has a row for each run, and a column for each curve at each radius.
"""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd

from pacsmooth.figures.curves import CurveReader
from pacsmooth.figures.footer import append_footer, describe_winners, footer_text, has_several_seeds
from pacsmooth.figures.labels import PUBLISHED_PREFIX, citation, label_for
from pacsmooth.figures.points import (
    ShownLine,
    best_proof,
    display_points,
    group_by_radius,
    shown_lines,
    winner_letters,
)
from pacsmooth.runs.results import runs_table, summarise_run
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

_EMPTY = "–"
# Each fact about a run that a table can show has a title and a number format.
_FACTS = {
    "kl": ("KL", ",.1f"),
    "n": ("n", ",.0f"),
    "passes": ("Passes", ",.0f"),
    "seconds": ("Seconds", ",.0f"),
}

# A column has a heading that it shares with its neighbours, which may be empty, and a title of its own.
ColumnTitle = tuple[str, str]
# A column of numbers shows one curve at one radius. The radius is None for the average certified radius.
CurveAtRadius = tuple[str, float | None]


@dataclass(frozen=True)
class Cell:
    """One cell of a table. `spread` is the standard deviation over seeds, and `mark` the winner's letter."""

    text: str
    spread: str = ""
    mark: str = ""
    note: str = ""
    is_bold: bool = False


@dataclass(frozen=True)
class TextTable:
    """A table as plain text, with its rows of runs and its rows of published results.

    The first `name_columns` columns name each row's run. The last `fact_columns` hold facts such as the KL.
    """

    caption: str
    columns: list[ColumnTitle]
    rows: list[list[Cell]]
    published: list[list[Cell]]
    name_columns: int
    fact_columns: int


def text_table(store: Store, table: Stage[TableSettings], points: pd.DataFrame) -> TextTable:
    """Return a table's caption, column titles and cells. `points` are the table's `display_points`."""
    settings, reader = table.settings, CurveReader(store, table)
    runs = dict[str, list[ShownLine]]()
    for each in shown_lines(reader, settings.panels[0]):
        identity = [repeat.run for repeat in each.line.seeds] or each.line.swept
        runs.setdefault(hash_json([each.line.base, identity]), []).append(each)
    lines = [[each.line for each in run] for run in runs.values()]
    values = list(map(_points_by_column, runs.values()))
    keys = sorted(
        {key for row in values for key in row}, key=lambda key: (settings.curves.index(key[0]), key[1])
    )
    names = _name_columns([own[0] for own in lines], settings.labels)
    letters = winner_letters(settings, points)
    cells = [
        *([Cell(name) for name in column] for column in names.values()),
        *(_number_column([row.get(key, []) for row in values], key[0], settings, letters) for key in keys),
        *([Cell(_format_fact(store, own, fact)) for own in lines] for fact in settings.columns),
    ]
    columns = [("", name) for name in names] + [_column_title(key, settings.labels) for key in keys]
    columns += [("", settings.labels.get(fact, _FACTS[fact][0])) for fact in settings.columns]
    return TextTable(
        caption=_table_caption(store, table, points),
        columns=columns,
        rows=list(map(list, zip(*cells, strict=True))),
        published=[
            _published_row(reader, row, len(names), keys, len(settings.columns)) for row in settings.published
        ],
        name_columns=len(names),
        fact_columns=len(settings.columns),
    )


def format_mean(values: list[float], curve: str, digits: int) -> str:
    """Return the mean of a curve's values as text, rounded to claim less: up for a loss, else down."""
    # In floating point, the mean of equal values may differ from them.
    mean = min(max(fmean(values), min(values)), max(values))
    rounded = round_up(mean, digits) if CURVES[curve].quantity == "loss" else round_down(mean, digits)
    return f"{rounded:.{digits}f}"


def check_stored_csv(folder: Path, store: Store, stage: AnyStage) -> None:
    """Raise InputError unless the CSV file of a figure or a table matches numbers recomputed from its runs.

    `stage` is the figure, the table or the table of all runs. `folder` is the working folder that has the CSV
    file, and `store` has the runs' results.
    """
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


def _name_columns(lines: list[Line], labels: dict[str, str]) -> dict[str, list[str]]:
    """Return, by their titles, the columns that tell the rows apart: the run, and each swept setting."""
    swept = dict.fromkeys(key for line in lines for key in line.swept)
    named = not swept or len({line.base for line in lines}) > 1 or lines[0].is_labelled
    runs = [labels.get(line.base, line.base) for line in lines]
    if len({hash_json([run, line.swept]) for run, line in zip(runs, lines, strict=True)}) < len(lines):
        runs = [f"{run} ({line.seeds[0].run})" for run, line in zip(runs, lines, strict=True)]
    found = {labels.get("run", "Run"): runs} if named else {}
    for key in swept:
        found[label_for(key, labels)] = [format_setting(line.swept.get(key, _EMPTY)) for line in lines]
    return found


def _column_title(key: CurveAtRadius, labels: dict[str, str]) -> ColumnTitle:
    """Return the (shared heading, own title) of a column of numbers, such as ("Risk bound", "R = 0.5")."""
    curve, radius = key
    label = label_for(curve, labels)
    return ("", label) if radius is None else (label, f"R = {radius:.4g}")


def _points_by_column(run: list[ShownLine]) -> dict[CurveAtRadius, list[Json]]:
    """Return a run's points, one for each seed, by their (curve, radius)."""
    return {
        (each.line.curve, radius): points
        for each in run
        for radius, points in group_by_radius(each.points).items()
    }


def _number_column(
    rows: list[list[Json]], curve: str, table: TableSettings, letters: dict[str, str]
) -> list[Cell]:
    """Return a table's cells for the named curve at one radius. `rows` has each row's points, one a seed.

    `letters` maps the name of a run that was picked as the best to its mark. If `table.bold` is set and the
    curve is a proven bound, every cell that prints as the column's best value is bold, unless that is
    vacuous.
    """
    cells = [_number_cell(points, curve, table.digits, letters) for points in rows]
    if not (table.bold and CURVES[curve].is_proven):
        return cells
    best = best_proof([float(cell.text) for cell in cells if cell.text != _EMPTY], curve)
    return [replace(cell, is_bold=cell.text != _EMPTY and float(cell.text) == best) for cell in cells]


def _number_cell(points: list[Json], curve: str, digits: int, letters: dict[str, str]) -> Cell:
    """Return a table cell with the mean and standard deviation of the points, one a seed, or a dash if none.

    The mean has `digits` decimals. `letters` maps the name of a run that was picked as the best to its mark.
    """
    if not points:
        return Cell(_EMPTY)
    values = [point["value"] for point in points]
    return Cell(
        text=format_mean(values, curve, digits),
        spread=f"{stdev(values):.{digits}f}" if len(values) > 1 else "",
        mark=letters.get(points[0].get("winner", ""), ""),
        note="(diverged)" if any(point["diverged"] for point in points) else "",
    )


def _published_row(
    reader: CurveReader, row: PublishedRow, name_columns: int, keys: list[CurveAtRadius], fact_columns: int
) -> list[Cell]:
    """Return the table cells for another paper's result: its name and citation, then its values unrounded.

    The name is padded to `name_columns` cells. A value or a dash follows for each (curve, radius) in `keys`,
    and then `fact_columns` dashes, under the columns that only our own runs have, such as the KL.
    """
    given = {
        (each["curve"].removeprefix(PUBLISHED_PREFIX), each["radius"]): each["given"]
        for each in reader.published_points(row)
    }
    names = [f"{row.name} {citation(row)}", *[""] * (name_columns - 1)]
    values = [given.get(key, _EMPTY) for key in keys]
    return list(map(Cell, [*names, *values, *[_EMPTY] * fact_columns]))


def _format_fact(store: Store, lines: list[Line], fact: str) -> str:
    """Return as text the mean over seeds of one number in a run's summary, such as its KL, named by `fact`.

    `lines` are the run's curves in one row of a table. The text is a dash if the run lacks the number, as
    does a run that is attacked but not certified.
    """
    stages = {each: store.stage(each) for line in lines for repeat in line.seeds for each in repeat.stages}
    values = [
        summarise_run(store, Run.of(stage))[fact] for stage in stages.values() if stage.is_a(RunSettings)
    ]
    return format(fmean(values), _FACTS[fact][1]) if values and None not in values else _EMPTY


def _table_caption(store: Store, table: Stage[TableSettings], points: pd.DataFrame) -> str:
    """Return a table's caption with its footer, which also says how values are rounded and what is bold."""
    settings = table.settings
    are_losses = frozenset(CURVES[curve].quantity == "loss" for curve in settings.curves)
    sides = {frozenset([True]): "rounded up", frozenset([False]): "rounded down"}
    values = sides.get(are_losses, "losses rounded up and the rest down")
    if has_several_seeds(settings):
        values += ", as the mean ± the standard deviation over seeds"
    bold = "the best proof in its column" if settings.bold else ""
    best = describe_winners(settings, points)
    return append_footer(settings.caption, footer_text(store, table, best=best, values=values, bold=bold))
