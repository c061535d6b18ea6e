"""The other arrays of an .npz, as columns."""

from pathlib import Path

from pacsmooth.data.details import Details, Piece, gather
from pacsmooth.data.files.array_files import read_npz
from pacsmooth.data.parts import Part, part_of
from pacsmooth.data.tables.table import as_cell
from pacsmooth.runtime.errors import InputError


def details_of_arrays(path: Path, keys: list[str], counts: dict[Part, int], scratch: Path) -> Details:
    """`counts` has the length of each array of images, in canonical order."""
    positions, total = {}, 0
    for part, count in counts.items():
        positions[part] = range(total, total + count)
        total += count
    pieces: list[Piece] = []
    faults = {}
    for key in keys:
        try:
            array = read_npz(path, key, scratch)
        except InputError as fault:
            faults[key] = str(fault)
            continue
        # A key that names no part goes with the only images, or else with those for training.
        own = positions.get(part_of(key) or (next(iter(counts)) if len(counts) == 1 else "train"), range(0))
        if array.size == len(own):
            pieces.append((key, zip(own, map(as_cell, array.ravel().tolist()), strict=True)))
        elif array.size > 1:
            faults[key] = (
                f"{path}['{key}'] has {array.size:,} values for {len(own):,} images. "
                "Save one for each image, in an array for each part, as in groups_train and groups_test."
            )
    return Details(gather(pieces, total), faults)
