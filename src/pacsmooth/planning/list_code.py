"""For maintainers: list the library's present fingerprints in known_code.json.

Without arguments, this declares that the edits change no stored result, so that existing stages are kept.
Name the kinds of stage whose results do change: their revisions are raised, and their stages made again.
"""

from argparse import ArgumentParser

from pacsmooth.planning import code
from pacsmooth.runtime.files import write_json
from pacsmooth.settings.choices import CERTIFIERS, HUB_LIBRARIES, LOSSES, MODEL_FILES, MODELS, OBJECTIVES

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


if __name__ == "__main__":
    main()
