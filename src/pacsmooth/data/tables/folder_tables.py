"""The examples in all the tables of a folder or archive, such as train.csv and test.csv."""

import logging
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from pacsmooth.data.collection import Collection
from pacsmooth.data.files.archives import Tree
from pacsmooth.data.names import PARTS, Part, is_image, part_in_path, some, stem
from pacsmooth.data.tables.image_finder import path_column
from pacsmooth.data.tables.label_columns import NoLabels
from pacsmooth.data.tables.manifest import Manifest, open_table, read_manifest
from pacsmooth.data.tables.table import NoExamples, Piece, Roles, Table, mentions_label
from pacsmooth.runtime.errors import InputError

log = logging.getLogger(__name__)

CURE = "Name one table as the source, or move the other out."
_SHARD_NUMBER = re.compile(r"\b[0-9]{3,}(-[0-9a-f]+(?=\.))?(?=[^/]*$)")


def read_tables(tree: Tree, tables: dict[str, Table], roles: Roles) -> tuple[dict[str, Manifest], list[str]]:
    """The tables that give labels, with each file listed once, and the notes on the other tables."""
    # A wrapper folder's name says nothing about the tables in it.
    wrapper = posixpath.commonpath([posixpath.dirname(name) for name in tree.names if name[-1] != "/"])
    parts = {name: part_in_path(name.removeprefix(wrapper)) for name in tables}
    manifests: dict[str, Manifest] = {}
    notes, faults = [], {}
    for name in sorted(tables, key=lambda name: PARTS.index(parts[name] or "train")):
        try:
            if parts[name] == "test" and _lacks_label_column(tables[name], manifests):
                raise NoLabels(name)
            manifest = read_manifest(tables[name], tree.finder(name), parts[name], roles)
        except (NoLabels, NoExamples) as fault:
            faults[name] = fault
            notes.append(f"Took no labels from '{name}', which has no labelled images.")
            continue
        manifests[name] = replace(manifest, examples=_placed(manifest.examples, name, parts[name]))
    labelled = {parts[name] for name in manifests}
    for name in faults:  # A part's second table may give only its ids.
        if isinstance(faults[name], NoLabels) and parts[name] in {"train", "val"} - labelled:
            raise faults[name]
    if not manifests:
        raise next(iter(faults.values()))
    _check_alike(tree, manifests)
    merged = dict(zip(manifests, _each_file_once(tree, manifests), strict=True))
    listed = {file for manifest in merged.values() for file in manifest.examples.names}
    if unlisted := [name for name in tree.names if is_image(name) and name not in listed]:
        notes.append(f"Left out {len(unlisted):,} image(s) that no table labels: {some(unlisted)}.")
    log.info(f"{tree.root}: the labels are in {some(list(manifests))}.")
    return merged, notes


def _lacks_label_column(table: Table, others: dict[str, Manifest]) -> bool:
    """Otherwise the one other column of a competition's test.csv would be taken for its labels."""
    titles = {column.title for manifest in others.values() for column in manifest.labelling.columns} - {""}
    titled = bool(titles) and any(table.header)
    return titled and titles.isdisjoint(table.header) and not any(map(mentions_label, table.header))


def _placed(examples: Collection, table: str, part: Part | None) -> Collection:
    """Name the examples from the tree's root. A row without a part takes its table's, or its images'."""
    folders = {part_in_path(posixpath.dirname(name)) for name in examples.names if examples.are_files}
    part = part or (folders.pop() if len(folders) == 1 else None)
    # The rows that train.csv holds out may have been tuned on, so a test.csv outranks them.
    parts: list[Part | None] = [
        "eval" if (part, own) == ("train", "test") else own or part for own in examples.parts
    ]
    names = [
        posixpath.normpath(posixpath.join(posixpath.dirname(table), name))
        if examples.are_files
        else f"{table}, {name}"
        for name in examples.names
    ]
    return replace(examples, names=names, parts=parts, notes=[f"{table}: {note}" for note in examples.notes])


