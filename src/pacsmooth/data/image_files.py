"""Examples that are image files: class folders, an archive of them, or a CSV that lists them."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pacsmooth.data import archives, limits
from pacsmooth.data.collection import Collection
from pacsmooth.data.labels import index_labels
from pacsmooth.data.manifest import is_manifest, read_manifest
from pacsmooth.data.names import Part, image_order, is_idx, is_image, part_of, some
from pacsmooth.data.pixels import decode
from pacsmooth.runtime.errors import InputError

log = logging.getLogger(__name__)

Components = tuple[str, ...]
LAYOUT = "Give each class a subfolder, as in cat/1.png or train/cat/1.png"


@dataclass(frozen=True)
class Entry:
    name: str
    label: str
    part: Part


def read_folder(folder: Path, files: dict[str, Path]) -> Collection:
    entries = _read_layout(folder, list(files))
    return _collect(folder, entries, ((e.name, read_image_file(files[e.name])) for e in entries))


def read_archive(path: Path) -> Collection:
    return _collect(path, _read_layout(path, archives.list_names(path)), archives.read_files(path, is_image))


def read_csv(path: Path) -> Collection:
    manifest = read_manifest(path)
    if manifest.passed_over:
        level = logging.WARNING if len(manifest.passed_over) > 1 else logging.INFO
        log.log(level, f"{path}: read {some(manifest.passed_over)} as a title or header, not as examples.")
    entries = [Entry(row.name, row.label, row.part) for row in manifest.rows]
    contents = ((row.name, read_image_file(row.path)) for row in manifest.rows)
    return _collect(path, entries, contents, from_csv=True)


def read_image_file(path: Path) -> bytes:
    limits.check_bytes(f"{path} takes", path.stat().st_size, limits.MAX_IMAGE_FILE_BYTES, "Remove it.")
    return path.read_bytes()


def _collect(
    source: Path, entries: list[Entry], contents: Iterable[tuple[str, bytes]], *, from_csv: bool = False
) -> Collection:
    classes, labels = index_labels(str(source), [entry.label for entry in entries], keep_values=from_csv)
    order = sorted(range(len(entries)), key=lambda i: (labels[i], image_order(entries[i].name)))
    position = {entries[i].name: place for place, i in enumerate(order)}
    root = source.parent if from_csv else source
    named = ((position[name], str(root / name), content) for name, content in contents)
    images = ((place, name, decode(name, content)) for place, name, content in named)
    return Collection(classes, labels[order], [entries[i].part for i in order], images)


def _read_layout(source: Path, names: list[str]) -> list[Entry]:
    """Each image's class and part, from the folders that it lies in."""
    images = [tuple(name.split("/")) for name in names if is_image(name)]
    others = [name for name in names if not is_image(name) and not name.endswith("/")]
    if not images:
        cure = "Unpack its IDX files" if any(map(is_idx, others)) else LAYOUT
        raise InputError(f"{source} holds no image files{f', only {some(others)}' * bool(others)}. {cure}.")
    folders = {tuple(name.split("/")[:depth]) for name in names for depth in range(1, name.count("/") + 1)}
    tables = [name for name in others if is_manifest(Path(name)) and not name.lower().endswith(".txt")]
    cure = f"{LAYOUT}, or name a CSV of paths and labels{f' such as {some(tables, 1)}' * bool(tables)}."
    entries = []
    for part, group in _split_parts(source, images):
        depth = _class_depth(group, minimum=0 if part is None else _class_depth(images, 0) + 1)
        if loose := ["/".join(image) for image in group if len(image) == depth + 1]:
            raise InputError(f"{source}: no class folder holds {some(loose)}. {cure}")
        filled = {image[: depth + 1] for image in group}
        beside = {folder for folder in folders if folder[:-1] == group[0][:depth]}
        if empty := sorted("/".join(folder) for folder in beside - filled):
            raise InputError(f"{source}: the class {some(empty)} has no images. Fill or remove its folder.")
        if nested := sum(len(image) > depth + 2 for image in group):
            log.warning(
                f"{source}: {nested:,} image(s) lie in subfolders of a class, and count as that class."
            )
        entries += [Entry("/".join(image), image[depth], part or "train") for image in group]
    if others:
        log.warning(f"{source}: left out {len(others):,} file(s) that are not images: {some(others)}.")
    return entries


def _class_depth(images: list[Components], minimum: int) -> int:
    """The number of wrapper folders: those that hold every image, short of the images' own folder."""
    depth = minimum
    while len({image[: depth + 1] for image in images}) == 1 and all(len(i) > depth + 2 for i in images):
        depth += 1
    return depth


def _split_parts(source: Path, images: list[Components]) -> Iterator[tuple[Part | None, list[Components]]]:
    """The images under each of train/, val/ and test/, or else all of them with no part."""
    depth = _class_depth(images, 0)
    groups: dict[str, list[Components]] = {}
    for image in images:
        groups.setdefault(image[depth], []).append(image)
    parts = {name: part_of(name) for name in groups}
    # A folder `train` that holds only images, beside `car`, is a class.
    nested = any(parts[image[depth]] and len(image) > depth + 2 for image in images)
    if not nested and not all(parts.values()):
        yield None, images
        return
    if unknown := [name for name, part in parts.items() if part is None]:
        raise InputError(
            f"{source}: {some(unknown)} is not one of train, val and test, but lies beside them. "
            "Move its images into one of those, or move it out."
        )
    for name, group in groups.items():
        yield parts[name], group
