"""What a column's title says that it holds. Standard library only."""

from pacsmooth.data.names import words

# In order of precedence.
LABEL_WORDS = ("label", "labels", "class", "category", "target", "y")
_LABEL_FORMS = {"name", "names", "id", "idx", "index", "number", "num", "no", "code", "text", "str", "int"}
_LABEL_FORMS |= {"true", "gt", "value", "encoded"}
_GUESS_WORDS = {"pred", "predicted", "prediction", "pseudo"}
PATH_WORDS = {"path", "file", "filename", "filepath", "image", "img"}
_IMAGE_WORDS = PATH_WORDS | {"id", "name", "code", "paths", "files", "filenames", "filepaths", "images"}
_NEVER_LABELS = {"x", "y", "w", "h", "width", "height", "min", "max", "xmin", "xmax", "ymin", "ymax", "bbox"}
_NEVER_LABELS |= {"x1", "x2", "y1", "y2", "caption", "description", "prompt", "objects", "unnamed"}
_NEVER_LABELS |= {"remark", "remarks", "comment", "comments"}


def is_label_title(title: str) -> bool:
    """As `label` is."""
    return " ".join(words(title)) in LABEL_WORDS


def mentions_label(title: str) -> bool:
    """As `class_name` and `true_label` do, but not `class_weight`, `center_y` or `predicted_label`."""
    found = words(title)
    while found and found[-1] in _LABEL_FORMS:
        found.pop()
    if not found or not _GUESS_WORDS.isdisjoint(found):
        return False
    return found[-1] in LABEL_WORDS and (found[-1] != "y" or found in (["y"], ["true", "y"]))


def is_image_title(title: str) -> bool:
    """As `filename`, `id` and `image_id` are."""
    return bool(words(title)) and _IMAGE_WORDS.issuperset(words(title))


def is_never_label(title: str) -> bool:
    """Geometry, free text, and the row numbers that pandas writes."""
    found = [word for word in words(title) if not word.isdigit()]
    return bool(found) and _NEVER_LABELS.issuperset(found)
