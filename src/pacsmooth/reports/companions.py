"""Write a certificate's companions without harming other files, and check them against the certificate.

The companions are the files beside a certificate: its report, its curves, its list of left-out images, and an
export's serve.py.
"""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from pacsmooth.certifying import wording
from pacsmooth.certifying.certificate import Certificate, attempts_phrase, scope_phrase
from pacsmooth.reports.blocks import format_loss
from pacsmooth.reports.certificate import curves_csv, model_name, report_page
from pacsmooth.runs.folder import read_run_certificate, write_run_folder
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import check_format, hash_file, read_json, write_bytes, write_json
from pacsmooth.runtime.garbage import gc_paused
from pacsmooth.store.outputs import CERTIFICATE, CONTENTS, LEFT_OUT, REPORT, SERVER
from pacsmooth.store.run import Run
from pacsmooth.store.store import Store

_CONTENTS_FORMAT = 1
_PICTURE_SUFFIXES = (".pdf", ".png")
CURVE_SUFFIXES = (".csv", *_PICTURE_SUFFIXES)


def report_path(file: Path) -> Path:
    """Return the path of the HTML report that belongs to this certificate file."""
    return file.with_name(REPORT) if file.name == CERTIFICATE else file.with_suffix(".html")


def left_out_path(file: Path) -> Path:
    """Return the path, beside this certificate file, of the CSV list of images that the bound left out."""
    return file.with_name(LEFT_OUT if file.name == CERTIFICATE else f"{file.stem}.{LEFT_OUT}")


def write_certificate_files(
    store: Store, run: Run, file: Path, evidence: Path | None = None, curves: bool = False
) -> Certificate:
    """Write a finished run's certificate to `file`, with its HTML report beside it, and return it.

    Any list of left-out images and an exported model's serve.py go there too, and `curves` adds a CSV file
    and pictures of the bound. The run's stored results, from which the certificate can be verified, go into
    the folder `evidence`, which is the file's own by default.
    """
    evidence, certificate = evidence or file.parent, read_run_certificate(store, run)
    contents = _reproducible_companions(store, run, certificate, file, curves)
    if curves:
        contents |= _picture_companions(certificate, file)
    earlier = [file.with_name(name) for name in _recorded_hashes(evidence) or ()]
    check_safe_to_overwrite([*contents, *earlier], evidence)
    # In this order, whatever a crash leaves is known to be ours, and none of it is from another result.
    for path in [*earlier, *contents]:
        path.unlink(missing_ok=True)
    hashes = {path.name: hashlib.sha256(content).hexdigest() for path, content in contents.items()}
    write_json(evidence / CONTENTS, {"format": _CONTENTS_FORMAT, "files": hashes})
    write_run_folder(store, run, evidence, file)
    for path, content in contents.items():
        write_bytes(path, content)
    return certificate


def check_safe_to_overwrite(paths: list[Path], evidence: Path) -> None:
    """Raise InputError if one of `paths` exists, unless we wrote it beside a certificate and it is unedited.

    `evidence` is the folder of that earlier certificate's stored results, which lists the hashes of such
    files. A folder from before such lists were kept is trusted for its report and curves.
    """
    recorded = _recorded_hashes(evidence)
    for path in (each for each in paths if each.exists() or each.is_symlink()):
        if recorded is None:  # A result that lists no contents wrote a report and its curves.
            is_own = any(evidence.glob("bound/*")) and not path.name.endswith((SERVER, LEFT_OUT))
        else:
            is_own = path.is_file() and hash_file(path) == recorded.get(path.name)
        if path.is_symlink() or not is_own:
            raise InputError(
                f"The result would overwrite {path}, which is not its own or has been edited. Move it away, "
                "or choose another --out."
            )


