"""The pieces of a report. All text is escaped here, and none passes through Markdown."""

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

DOTS_AN_INCH, PIXELS_AN_INCH = 180, 120


@dataclass(frozen=True)
class Block:
    """HTML that a notebook displays. Join blocks with `+`."""

    markup: str = field(default="", repr=False)

    def __add__(self, other: "Block") -> "Block":
        return Block(f"{self.markup}\n{other.markup}")

    def _repr_html_(self) -> str:
        # Jupyter would otherwise typeset what stands between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.markup}</div>'


def heading(text: str, level: int = 2) -> Block:
    return Block(_element(f"h{level}", text))


def paragraphs(*texts: str, style: str = "") -> Block:
    """`style` is a class of report.css: lead, note or aside."""
    return Block("\n".join(_element("p", text, style) for text in texts if text))


def facts(named: Mapping[str, object]) -> Block:
    return Block(f"<dl>{''.join(_element('dt', k) + _element('dd', v) for k, v in named.items())}</dl>")


def table(rows: pd.DataFrame, style: str = "numbers") -> Block:
    """`style` is numbers, which aligns right, or words."""
    head = "".join(_element("th", name) for name in rows.columns)
    body = "\n".join(
        f"<tr>{''.join(_cell(name, cell) for name, cell in zip(rows.columns, row, strict=True))}</tr>"
        for row in rows.itertuples(index=False)
    )
    inner = f'<table class="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return Block(f'<div class="scroll">{inner}</div>')


def folded(summary: str, content: Block) -> Block:
    return Block(f"<details>{_element('summary', summary)}{content.markup}</details>")


def picture(figure: "Drawing", description: str) -> Block:
    figure.savefig(png := io.BytesIO(), format="png", dpi=DOTS_AN_INCH)
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    width = round(figure.get_figwidth() * PIXELS_AN_INCH)
    return Block(f'<img alt="{html.escape(description)}" width="{width}" src="{source}">')


def by_radius(radii: Sequence[float], columns: Mapping[str, Sequence[float]]) -> pd.DataFrame:
    """Losses as text, rounded up like every printed bound."""
    shown = {name: [loss(value) for value in values] for name, values in columns.items()}
    return pd.DataFrame({"R": [f"{radius:g}" for radius in radii], **shown})


def loss(value: float) -> str:
    return f"{round_up(value, 4):.4f}"


def _cell(column: str, cell: object) -> str:
    marked = column == "Verdict" and cell in (HOLDS, FAILS, INCONCLUSIVE)
    return _element("td", cell, str(cell) if marked else "")


def _element(tag: str, text: object, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{html.escape(str(text)).replace('$', '<span>$</span>')}</{tag}>"


# The self-contained HTML page around a report.

# The policy keeps the page self-contained even if an edited notebook refers to the web.
PAGE = """<!DOCTYPE html>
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


def page(title: str, body: str) -> str:
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    return PAGE.format(title=html.escape(title), style=style, body=body)
