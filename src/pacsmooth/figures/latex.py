"""Escape text for LaTeX, and say what a document needs for the letters that plain pdfLaTeX lacks."""

import logging
import re
import unicodedata
from collections.abc import Collection

from pylatexenc.latexencode import unicode_to_latex

from pacsmooth.figures.labels import citation
from pacsmooth.settings.displays import split_keeping_separators
from pacsmooth.settings.stages import DisplaySettings

log = logging.getLogger(__name__)

# These characters have LaTeX commands that need no package. Any other character is written as it is.
_NEEDS_NO_PACKAGE = re.compile("[ -~¡-¥§©«®°-³µ-·¹»-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-žΑ-ΡΣ-Ωα-ωϑϕϵ–—‘’‚“”„†‡•…‹›€ℓ←→−∞≈≠≤≥]")
# These characters are missing from LaTeX's default font encoding.
_NEEDS_T1 = "«»‹›‚„ÐðÞþĐđŊŋĄąĘęĮįŲų"
_OWN_COMMANDS = {chr(ord("₀") + digit): rf"\ensuremath{{_{digit}}}" for digit in range(10)} | {
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row, these two would belong to the line break before them.
    "*": "{*}",
    "±": r"\ensuremath{\pm}",
    **{letter: rf"\textcommabelow{{{base}}}" for letter, base in zip("ȘșȚț", "SsTt", strict=True)},
}


def raw_latex_parts(display: DisplaySettings) -> dict[str, str]:
    """Map each formula and citation in the text of a figure or a table to its LaTeX, which is not escaped."""
    maths = {
        each: "".join(c if c.isascii() else _escape_letter(c) for c in each) for each in display.formulas
    }
    return maths | {citation(row): rf"\cite{{{row.cite}}}" for row in display.published}


def to_latex(text: str, commands: dict[str, str]) -> str:
    """Return the text escaped for LaTeX, with each key of `commands` replaced by its value instead."""
    parts = split_keeping_separators(" ".join(text.split()), commands)
    parts[1::2] = [commands[part] for part in parts[1::2]]
    parts[::2] = ["".join(map(_escape_letter, unicodedata.normalize("NFC", part))) for part in parts[::2]]
    return "".join(parts)


def latex_file_text(lines: Collection[str], name: str) -> str:
    """Return the text of a LaTeX file of these lines. `name` is the file's name, for the warning.

    If plain pdfLaTeX would stop at a character, log a warning and start the text with a comment that says
    why.
    """
    text = "".join(f"{line}\n" for line in lines)
    lacking = [letter for letter in dict.fromkeys(text) if letter != "\n" and not " " <= letter <= "~"]
    if not lacking:
        return text
    listed = " ".join(letter if letter.isprintable() else f"U+{ord(letter):04X}" for letter in lacking[:20])
    need = (
        f"LuaLaTeX or XeLaTeX, with fontspec and a font that has {listed}. For pdfLaTeX, load a package for "
        "that script, or give other names under `labels` and in a source's `title`."
    )
    log.warning(f"Warning: {name} needs {need}")
    return f"% Needs {need}\n{text}"


def _escape_letter(letter: str) -> str:
    """Return one character as LaTeX, or unchanged if its command would need a package."""
    if letter in _OWN_COMMANDS:
        return _OWN_COMMANDS[letter]
    if not _NEEDS_NO_PACKAGE.match(letter):
        return letter
    command = str(unicode_to_latex(letter))
    return rf"{{\fontencoding{{T1}}\selectfont{command}}}" if letter in _NEEDS_T1 else command