def check_companions(store: Store, run: Run, certificate: Certificate, file: Path) -> list[str]:
    """Raise InputError unless the files beside the certificate `file` agree with it. Return their names.

    These are any report, CSV files, pictures and serve.py. Each is made again and compared where possible,
    and otherwise its recorded hash is checked. `certificate` must be verified already.
    """
    recorded = _recorded_hashes(store.root)
    if recorded is None and run.rules.repeats_outputs:
        raise InputError(f"{store.root / CONTENTS} is missing. Copy the whole folder.")
    expected = _reproducible_companions(store, run, certificate, file, curves=True)
    pictures = [file.with_suffix(suffix) for suffix in _PICTURE_SUFFIXES]
    checked = []
    for path in filter(Path.is_file, dict.fromkeys([*expected, left_out_path(file), *pictures])):
        if run.rules.repeats_outputs and path.name == SERVER:
            from pacsmooth.runs.serving_program import is_genuine_server

            agrees = is_genuine_server(path.read_bytes())
        elif run.rules.repeats_outputs and path not in pictures:
            agrees = path.read_bytes() == expected.get(path)
        elif recorded is not None:
            agrees = hash_file(path) == recorded.get(path.name)
        elif path == report_path(file):
            agrees = _shows_bounds(path.read_text(errors="replace"), certificate)
        elif path == file.with_suffix(".csv"):
            agrees = path.read_bytes() == expected[path]
        else:
            continue
        if not agrees:
            raise InputError(f"{path} does not follow from the certificate. It was edited, or is of another.")
        checked.append(path.name)
    return checked


def _reproducible_companions(
    store: Store, run: Run, certificate: Certificate, file: Path, curves: bool
) -> dict[Path, bytes]:
    """Return the bytes, by path, of the files beside the certificate `file` that are the same on any machine.

    They are the HTML report, with `curves` the CSV file of the bounds, and any list of left-out images and
    exported model's serve.py.
    """
    found = {report_path(file): report_page(certificate).encode()}
    if curves:
        found[file.with_suffix(".csv")] = curves_csv(certificate).encode()
    if run.sample and LEFT_OUT in store.record(run.sample)["files"]:
        found[left_out_path(file)] = store.file(run.sample, LEFT_OUT).read_bytes()
    if run.shipped_file:
        from pacsmooth.runs.serving_program import server_source

        found[file.with_name(SERVER)] = server_source()
    return found


@gc_paused()
def _picture_companions(certificate: Certificate, file: Path) -> dict[Path, bytes]:
    """Return the bytes, by path beside `file`, of PDF and PNG plots of the bound and the empirical loss."""
    from pacsmooth.figures.style import save_figure
    from pacsmooth.reports.charts import draw_risk

    parts = [f"model: {model_name(certificate)}", f"data: {certificate.data}", f"σ: {certificate.sigma:g}"]
    if certificate.votes and certificate.attempts:
        parts.append(
            f"votes: {certificate.votes:,}, for {attempts_phrase(certificate, certificate.attempts)}"
        )
    parts.append(f"confidence: {wording.percent(certificate.confidence)} {scope_phrase(certificate)}")
    footer = "  ·  ".join([*parts, "holds only for unseen data"])
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        drawn = [Path(scratch, file.name).with_suffix(suffix) for suffix in _PICTURE_SUFFIXES]
        save_figure(draw_risk(certificate, ("bound", "empirical"), footer), *drawn)
        return {file.with_name(path.name): path.read_bytes() for path in drawn}


def _recorded_hashes(evidence: Path) -> Mapping[str, str] | None:
    """Return the SHA-256 that each file beside a certificate, such as its report, had when written, by name.

    The list is read from `evidence`, the folder of the certificate's stored results. Return None if it has
    none.
    """
    if not (path := evidence / CONTENTS).exists():
        return None
    record = read_json(path)
    check_format(path, record.get("format"), _CONTENTS_FORMAT)
    return {Path(name).name: digest for name, digest in record["files"].items()}


def _shows_bounds(page: str, certificate: Certificate) -> bool:
    """Return whether a report's headline and table state the certificate's bounds.

    This serves for a report in an earlier release's wording, which cannot be made again.
    """
    headline = re.findall(r"is at most [\d.]+%", certificate.meaning())
    rows = zip(certificate.radii, certificate.linf_radii, certificate.bound, strict=True)
    cells = [
        f"<td>{radius:g}</td><td>{linf}</td><td>{format_loss(bound)}</td>" for radius, linf, bound in rows
    ]
    return re.findall(r"is at most [\d.]+%", page) == headline and all(row in page for row in cells)