def _check_alike(tree: Tree, manifests: dict[str, Manifest]) -> None:
    """Tables that cannot be the parts or the shards of one data set."""
    (first_name, first), *_ = manifests.items()
    homes: dict[Part | None, str] = {}
    for name, manifest in manifests.items():
        part = manifest.examples.parts[0]
        if (part is None) != (first.examples.parts[0] is None):
            raise InputError(f"{tree.root}: of '{first_name}' and '{name}', only one names its part. {CURE}")
        if len({(bool(m.table.image_columns), bool(m.labelling.classes)) for m in (first, manifest)}) > 1:
            raise InputError(
                f"{tree.root}: '{first_name}' and '{name}' are tables of different kinds. {CURE}"
            )
        other = homes.setdefault(part, name)
        # Files that two tables share come to light later. Images inside the tables do not.
        doubtful = manifest.table.image_columns or (
            part is None and manifest.examples.names != manifests[other].examples.names
        )
        if doubtful and not _are_shards(other, name):
            raise InputError(
                f"{tree.root}: it is unclear how '{other}' and '{name}' belong together. {CURE} "
                "The tables of a split are named train, val and test."
            )


def _are_shards(first: str, second: str) -> bool:
    """As train-00000.parquet and train-00001.parquet are, but not fold1.csv and fold2.csv."""
    return _SHARD_NUMBER.sub("", first) == _SHARD_NUMBER.sub("", second)


def _each_file_once(tree: Tree, manifests: dict[str, Manifest]) -> Iterator[Manifest]:
    """The same table in two formats is harmless."""
    seen: dict[str, tuple[str, str, Part | None]] = {}
    for name, manifest in manifests.items():
        examples = manifest.examples
        for file, label, part in zip(examples.names, examples.labels, examples.parts, strict=True):
            other, *earlier = seen.setdefault(file, (name, label, part))
            if earlier != [label, part]:
                raise InputError(
                    f"{tree.root}: '{other}' and '{name}' give '{file}' different labels or parts. {CURE}"
                )
        yield replace(
            manifest,
            examples=examples.rows([i for i, file in enumerate(examples.names) if seen[file][0] == name]),
        )


def with_side_tables(examples: Collection, tree: Tree, names: Sequence[str]) -> Collection:
    """The examples with the columns of these tables, which say more of images that are labelled elsewhere."""
    positions = {file: position for position, file in enumerate(examples.names)}
    pieces: list[Piece] = []
    faults: dict[str, str] = {}
    for name, content in tree.tables(names).items():
        with suppress(InputError):  # Any other table may lie among the images.
            table = open_table(str(tree.root / name), content, tree.finder(_seat(tree, name)), Roles())
            try:
                pieces += [] if table.image_columns else _pieces(tree, name, table, positions)
            except InputError as fault:
                faults |= {} if isinstance(fault, NoExamples) else dict.fromkeys(table.titles, str(fault))
    return examples.with_columns(pieces, faults) if names else examples


def _seat(tree: Tree, table: str) -> str:
    """Where a table's paths start: one in a folder without images, such as meta/, counts as at the top."""
    folder = table.removesuffix(posixpath.basename(table))
    return table if any(name.startswith(folder) and is_image(name) for name in tree.names) else ""


def _pieces(tree: Tree, name: str, table: Table, positions: dict[str, int]) -> Iterator[Piece]:
    """Rows may be missing, come twice, or name images that are gone."""
    seat = _seat(tree, name)
    finder, folder = tree.finder(seat), posixpath.dirname(seat)
    _, columns = table.read_columns()
    paths, _ = path_column(table, columns, finder, Roles())
    places = []
    for row, cell in enumerate(paths.cells):
        exact = finder.exact(cell)
        # Images are often sorted into class folders, or converted, after their table was written.
        found = [exact] if exact else finder.search(cell) or finder.search(_bare(cell))
        if len(found) > 1:
            found = _likeliest(found, {column.cells[row] for column in columns}, name)
        files = [posixpath.normpath(posixpath.join(folder, file)) for file in found]
        places += [(positions[file], row) for file in files if file in positions]
    for column in columns:
        if column.index != paths.index and places:
            yield column.name, [(position, column.cells[row]) for position, row in places]


def _bare(cell: str) -> str:
    name = posixpath.basename(cell.replace("\\", "/"))
    return stem(name) if is_image(name) else name


def _likeliest(files: list[str], cells: set[str], table: str) -> list[str]:
    """Of images with one name, those in the folders that their row or their table's name mentions."""
    part = part_in_path(table)
    scores = [len(cells.intersection(file.split("/"))) + (part_in_path(file) == part) for file in files]
    best = max(scores)
    return [file for file, score in zip(files, scores, strict=True) if score == best]
