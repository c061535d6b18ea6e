"""Whether the labels in a folder or archive come from its subfolders or its tables."""

import posixpath
import re
from contextlib import suppress
from pathlib import Path

from pacsmooth.data.files.class_folders import ClassFolders, Entry, read_class_folders
from pacsmooth.data.files.tree import Tree
from pacsmooth.data.names import is_image, is_table, stem, words
from pacsmooth.data.parts import is_part_name, mentions_part, mentions_split
from pacsmooth.data.tables.manifest import open_table, read_manifest
from pacsmooth.data.tables.split_columns import may_split
from pacsmooth.data.tables.table import NoExamples, Table
from pacsmooth.data.tables.titles import LABEL_WORDS, mentions_label
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.text import decode

_TEXT_TABLE_WORDS = {*LABEL_WORDS, "annotations", "list", "metadata"}


def table_names(tree: Tree) -> list[str]:
    """The files that may list examples. A sample submission lists them with made-up labels."""
    return [name for name in _other_files(tree) if is_table(name) and _may_list_examples(name)]


def _other_files(tree: Tree) -> list[str]:
    """All but the images and the files that annotate one image each, of which there can be very many."""
    files = [name for name in tree.names if not is_image(name) and not name.endswith("/")]
    images = {stem(name) for name in tree.names if is_image(name)} if files else set()
    return [name for name in files if stem(name) not in images or stem(name).isalpha()]


def _may_list_examples(name: str) -> bool:
    title = stem(name)
    if "submission" in title.lower():
        return False
    telling = is_part_name(title) or mentions_split(title) or not _TEXT_TABLE_WORDS.isdisjoint(words(title))
    return telling or not name.lower().endswith(".txt")


def survey(tree: Tree) -> ClassFolders | dict[str, Table]:
    """Class folders where they make sense and no table contradicts them, and otherwise the tables by name."""
    try:
        folders = read_class_folders(tree.root, tree.names)
    except InputError:
        if tables := _open_tables(tree, table_names(tree)):
            return tables
        raise
    # One folder of images beside a table is not a class.
    if len({entry.label for entry in folders.entries}) == 1:
        return _open_tables(tree, table_names(tree)) or folders
    unsplit = all(entry.part is None for entry in folders.entries)
    contents = tree.tables(table_names(tree))
    against = [
        name for name in contents if _contradicts(tree, name, contents[name], folders.entries, unsplit)
    ]
    if against and all(map(_is_metadata, against)):
        return _open_tables(tree, list(filter(_is_metadata, contents)))
    if unsplit:
        against += _lists_of_parts(tree, contents, folders.entries)
    if against:
        raise InputError(
            f"{tree.root}: '{against[0]}' seems to give a split or labels that the folders do not show. "
            "Name a table of paths, labels and splits as the source, or move that file out."
        )
    return folders


def _is_metadata(name: str) -> bool:
    """Hugging Face's name for the table that labels a folder."""
    return stem(name).lower() == "metadata"


def _open_tables(tree: Tree, names: list[str]) -> dict[str, Table]:
    tables = {}
    for name, content in tree.tables(names).items():
        with suppress(NoExamples):
            tables[name] = open_table(str(tree.root / name), content, tree.finder(name))
    return tables


def _contradicts(tree: Tree, name: str, content: Path | bytes, entries: list[Entry], unsplit: bool) -> bool:
    """Whether a table has a split that the folders lack, or labels that cut across them."""
    with suppress(InputError):  # Any other table may lie beside class folders.
        finder = tree.finder(name)
        table = open_table(name, content, finder)
        _, columns = table.read_columns()
        if unsplit and any(may_split(column) for column in columns if not mentions_label(column.title)):
            return True
        manifest = read_manifest(table, finder, None)
        folder_of = {entry.name: entry.label for entry in entries}
        files = (posixpath.normpath(posixpath.join(posixpath.dirname(name), r.file)) for r in manifest.rows)
        pairs = {(folder_of[f], r.label) for f, r in zip(files, manifest.rows, strict=True) if f in folder_of}
        folders, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
        # Labels that only divide or join the folders' classes are another view of them.
        across = len(pairs) > max(len(folders), len(labels)) or len(labels) > len(folders) == 1
        return manifest.labelling.declared and across
    return False


def _lists_of_parts(tree: Tree, contents: dict[str, Path | bytes], entries: list[Entry]) -> list[str]:
    """Files such as splits.json, or a test.txt that names some of the images."""
    found = [
        name
        for name in _other_files(tree)
        if mentions_split(stem(name)) and name.lower().endswith((".txt", ".json", ".mat", ".npy", ".pkl"))
    ]
    for name, content in contents.items():
        if mentions_part(stem(name)) and not name.lower().endswith(".parquet"):
            raw = content.read_bytes() if isinstance(content, Path) else content
            tokens = set(re.split(r"[\s,;|\"']+", decode(raw).replace("\\", "/")))
            paths = {_ending(token) for token in tokens if "/" in token}
            names = {stem(t) for t in tokens if "/" not in t and (is_image(t) or is_part_name(stem(name)))}
            listed = sum(_ending(entry.name) in paths or stem(entry.name) in names for entry in entries)
            found += [name] * (0 < listed < len(entries))
    return found


def _ending(path: str) -> tuple[str, str]:
    """The last folder and the name, since classes may number their images alike."""
    return posixpath.basename(posixpath.dirname(path)), stem(path)
