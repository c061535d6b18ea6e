"""A table as LaTeX that fits its width, and as Markdown."""

import math
import re
from itertools import groupby

from pacsmooth.figures.latex import commands_of, latex
from pacsmooth.figures.tables import Cell, Cells
from pacsmooth.settings.displays import PAPER_WIDTHS, split_keeping_separators
from pacsmooth.settings.stages import TableSettings

PUBLISHED_HEADING = "Published estimates, which are no proofs"
# In points of 10-point type: the width of a letter, and the room on each side of a column.
LETTER, PADDING = 4.7, 3.5
# A table that would have to shrink further is laid out more narrowly first.
LEAST_SCALE = 0.65
# The lines of a table that a page holds.
MOST_LINES = 40
# A column's title with more letters takes two lines, where it can.
LONGEST_TITLE = 12


def latex_table(cells: Cells, table: TableSettings) -> list[str]:
    """Its lines. The layout follows a rough measure, and LaTeX shrinks what is still too wide."""
    commands, room = commands_of(table), 72 * PAPER_WIDTHS[table.size] / LEAST_SCALE
    is_stacked = sum(_widths(cells, is_stacked=False)) > room
    blocks = _blocks(cells, is_stacked, room)
    numbers = len(blocks[0]) - cells.words
    facts = cells.facts if len(blocks) == 1 else 0
    environment = "table*" if table.size == "page" else "table"
    return [
        r"% Needs \usepackage{booktabs,graphicx}.",
        rf"\begin{{{environment}}}",
        r"\centering",
        rf"\caption{{{latex(cells.caption, commands)}}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9_.+-]', '-', table.name)}}}",
        r"\smallskip",
        rf"\setlength{{\tabcolsep}}{{{PADDING}pt}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        # Aligned to the left, the decimal points stand in line whatever follows them.
        rf"\begin{{tabular}}{{{'l' * (cells.words + numbers - facts)}{'r' * facts}}}",
        *(line for block in blocks for line in _block(cells, block, is_stacked, commands)),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\end{{{environment}}}",
    ]


def markdown_table(cells: Cells, table: TableSettings) -> str:
    def text(plain: str) -> str:
        parts = split_keeping_separators(" ".join(plain.split()), commands_of(table))
        parts[::2] = [re.sub(r"([\\`*_\[\]<>$&~#])", r"\\\1", part) for part in parts[::2]]
        return "".join(parts).replace("|", r"\|")

    def cell(each: Cell) -> str:
        number = f"**{each.text}**" if each.is_bold else text(each.text)
        return " ".join(
            filter(
                None, [number, each.spread and f"± {each.spread}", each.mark and f"({each.mark})", each.note]
            )
        )

    rows = [
        [", ".join(map(text, filter(None, column))) for column in cells.columns],
        ["---" if index < cells.words else "---:" for index in range(len(cells.columns))],
        *(list(map(cell, row)) for row in cells.rows),
    ]
    if cells.published:
        rows.append([f"*{PUBLISHED_HEADING}*", *[""] * (len(cells.columns) - 1)])
        rows += [list(map(cell, row)) for row in cells.published]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", text(cells.caption)]) + "\n"


def _widths(cells: Cells, is_stacked: bool) -> list[float]:
    """Of each column, in points. A stacked cell has its spread and its note in small type below it."""

    def letters(cell: Cell) -> float:
        below = len(_below(cell))
        return (
            max(len(cell.text + cell.mark), 0.7 * below) if is_stacked else len(cell.text + cell.mark) + below
        )

    widths = []
    for index, (heading, own) in enumerate(cells.columns):
        line = max(_title_lines(own.removeprefix("R = ") if heading else own), key=len)
        title = re.sub(r"\\[a-zA-Z]+|[${}_^]", "", line)
        widest = max(len(title), *(letters(row[index]) for row in cells.rows))
        widths.append(LETTER * widest + 2 * PADDING)
    return widths


def _blocks(cells: Cells, is_stacked: bool, room: float) -> list[list[int]]:
    """The columns of each part of a table that must be cut. The parts stand one above the other."""
    widths = _widths(cells, is_stacked)
    words, numbers = list(range(cells.words)), list(range(cells.words, len(widths)))
    lines = 2 + len(cells.published) + sum(1 + (is_stacked and any(map(_below, row))) for row in cells.rows)
    left = max(room - sum(widths[: cells.words]), room / 2)
    count = max(1, min(math.ceil(sum(widths[cells.words :]) / left), MOST_LINES // lines))
    size = max(1, math.ceil(len(numbers) / count))
    return [words + numbers[start : start + size] for start in range(0, max(1, len(numbers)), size)]


def _block(cells: Cells, block: list[int], is_stacked: bool, commands: dict[str, str]) -> list[str]:
    def number(cell: Cell) -> str:
        text = rf"\textbf{{{cell.text}}}" if cell.is_bold else latex(cell.text, commands)
        text += rf"\textsuperscript{{{cell.mark}}}" if cell.mark else ""
        return text if is_stacked else f"{text} {latex(_below(cell), commands)}".strip()

    lines = [r"\toprule", *_head([cells.columns[index] for index in block], commands), r"\midrule"]
    for row in cells.rows:
        own = [row[index] for index in block]
        lines.append(_row(list(map(number, own))))
        if is_stacked and any(map(_below, own)):
            lines[-1] += "[-3pt]"
            lines.append(
                _row([rf"\footnotesize {latex(_below(cell).replace('± 0', '±'), commands)}" for cell in own])
            )
    if cells.published:
        lines += [r"\midrule", _row([rf"\multicolumn{{{len(block)}}}{{l}}{{\emph{{{PUBLISHED_HEADING}}}}}"])]
    for row in cells.published:
        name = rf"\multicolumn{{{cells.words}}}{{l}}{{{latex(row[0].text, commands)}}}"
        lines.append(_row([name, *(number(row[index]) for index in block[cells.words :])]))
    return lines


def _head(columns: list[tuple[str, str]], commands: dict[str, str]) -> list[str]:
    """Under a shared heading, only the first column repeats that it is a radius."""
    shared, rules, titles = [], [], list[str]()
    for heading, group in groupby(columns, key=lambda column: column[0]):
        first, *others = (own for _, own in group)
        shared.append(rf"\multicolumn{{{1 + len(others)}}}{{c}}{{{latex(heading, commands)}}}")
        if heading:
            rules.append(rf"\cmidrule(lr){{{len(titles) + 1}-{len(titles) + 1 + len(others)}}}")
            others = [own.removeprefix("R = ") for own in others]
        titles += [first, *others]
    return [*([_row(shared), *rules] if rules else []), _row([_title(each, commands) for each in titles])]


def _title(title: str, commands: dict[str, str]) -> str:
    first, *second = (latex(line, commands) for line in _title_lines(title))
    return rf"\shortstack[l]{{{first}\\{second[0]}}}" if second else first


def _title_lines(title: str) -> list[str]:
    """A long title is cut after the space or the dot that is nearest to its middle. Maths is never cut."""
    cuts = [found.end() for found in re.finditer(r"[ .](?=[^\W\d])", title)]
    if len(title) <= LONGEST_TITLE or "$" in title or not cuts:
        return [title]
    cut = min(cuts, key=lambda place: abs(2 * place - len(title)))
    return [title[:cut], title[cut:]]


def _below(cell: Cell) -> str:
    return f"± {cell.spread} {cell.note}".strip() if cell.spread else cell.note


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
