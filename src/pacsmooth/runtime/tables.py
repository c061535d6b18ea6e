"""Tables as CSV."""

import pandas as pd


def to_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run a name that starts like a formula, so such a name gets an apostrophe."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    return table.astype(object).map(as_text).to_csv(index=False, lineterminator="\n")
