"""The HTML pieces of a report, and the page around them.

All text is escaped here, and none passes through Markdown.
"""

import base64
import html
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from pacsmooth.reports.verdicts import FAILS, HOLDS, INCONCLUSIVE
from pacsmooth.stats.intervals import round_up

if TYPE_CHECKING:
    from pacsmooth.figures.style import Drawing

# A picture is rendered at the first resolution, and shown at the second.
_RENDERED_DPI, _SHOWN_DPI = 180, 120
# The policy keeps the page self-contained even if an edited notebook refers to the web.
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style>
</head>
<body><main>{body}</main></body>
</html>
"""


@dataclass(frozen=True)
class Block:
    """A piece of HTML that a notebook displays. Join blocks with `+`."""

    markup: str = field(default="", repr=False)

    def __add__(self, other: "Block") -> "Block":
        """Return a block with this block's HTML, and then the other's on a new line."""
        return Block(f"{self.markup}\n{other.markup}")

    def _repr_html_(self) -> str:
        """Return the HTML for a notebook, marked so that Jupyter typesets nothing between dollar signs."""
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.markup}</div>'


def heading(text: str, level: int = 2) -> Block:
    """Return an HTML heading of this level (2 gives <h2>) with the escaped text."""
    return Block(_element(f"h{level}", text))


def paragraphs(*texts: str, style: str = "") -> Block:
    """Return a paragraph for each text that is not empty. `style` is a CSS class: lead, note or aside."""
    return Block("\n".join(_element("p", text, style) for text in texts if text))


def facts(named: Mapping[str, object]) -> Block:
    """Return an HTML definition list of names and their values."""
    return Block(f"<dl>{''.join(_element('dt', k) + _element('dd', v) for k, v in named.items())}</dl>")


def table(rows: pd.DataFrame, style: str = "numbers") -> Block:
    """Return a DataFrame as an HTML table. `style` is a CSS class: numbers, which aligns right, or words."""
    head = "".join(_element("th", name) for name in rows.columns)
    body = "\n".join(
        f"<tr>{''.join(_table_cell(name, cell) for name, cell in zip(rows.columns, row, strict=True))}</tr>"
        for row in rows.itertuples(index=False)
    )
    inner = f'<table class="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return Block(f'<div class="scroll">{inner}</div>')


def folded(summary: str, content: Block) -> Block:
    """Return a collapsed section that shows `summary`, and opens on a click to show `content`."""
    return Block(f"<details>{_element('summary', summary)}{content.markup}</details>")


def picture(figure: "Drawing", description: str) -> Block:
    """Return a figure as an embedded PNG image, with `description` as its alternative text."""
    figure.savefig(png := io.BytesIO(), format="png", dpi=_RENDERED_DPI)
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    width = round(figure.get_figwidth() * _SHOWN_DPI)
    return Block(f'<img alt="{html.escape(description)}" width="{width}" src="{source}">')


def losses_by_radius(radii: Sequence[float], columns: Mapping[str, Sequence[float | None]]) -> pd.DataFrame:
    """Return a table of text with a column "R" of the radii, and each column's losses rounded up.

    A loss of None, which was not measured, becomes a dash.
    """
    shown = {
        name: ["–" if value is None else format_loss(value) for value in values]
        for name, values in columns.items()
    }
    return pd.DataFrame({"R": [f"{radius:g}" for radius in radii], **shown})


def format_loss(value: float) -> str:
    """Return a loss with four decimals, rounded up like every printed bound."""
    return f"{round_up(value, 4):.4f}"


def page(title: str, body: str) -> str:
    """Return a whole, self-contained HTML page with this title around `body`, which is HTML already."""
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    return _PAGE.format(title=html.escape(title), style=style, body=body)


def _table_cell(column: str, cell: object) -> str:
    """Return one HTML table cell. A verdict in the column "Verdict" gets the CSS class of its name."""
    is_verdict = column == "Verdict" and cell in (HOLDS, FAILS, INCONCLUSIVE)
    return _element("td", cell, str(cell) if is_verdict else "")


def _element(tag: str, text: object, style: str = "") -> str:
    """Return an HTML element around the escaped text, with `style` as its CSS class.

    Each dollar sign gets a span of its own, so that no two of them can enclose maths.
    """
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{html.escape(str(text)).replace('$', '<span>$</span>')}</{tag}>"
