"""A chart of bounds and estimates as SVG. Unlike a rendered picture, it is the same text on every machine."""

import html
from collections.abc import Collection, Mapping, Sequence

from pacsmooth.reports.blocks import Block
from pacsmooth.settings.curves import BLUE, GREEN, ORANGE, PURPLE, RED

# The plotting area, within a picture of 720 by 330.
LEFT, RIGHT, TOP, BOTTOM = 56, 500, 12, 280


def step_chart(
    radii: Sequence[float], curves: Mapping[str, Sequence[float]], bounds: Collection[str]
) -> Block:
    """The curves against the radius. `bounds` names those to draw as steps."""
    widest = max(radii) or 1

    def x(radius: float) -> str:
        return f"{LEFT + (RIGHT - LEFT) * radius / widest:.1f}"

    def y(loss: float) -> str:
        return f"{BOTTOM - (BOTTOM - TOP) * loss:.1f}"

    parts = [_text(x(widest / 2), BOTTOM + 42, "Attack radius R (L2)", "middle")]
    for fifth in (step / 5 for step in range(6)):
        parts += [
            f'<path d="M{LEFT} {y(fifth)}H{RIGHT}" stroke="#e6e9ee"/>',
            _text(LEFT - 8, y(fifth - 0.015), f"{fifth:.0%}", "end"),
            _text(x(fifth * widest), BOTTOM + 20, f"{fifth * widest:.3g}", "middle"),
        ]
    colours = {True: iter((BLUE, PURPLE, RED)), False: iter((ORANGE, GREEN))}
    for row, (name, values) in enumerate(curves.items()):
        points, is_bound = sorted(zip(radii, values, strict=True)), name in bounds
        step = "V{1}H{0}" if is_bound else "L{0} {1}"
        path = f"M{x(points[0][0])} {y(points[0][1])}" + "".join(step.format(x(r), y(v)) for r, v in points)
        colour, height = next(colours[is_bound]), TOP + 10 + 22 * row
        dashes = "" if is_bound else ' stroke-dasharray="4 3"'
        parts += [
            f'<path d="{path}M{RIGHT + 16} {height}h24" fill="none" stroke="{colour}" '
            f'stroke-width="2"{dashes}/>',
            *(f'<circle cx="{x(r)}" cy="{y(v)}" r="3" fill="{colour}"/>' for r, v in points),
            _text(RIGHT + 46, height + 4, name, "start"),
        ]
    label = "The bounds and their estimates, against the attack radius"
    return Block(
        f'<svg viewBox="0 0 720 330" role="img" aria-label="{label}" font-size="13">{"".join(parts)}</svg>'
    )


def _text(x: object, y: object, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'
