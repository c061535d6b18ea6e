"""Which column of a table names the image files. Standard library only."""

from pacsmooth.data.names import is_image, words
from pacsmooth.data.tables.image_finder import ImageFinder
from pacsmooth.data.tables.table import Column, NoExamples, Table, names_of
from pacsmooth.data.tables.titles import PATH_WORDS, is_image_title, mentions_label
from pacsmooth.runtime.errors import InputError

# The column of the images is judged by this many rows.
SAMPLE = 1000


def path_column(table: Table, columns: list[Column], finder: ImageFinder) -> tuple[Column, bool]:
    """The column that names the images, and whether they must be searched for."""
    # Where one row gives a whole path, a file that is missing from another's is never sought elsewhere.
    whole = [column for column in columns if finder.exact(column.cells[0])] or [
        column for column in columns if any(map(finder.exact, filter(is_image, column.values[:SAMPLE])))
    ]
    chosen = whole
    if not whole:
        # Labels and row numbers can name images by chance.
        hits = {
            column: sum(bool(finder.search(value)) for value in column.values[:SAMPLE])
            for column in columns
            if not mentions_label(column.title)
        }
        found = [column for column, count in hits.items() if count]
        titled = [c for c in found if is_image_title(c.title) or is_image(c.cells[0])] or found
        chosen = [column for column in titled if hits[column] == max(map(hits.__getitem__, titled))]
        listed = [column for column in columns if any(map(is_image, column.cells[:SAMPLE]))]
        chosen = [column for column in chosen if column in listed] or listed or chosen
    if not chosen:
        raise NoExamples(
            f"{table.name} does not list images and labels: none of {names_of(columns)} holds the paths or "
            "ids of images in or below its folder. Add a column named 'path'."
        )
    if len(chosen) > 1:
        chosen = [c for c in chosen if words(c.title) and PATH_WORDS.issuperset(words(c.title))] or [
            column for column in chosen if is_image_title(column.title)
        ]
    if len(chosen) != 1:
        raise InputError(
            f"{table.name}: several columns hold paths. Name the one to use 'path' in the header."
        )
    return chosen[0], not whole
