"""The part of a report that says where a certificate came from."""

import pandas as pd

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.reports.blocks import Block, facts, folded, table
from pacsmooth.settings.layers import flat


def provenance(certificate: Certificate) -> Block:
    origin = certificate.provenance
    if "stage" not in origin:  # A call in Python has no stages, so it counts as one.
        by_call = {
            key: {"pacsmooth.certify": origin[key]} for key in ("hashes", "code", "commits") if key in origin
        }
        origin = origin | by_call | {"stage": "pacsmooth.certify"}
    about = {
        "Stage": origin["stage"],
        "Devices": ", ".join(origin["devices"]),
        "Engines": ", ".join(origin.get("engines", ["torch"])),
        "Versions": ", ".join(f"{name} {version}" for name, version in origin["versions"].items()),
        "δs": ", ".join(f"{name} = {value:g}" for name, value in certificate.deltas.items()),
    }
    commits = {
        f"{name} {commit}" for each in origin.get("commits", {}).values() for name, commit in each.items()
    }
    about["Commits"] = ", ".join(sorted(commits)) or "none recorded"
    code = {part: digest for each in origin.get("code", {}).values() for part, digest in each.items()}
    # Beside the stages, `file` is the hash of a model that came trained.
    by_stage = {stage: hashes for stage, hashes in origin["hashes"].items() if stage != "file"}
    files = [(stage, *file) for stage, hashes in by_stage.items() for file in hashes.items()]
    settings = flat(certificate.settings)
    hashes = pd.DataFrame(files, columns=["Stage", "File", "SHA-256"])
    return (
        facts(about)
        + folded(
            "Settings", facts({key: "unset" if value is None else value for key, value in settings.items()})
        )
        + folded("Fingerprints of the code", facts(code))
        + folded("Files and their hashes", table(hashes, "words"))
    )
