"""The numbers of a figure or a table: its lines, or only the best of them, and their points."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean
from string import ascii_lowercase

import pandas as pd

from pacsmooth.figures.curves import CurveReader
from pacsmooth.figures.labels import describe_run
from pacsmooth.planning.study import RUN_KEY
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.stages import Axes, DisplaySettings, Line
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

COLUMNS = ["panel", "series", "curve", "run", "seed", "diverged", "radius", "value", "low", "high"]
# These columns exist only where the best is picked, in differences, and beside published rows.
OPTIONAL_COLUMNS = ["confidence", "winner", "baseline", "paired", "cite"]
_LETTERS = ["".join(each) for count in (1, 2) for each in product(ascii_lowercase, repeat=count)]


@dataclass(frozen=True)
class ShownLine:
    """A line of a figure or a table, with the points that are shown for it.

    Under `best_of` the line lacks the settings that compete, and each point has those of its winner.
    """

    line: Line
    points: list[Json]


def display_points(store: Store, display: Stage[DisplaySettings]) -> pd.DataFrame:
    """Return the numbers of a figure or a table, with a row for each point under each seed.

    The columns include `panel` (from 1), `series` (the legend's text), `curve`, `run`, `seed`, `radius`,
    `value`, its interval `low` to `high`, and each setting that a sweep varies.
    """
    settings, reader, rows = display.settings, CurveReader(store, display), list[Json]()
    claim = {"confidence": reader.joint_claim()[1]} if settings.picks_the_best else {}
    for number, panel in enumerate(settings.panels, 1):
        shown = shown_lines(reader, panel)
        lines = [each.line for each in shown]
        for each in shown:
            shared = {"panel": number} | (claim if CURVES[each.line.curve].is_proven else {})
            for point in each.points:
                series = _series_name(settings, panel, lines, each.line, point["radius"])
                rows.append(point | shared | {"series": series})
        rows += [
            point | {"panel": number} for row in settings.published for point in reader.published_points(row)
        ]
    swept = dict.fromkeys(key for line in settings.lines for key in line.swept if key not in COLUMNS)
    optional = [column for column in OPTIONAL_COLUMNS if any(column in row for row in rows)]
    return pd.DataFrame(rows, columns=[*COLUMNS, *swept, *optional]).astype(
        {"radius": float, "seed": "Int64"}
    )


def shown_lines(reader: CurveReader, panel: Axes) -> list[ShownLine]:
    """Return each line that a panel of a figure, or a table's body, shows, together with its points.

    Lines that differ only in the settings listed in the display's `best_of` merge into one line, which has
    the best one's points at each radius.
    """
    best_of = reader.display.settings.best_of
    if not best_of:
        return [ShownLine(line, _line_points(reader, line, line.curve, panel.radii)) for line in panel.series]
    rivals = dict[str, list[Line]]()
    for line in panel.series:
        common = _common_line(line, best_of, panel)
        rivals.setdefault(hash_json([common.base, common.swept, common.curve]), []).append(line)
    return [
        ShownLine(_common_line(lines[0], best_of, panel), _best_points(reader, lines, panel.radii))
        for lines in rivals.values()
    ]


def best_proof(values: Sequence[float], curve: str) -> float | None:
    """Return the best of these bounds of the named curve: the lowest loss, or highest accuracy or radius.

    Return None if even that is vacuous: a loss of 1, or an accuracy or radius of 0.
    """
    best, vacuous = (min(values), 1) if CURVES[curve].quantity == "loss" else (max(values), 0)
    return None if best == vacuous else best


def winner_letters(display: DisplaySettings, points: pd.DataFrame) -> dict[str, str]:
    """Map the name of each run in the points' column `winner` to "a", "b" and so on, in the display's order.

    A winner is the run with the best bound at some radius. The letters mark its points in a figure or table.
    """
    winners = set(points.get("winner", ()))
    names = dict.fromkeys(_winner_name(display, line) for line in display.lines)
    return dict(zip((name for name in names if name in winners), _LETTERS, strict=False))


def _line_points(reader: CurveReader, line: Line, curve: str, radii: tuple[float, ...]) -> list[Json]:
    """Return a dict for each radius and seed of the named curve of a line's run, with its swept settings.

    If the line has a baseline run, the dicts hold the difference from it, averaged over the seeds. `radii`
    selects radii, and () selects all.
    """
    if line.baseline:
        return [line.swept | point for point in reader.difference_points(line, radii)]
    return [line.swept | point for repeat in line.seeds for point in reader.run_points(repeat, curve, radii)]


def _best_points(reader: CurveReader, rivals: list[Line], radii: tuple[float, ...]) -> list[Json]:
    """Return, for each radius, the points of the rival line whose mean over its seeds is best there.

    If the lines show an estimate, such as the test loss, the rival with the best bound is taken. Each point
    names that rival under `winner`, which is None where every rival's bound is vacuous.
    """
    curve = rivals[0].curve
    judged_curve = curve if CURVES[curve].is_proven else "bound"
    proofs = [group_by_radius(_line_points(reader, line, judged_curve, radii)) for line in rivals]
    shown = [group_by_radius(_line_points(reader, line, curve, radii)) for line in rivals]
    found = []
    for radius in sorted({radius for each in proofs for radius in each}, key=lambda radius: radius or 0):
        means = {
            index: fmean(point["value"] for point in each[radius])
            for index, each in enumerate(proofs)
            if radius in each
        }
        best = best_proof(list(means.values()), judged_curve)
        index = next(index for index, mean in means.items() if best in (mean, None))
        winner = None if best is None else _winner_name(reader.display.settings, rivals[index])
        found += [point | {"winner": winner} for point in shown[index].get(radius, [])]
    return found


def group_by_radius(points: list[Json]) -> dict[float | None, list[Json]]:
    """Return lists of the points by their value under "radius", in their order."""
    found = dict[float | None, list[Json]]()
    for point in points:
        found.setdefault(point["radius"], []).append(point)
    return found


def _common_line(line: Line, best_of: tuple[str, ...], panel: Axes) -> Line:
    """Return a copy of `line` without its seeds and without the swept settings that `best_of` names.

    The best is picked among lines whose copies are equal. If `best_of` names the run itself, the copy is
    renamed "Best", or "Best on <data>" if the panel has several data sets, which must not compete.
    """
    changes: Json = {
        "swept": {key: value for key, value in line.swept.items() if key not in best_of},
        "seeds": (),
    }
    if RUN_KEY in best_of:
        has_other_data = any(each.seeds[0].data != line.seeds[0].data for each in panel.series)
        name = f"Best on {line.seeds[0].data}" if has_other_data else "Best"
        changes |= {"base": name, "is_labelled": False}
    return line.model_copy(update=changes)


def _winner_name(display: DisplaySettings, line: Line) -> str:
    """Return the name under which a line is reported when it is the best of several, such as "σ = 0.5".

    It has the line's values of the settings that the best is picked over (`display.best_of`), its run's name,
    or both.
    """
    settings = {key: value for key, value in line.swept.items() if key in display.best_of}
    run = line.base if RUN_KEY in display.best_of or not settings else None
    return describe_run(run, settings, display.labels)


def _series_name(
    display: DisplaySettings, panel: Axes, lines: list[Line], line: Line, radius: float | None
) -> str:
    """Return the legend's text for `line`: the run's name and settings that tell it from the other `lines`.

    Settings that the x axis or the panel's title shows are left out. `radius` is added if the x axis is a
    setting and the panel shows several radii.
    """
    # Runs need naming only where the curves do not tell them apart.
    runs = {(each.base, each.curve) for each in lines}
    is_named = line.is_labelled or len(runs) > len({curve for _, curve in runs})
    varying = {key: value for key, value in line.swept.items() if key not in (display.x, panel.split_by)}
    if display.x and len(panel.radii) > 1 and radius is not None:
        varying["radius"] = float(f"{radius:.4g}")
    return describe_run(line.base if is_named else None, varying, display.labels)
