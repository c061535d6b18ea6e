"""Write a table as LaTeX that fits its width, and as Markdown."""

import math
import re
from itertools import groupby

from pacsmooth.figures.latex import raw_latex_parts, to_latex
from pacsmooth.figures.tables import Cell, TextTable
from pacsmooth.settings.displays import PAPER_WIDTHS, split_keeping_separators
from pacsmooth.settings.stages import TableSettings

_PUBLISHED_HEADING = "Published estimates, which are no proofs"
# These are in points, for 10-point type: the width of a letter, and the room on each side of a column.
_LETTER_WIDTH, _PADDING = 4.7, 3.5
# A table that would have to shrink further is laid out more narrowly first.
_LEAST_SCALE = 0.65
# A page holds this many lines of a table.
_MOST_LINES = 40
# A column's title with more letters takes two lines, where it can.
_LONGEST_TITLE = 12


def latex_table(cells: TextTable, table: TableSettings) -> list[str]:
    """Return the lines of a LaTeX table environment that fits the column or the page.

    A table that is too wide gets its spreads below their means, and is then cut into blocks of columns. That
    layout follows a rough measure, and LaTeX shrinks what is still too wide.
    """
    commands, room = raw_latex_parts(table), 72 * PAPER_WIDTHS[table.size] / _LEAST_SCALE
    is_stacked = sum(_column_widths(cells, is_stacked=False)) > room
    blocks = _split_columns(cells, is_stacked, room)
    facts = cells.fact_columns if len(blocks) == 1 else 0
    environment = "table*" if table.size == "page" else "table"
    return [
        r"% Needs \usepackage{booktabs,graphicx}.",
        rf"\begin{{{environment}}}",
        r"\centering",
        rf"\caption{{{to_latex(cells.caption, commands)}}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9_.+-]', '-', table.name)}}}",
        r"\smallskip",
        rf"\setlength{{\tabcolsep}}{{{_PADDING}pt}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        # Aligned to the left, the decimal points stand in line whatever follows them.
        rf"\begin{{tabular}}{{{'l' * (len(blocks[0]) - facts)}{'r' * facts}}}",
        *(line for block in blocks for line in _latex_block(cells, block, is_stacked, commands)),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\end{{{environment}}}",
    ]


def markdown_table(cells: TextTable, table: TableSettings) -> str:
    """Return the table as Markdown, followed by its caption."""

    def escape(plain: str) -> str:
        """Escape text for a Markdown cell, but leave its formulas and citations working."""
        parts = split_keeping_separators(" ".join(plain.split()), raw_latex_parts(table))
        parts[::2] = [re.sub(r"([\\`*_\[\]<>$&~#])", r"\\\1", part) for part in parts[::2]]
        return "".join(parts).replace("|", r"\|")

    def render(cell: Cell) -> str:
        """Return a cell as Markdown: its number, then its spread, its winner's letter and its note."""
        number = f"**{cell.text}**" if cell.is_bold else escape(cell.text)
        parts = [number, cell.spread and f"± {cell.spread}", cell.mark and f"({cell.mark})", cell.note]
        return " ".join(filter(None, parts))

    rows = [
        [", ".join(map(escape, filter(None, column))) for column in cells.columns],
        ["---" if index < cells.name_columns else "---:" for index in range(len(cells.columns))],
        *(list(map(render, row)) for row in cells.rows),
    ]
    if cells.published:
        rows.append([f"*{_PUBLISHED_HEADING}*", *[""] * (len(cells.columns) - 1)])
        rows += [list(map(render, row)) for row in cells.published]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", escape(cells.caption)]) + "\n"


def _column_widths(cells: TextTable, is_stacked: bool) -> list[float]:
    """Return the estimated width of each column, in points.

    With `is_stacked`, a cell has its spread and its note in small type below it.
    """

    def length(cell: Cell) -> float:
        """Return about how many letters wide a cell is."""
        main, small = len(cell.text + cell.mark), len(_spread_and_note(cell))
        return max(main, 0.7 * small) if is_stacked else main + small

    widths = []
    for index, (heading, own) in enumerate(cells.columns):
        line = max(_title_lines(own.removeprefix("R = ") if heading else own), key=len)
        title = re.sub(r"\\[a-zA-Z]+|[${}_^]", "", line)
        widest = max(len(title), *(length(row[index]) for row in cells.rows))
        widths.append(_LETTER_WIDTH * widest + 2 * _PADDING)
    return widths


