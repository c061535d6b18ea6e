"""For maintainers: list the library's fingerprints in known_code.json, and its runs in shipped_runs.json.

Without arguments, this declares that the edits change no stored result, so that existing stages are kept.
Name the kinds of stage whose results do change: their revisions are raised, and their stages made again.
"""

from argparse import ArgumentParser
from typing import get_args

from pacsmooth.planning import code
from pacsmooth.planning.study import SHIPPED_RUNS_FILE, Study
from pacsmooth.runtime.files import write_json
from pacsmooth.settings.config import Preset
from pacsmooth.store.kinds import KINDS

_REVISED_KINDS = [name for name, kind in KINDS.items() if not (kind.outputs or kind.revised_with)]


def main() -> None:
    """Add the library's present source hashes to known_code.json, and rewrite shipped_runs.json.

    Each kind of stage that `--changed` names first gets a higher revision number, so that its stored results
    are computed again. shipped_runs.json holds the hashes of the shipped runs' settings.
    """
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--changed", nargs="+", default=[], choices=_REVISED_KINDS, metavar="KIND")
    known = code.known_code()
    for kind in parser.parse_args().changed:
        known["revisions"][kind] = code.revision(kind) + 1
        for part in _built_in_parts(kind, with_permanent=False):
            known["fingerprints"].pop(part.label, None)
    for label, digest in unlisted_fingerprints().items():
        known["fingerprints"].setdefault(label, []).append(digest)
        print(f"Listed {label}: {digest}")
    write_json(code.KNOWN_CODE_FILE, known)
    write_json(SHIPPED_RUNS_FILE, shipped_runs())


def unlisted_fingerprints() -> dict[str, str]:
    """Return the source hashes of the library's parts that known_code.json lacks, by labels like "loss X"."""
    library, listed = code.Code(), code.known_code()["fingerprints"]
    parts = (part for kind in _REVISED_KINDS for part in _built_in_parts(kind))
    found = {part.label: library.fingerprint(part) for part in parts}
    return {label: digest for label, digest in found.items() if digest not in listed.get(label, ())}


def shipped_runs() -> dict[str, str]:
    """Return, by preset, a hash of the name and settings of each shipped run, joined by spaces."""
    studies = {preset: Study({"preset": preset}) for preset in get_args(Preset)}
    found: dict[str, set[str]] = {preset: set() for preset in studies}
    for study in studies.values():
        for name, settings in study.runs.items():
            found[settings.preset].add(study.signature(name))
    return {preset: " ".join(sorted(signatures)) for preset, signatures in found.items()}


def _built_in_parts(kind: str, with_permanent: bool = True) -> list[code.Part]:
    """Return the separately hashed parts of a kind of stage's code: its script and each built-in alternative.

    The alternatives are the models, losses and so on that its settings can choose. Without `with_permanent`,
    leave out the parts that must never change their meaning: models and voting.
    """
    choosers = [code.CHOOSERS[role] for role in KINDS[kind].roles]
    wanted = [each for each in choosers if with_permanent or not each.is_permanent]
    return [code.step_part(kind), *(each.part_for(name) for each in wanted for name in each.built_in_names)]


if __name__ == "__main__":
    main()
