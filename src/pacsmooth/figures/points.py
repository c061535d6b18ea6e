"""The numbers of a figure or a table: its lines, or only the best of them, and their points."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean
from string import ascii_lowercase

import pandas as pd

from pacsmooth.figures.curves import Curves, described
from pacsmooth.planning.study import RUN
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.stages import Axes, DisplaySettings, Line
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store

COLUMNS = ["panel", "series", "curve", "run", "seed", "diverged", "radius", "value", "low", "high"]
# Only where the best is picked, in differences, and beside published rows.
OPTIONAL_COLUMNS = ["confidence", "winner", "baseline", "paired", "cite"]
LETTERS = ["".join(each) for count in (1, 2) for each in product(ascii_lowercase, repeat=count)]


@dataclass(frozen=True)
class Shown:
    """A line and its points. Under `best_of` it lacks those settings, and each point has its winner's."""

    line: Line
    points: list[Json]


def display_points(store: Store, display: Stage[DisplaySettings]) -> pd.DataFrame:
    """One row for each point under each seed, with a column for each swept setting. `panel` counts from 1."""
    settings, curves, rows = display.settings, Curves(store, display), list[Json]()
    claim = {"confidence": curves.joint_claim()[1]} if settings.picks_the_best else {}
    for number, panel in enumerate(settings.panels, 1):
        shown = shown_in(curves, panel)
        lines = [each.line for each in shown]
        for each in shown:
            about = {"panel": number} | (claim if CURVES[each.line.curve].is_proven else {})
            for point in each.points:
                rows.append(
                    point | about | {"series": _series(settings, panel, lines, each.line, point["radius"])}
                )
        rows += [
            point | {"panel": number} for row in settings.published for point in curves.of_published(row)
        ]
    swept = dict.fromkeys(key for line in settings.lines for key in line.swept if key not in COLUMNS)
    optional = [column for column in OPTIONAL_COLUMNS if any(column in row for row in rows)]
    return pd.DataFrame(rows, columns=[*COLUMNS, *swept, *optional]).astype(
        {"radius": float, "seed": "Int64"}
    )


def shown_in(curves: Curves, panel: Axes) -> list[Shown]:
    best_of = curves.display.settings.best_of
    if not best_of:
        return [Shown(line, _points(curves, line, line.curve, panel.radii)) for line in panel.series]
    rivals = dict[str, list[Line]]()
    for line in panel.series:
        kept = _without(line, best_of, panel)
        rivals.setdefault(hash_json([kept.base, kept.swept, kept.curve]), []).append(line)
    return [
        Shown(_without(lines[0], best_of, panel), _best_points(curves, lines, panel.radii))
        for lines in rivals.values()
    ]


def best_among(values: Sequence[float], curve: str) -> float | None:
    """The lowest loss, or the highest accuracy or radius. None if even that proves nothing."""
    best, vacuous = (min(values), 1) if CURVES[curve].quantity == "loss" else (max(values), 0)
    return None if best == vacuous else best


def winner_marks(display: DisplaySettings, points: pd.DataFrame) -> dict[str, str]:
    """A letter for each winner, in the sweep's order."""
    won = set(points.get("winner", ()))
    names = dict.fromkeys(_winner(display, line) for line in display.lines)
    return dict(zip((name for name in names if name in won), LETTERS, strict=False))


def _points(curves: Curves, line: Line, curve: str, radii: tuple[float, ...]) -> list[Json]:
    if line.baseline:
        return [line.swept | point for point in curves.of_difference(line, radii)]
    return [line.swept | point for repeat in line.seeds for point in curves.of_run(repeat, curve, radii)]


def _best_points(curves: Curves, rivals: list[Line], radii: tuple[float, ...]) -> list[Json]:
    """At each radius, those of the line with the best mean over its seeds. Estimates follow the bound."""
    curve = rivals[0].curve
    judged = curve if CURVES[curve].is_proven else "bound"
    proofs = [by_radius(_points(curves, line, judged, radii)) for line in rivals]
    shown = [by_radius(_points(curves, line, curve, radii)) for line in rivals]
    found = []
    for radius in sorted({radius for each in proofs for radius in each}, key=lambda radius: radius or 0):
        means = {
            index: fmean(point["value"] for point in each[radius])
            for index, each in enumerate(proofs)
            if radius in each
        }
        best = best_among(list(means.values()), judged)
        index = next(index for index, mean in means.items() if best in (mean, None))
        winner = None if best is None else _winner(curves.display.settings, rivals[index])
        found += [point | {"winner": winner} for point in shown[index].get(radius, [])]
    return found


def by_radius(points: list[Json]) -> dict[float | None, list[Json]]:
    found = dict[float | None, list[Json]]()
    for point in points:
        found.setdefault(point["radius"], []).append(point)
    return found


def _without(line: Line, keys: tuple[str, ...], panel: Axes) -> Line:
    """What a line shares with its rivals. Runs on different data are none."""
    changes: Json = {
        "swept": {key: value for key, value in line.swept.items() if key not in keys},
        "seeds": (),
    }
    if RUN in keys:
        has_other_data = any(each.seeds[0].data != line.seeds[0].data for each in panel.series)
        name = f"Best on {line.seeds[0].data}" if has_other_data else "Best"
        changes |= {"base": name, "is_labelled": False}
    return line.model_copy(update=changes)


def _winner(display: DisplaySettings, line: Line) -> str:
    """What sets a line apart from its rivals."""
    settings = {key: value for key, value in line.swept.items() if key in display.best_of}
    return described(line.base if RUN in display.best_of or not settings else None, settings, display.labels)


def _series(
    display: DisplaySettings, panel: Axes, lines: list[Line], line: Line, radius: float | None
) -> str:
    """All that sets a line apart from the others of its curve in the panel."""
    # Runs need naming only where the curves do not tell them apart.
    runs = {(each.base, each.curve) for each in lines}
    is_named = line.is_labelled or len(runs) > len({curve for _, curve in runs})
    apart = {key: value for key, value in line.swept.items() if key not in (display.x, panel.split_by)}
    if display.x and len(panel.radii) > 1 and radius is not None:
        apart["radius"] = float(f"{radius:.4g}")
    return described(line.base if is_named else None, apart, display.labels)
