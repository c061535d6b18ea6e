"""For maintainers: list the library's fingerprints in known_code.json, and its runs in shipped_runs.json.

Without arguments, this declares that the edits change no stored result, so that existing stages are kept.
Name the kinds of stage whose results do change: their revisions are raised, and their stages made again.
"""

from argparse import ArgumentParser
from typing import get_args

from pacsmooth.planning import code
from pacsmooth.planning.study import SHIPPED, Study
from pacsmooth.runtime.files import write_json
from pacsmooth.settings.choices import CERTIFIERS, HUB_LIBRARIES, LOSSES, MODEL_FILES, MODELS, OBJECTIVES
from pacsmooth.settings.config import Preset

# Stored weights are loaded into these, so they must never change their meaning. Add a new name instead.
LASTING = [code.VOTING, *map(code.model_part, [*MODELS, *MODEL_FILES.values(), *HUB_LIBRARIES])]
PARTS = {
    "data": [code.reader_part("official"), code.reader_part("source")],
    "prior": [*map(code.loss_part, LOSSES)],
    "random_prior": [],
    "given_prior": [],
    "posterior": [*map(code.loss_part, LOSSES), *map(code.objective_part, OBJECTIVES)],
    "pilot": [],
    "trials": [*map(code.trials_part, CERTIFIERS)],
    "network": [],
    "attack": [],
    "bound": [*map(code.bounds_part, CERTIFIERS)],
}


def unlisted() -> dict[str, str]:
    library, listed = code.Code(), code.known()["fingerprints"]
    parts = [*LASTING, *(part for kind, own in PARTS.items() for part in (code.step_part(kind), *own))]
    found = {part.label: library.fingerprint(part) for part in parts}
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
    parser.add_argument("--changed", nargs="+", default=[], choices=PARTS, metavar="KIND")
    known = code.known()
    for kind in parser.parse_args().changed:
        known["revisions"][kind] = code.revision(kind) + 1
        for part in (code.step_part(kind), *PARTS[kind]):
            known["fingerprints"].pop(part.label, None)
    for label, digest in unlisted().items():
        known["fingerprints"].setdefault(label, []).append(digest)
        print(f"Listed {label}: {digest}")
    write_json(code.KNOWN, known)
    write_json(SHIPPED, shipped_runs())


if __name__ == "__main__":
    main()
