"""For maintainers: list the library's fingerprints in known_code.json, and its runs in shipped_runs.json.

Without arguments, this declares that the edits change no stored result, so that existing stages are kept.
Name the kinds of stage whose results do change: their revisions are raised, and their stages made again.
"""

from argparse import ArgumentParser
from typing import get_args

from pacsmooth.planning import code
from pacsmooth.planning.study import SHIPPED, Study
from pacsmooth.runtime.files import write_json
from pacsmooth.settings.config import Preset
from pacsmooth.store.kinds import KINDS

REVISED = [name for name, kind in KINDS.items() if not (kind.outputs or kind.revised_with)]


def built_in_parts(kind: str, lasting: bool = True) -> list[code.Part]:
    """A kind's step, and all that its settings can choose from the library."""
    choosers = [code.CHOOSERS[role] for role in KINDS[kind].roles]
    chosen = [
        each.part(name) for each in choosers for name in each.built_in if lasting or not each.is_lasting
    ]
    return [code.step_part(kind), *chosen]


def unlisted() -> dict[str, str]:
    library, listed = code.Code(), code.known()["fingerprints"]
    found = {part.label: library.fingerprint(part) for kind in REVISED for part in built_in_parts(kind)}
    return {label: digest for label, digest in found.items() if digest not in listed.get(label, ())}


def shipped_runs() -> dict[str, str]:
    """By preset, the signatures of the runs in the shipped config."""
    studies = {preset: Study({"preset": preset}) for preset in get_args(Preset)}
    found: dict[str, set[str]] = {preset: set() for preset in studies}
    for study in studies.values():
        for name, settings in study.runs.items():
            found[settings.preset].add(study.signature(name))
    return {preset: " ".join(sorted(signatures)) for preset, signatures in found.items()}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--changed", nargs="+", default=[], choices=REVISED, metavar="KIND")
    known = code.known()
    for kind in parser.parse_args().changed:
        known["revisions"][kind] = code.revision(kind) + 1
        for part in built_in_parts(kind, lasting=False):
            known["fingerprints"].pop(part.label, None)
    for label, digest in unlisted().items():
        known["fingerprints"].setdefault(label, []).append(digest)
        print(f"Listed {label}: {digest}")
    write_json(code.KNOWN, known)
    write_json(SHIPPED, shipped_runs())


if __name__ == "__main__":
    main()