def _split_columns(cells: TextTable, is_stacked: bool, room: float) -> list[list[int]]:
    """Return the column indices of each block into which the table is cut to fit `room` points of width.

    The blocks stand one above the other, and each repeats the columns that name the rows.
    """
    widths = _column_widths(cells, is_stacked)
    names, numbers = list(range(cells.name_columns)), list(range(cells.name_columns, len(widths)))
    row_lines = sum(1 + (is_stacked and any(map(_spread_and_note, row))) for row in cells.rows)
    lines = 2 + row_lines + len(cells.published)
    room_left = max(room - sum(widths[: cells.name_columns]), room / 2)
    count = max(1, min(math.ceil(sum(widths[cells.name_columns :]) / room_left), _MOST_LINES // lines))
    size = max(1, math.ceil(len(numbers) / count))
    return [names + numbers[start : start + size] for start in range(0, max(1, len(numbers)), size)]


def _latex_block(cells: TextTable, block: list[int], is_stacked: bool, commands: dict[str, str]) -> list[str]:
    """Return the LaTeX lines for the columns with the indices in `block`: header, rows and published rows."""

    def render(cell: Cell) -> str:
        """Return a cell as LaTeX, with its spread and its note unless those are stacked below it."""
        text = rf"\textbf{{{cell.text}}}" if cell.is_bold else to_latex(cell.text, commands)
        text += rf"\textsuperscript{{{cell.mark}}}" if cell.mark else ""
        return text if is_stacked else f"{text} {to_latex(_spread_and_note(cell), commands)}".strip()

    lines = [r"\toprule", *_latex_header([cells.columns[index] for index in block], commands), r"\midrule"]
    for row in cells.rows:
        own = [row[index] for index in block]
        lines.append(_latex_row(list(map(render, own))))
        if is_stacked and any(map(_spread_and_note, own)):
            lines[-1] += "[-3pt]"
            small = [to_latex(_spread_and_note(cell).replace("± 0", "±"), commands) for cell in own]
            lines.append(_latex_row([rf"\footnotesize {text}" for text in small]))
    if cells.published:
        heading = rf"\multicolumn{{{len(block)}}}{{l}}{{\emph{{{_PUBLISHED_HEADING}}}}}"
        lines += [r"\midrule", _latex_row([heading])]
    for row in cells.published:
        name = rf"\multicolumn{{{cells.name_columns}}}{{l}}{{{to_latex(row[0].text, commands)}}}"
        lines.append(_latex_row([name, *(render(row[index]) for index in block[cells.name_columns :])]))
    return lines


def _latex_header(columns: list[tuple[str, str]], commands: dict[str, str]) -> list[str]:
    """Return the LaTeX lines of the header: any shared headings with their rules, then the columns' titles.

    Under a shared heading, only the first title keeps its "R = ".
    """
    shared, rules, titles = [], [], list[str]()
    for heading, group in groupby(columns, key=lambda column: column[0]):
        first, *others = (own for _, own in group)
        shared.append(rf"\multicolumn{{{1 + len(others)}}}{{c}}{{{to_latex(heading, commands)}}}")
        if heading:
            rules.append(rf"\cmidrule(lr){{{len(titles) + 1}-{len(titles) + 1 + len(others)}}}")
            others = [own.removeprefix("R = ") for own in others]
        titles += [first, *others]
    headings = [_latex_row(shared), *rules] if rules else []
    return [*headings, _latex_row([_latex_title(each, commands) for each in titles])]


def _latex_title(title: str, commands: dict[str, str]) -> str:
    """Return a column's title as LaTeX, stacked in two lines if it is long."""
    first, *second = (to_latex(line, commands) for line in _title_lines(title))
    return rf"\shortstack[l]{{{first}\\{second[0]}}}" if second else first


def _title_lines(title: str) -> list[str]:
    """Return a title as one line, or as two if it is long and has no maths.

    The cut comes after the space or the dot that is nearest to the title's middle.
    """
    cuts = [found.end() for found in re.finditer(r"[ .](?=[^\W\d])", title)]
    if len(title) <= _LONGEST_TITLE or "$" in title or not cuts:
        return [title]
    cut = min(cuts, key=lambda place: abs(2 * place - len(title)))
    return [title[:cut], title[cut:]]


def _spread_and_note(cell: Cell) -> str:
    """Return the text that follows a cell's number, such as "± 0.01 (diverged)". It may be empty."""
    return f"± {cell.spread} {cell.note}".strip() if cell.spread else cell.note


def _latex_row(cells: list[str]) -> str:
    """Join cells that are already LaTeX into one row of a tabular."""
    return " & ".join(cells) + r" \\"
