"""The HTML report on a certificate, for an auditor.

The report follows from the certificate alone, so `verify` can make it again and compare the two byte for
byte.
"""

import html
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from pacsmooth.certifying import wording
from pacsmooth.certifying.certificate import (
    HOLD_OUT,
    SINGLE_DRAW,
    Certificate,
    printed_curves,
    say,
    scope_phrase,
)
from pacsmooth.reports.blocks import (
    Block,
    facts,
    folded,
    format_loss,
    heading,
    losses_by_radius,
    page,
    paragraphs,
    table,
)
from pacsmooth.reports.radius_pictures import radius_pictures
from pacsmooth.runtime.files import to_csv, write_bytes
from pacsmooth.settings.curves import BLUE, GREEN, ORANGE, PURPLE, RED, SKY
from pacsmooth.settings.layers import flatten_settings

# These are the edges of the chart's plotting area, within a picture of 720 by 330.
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 500, 12, 280
# More classes than this get a list of their commonest mistakes, in place of a confusion matrix.
_LARGEST_MATRIX = 20
_ESTIMATE_TITLES = {"empirical": "Not certified", "test": "Test part", "attack": "Attack"}

# This gives each curve's value at each radius, by its title. A value is None where it was not measured.
_Curves = Mapping[str, Sequence[float | None]]


def write_report(certificate: Certificate, path: str | Path) -> None:
    """Write an HTML page for an auditor: what a certificate claims, what it assumes, and its bounds."""
    write_bytes(Path(path), report_page(certificate).encode())


def report_page(certificate: Certificate) -> str:
    """Return the whole HTML page of a certificate's report."""
    title = f"Certificate of {model_name(certificate)}"
    sections = (
        _opening_sections if certificate.wording >= wording.PLAIN_WORDING else _earlier_opening_sections
    )
    body = (
        heading(title, 1)
        + sections(certificate)
        + heading("The evidence")
        + _evidence_section(certificate)
        + heading("Where it came from")
        + provenance_section(certificate)
    )
    return page(f"{title} · pacsmooth", body.markup)


def _opening_sections(certificate: Certificate) -> Block:
    """Return the sections up to the premises: first what anyone can read, and then the exact claim."""
    pictures = Block()
    if certificate.pixels:
        pictures = (
            heading("What the radii and the noise look like")
            + paragraphs(say(certificate, "report.pictures"))
            + radius_pictures(certificate.pixels.shape, certificate.radii, certificate.sigma)
        )
    return (
        paragraphs(certificate.summary(), style="lead")
        + paragraphs(*certificate.notes, style="note")
        + _model_section(certificate)
        + heading("The bound")
        + _bound_section(certificate, *_marked_curves(certificate))
        + _confusion_section(certificate)
        + pictures
        + heading("Each class")
        + classes_section(certificate)
        + heading("The exact claim, and its premises")
        + paragraphs(certificate.meaning())
        + premises_section(certificate)
    )


def _earlier_opening_sections(certificate: Certificate) -> Block:
    """Return the sections before the evidence as the earlier wordings have them, for `verify` to compare."""
    curves = {name[0].upper() + name[1:]: values for name, values in printed_curves(certificate).items()}
    return (
        paragraphs(certificate.meaning(), style="lead")
        + paragraphs(*certificate.notes, style="note")
        + _model_section(certificate)
        + heading("The premises")
        + premises_section(certificate)
        + heading("The bound")
        + _bound_section(certificate, curves, say(certificate, "report.curves"))
        + heading("Each class")
        + classes_section(certificate)
    )


def curves_csv(certificate: Certificate) -> str:
    """Return CSV text with a row for each radius, and the columns `radius`, `bound` and `empirical` (loss).

    If the certificate also has a bound for another number of attempts by an attacker, that gets a column too.
    """
    curves = {"radius": certificate.radii, "bound": certificate.bound, "empirical": certificate.empirical}
    if other := certificate.other_attempts:
        curves[f"bound_for_{other.attempts}_attempts"] = other.bound
    return to_csv(pd.DataFrame(curves))


def model_name(certificate: Certificate) -> str:
    """Return the name of what was certified: the exported model file's, the run's, or "a model in Python"."""
    return certificate.file.name if certificate.file else certificate.run or "a model in Python"


def premises_section(certificate: Certificate) -> Block:
    """Return an HTML table of the assumptions that a certificate's bound needs, and how far each is checked.

    If the certificate lists none, a sentence says so instead.
    """
    if not certificate.premises:
        return paragraphs(say(certificate, "report.no_premises"))
    rows = [(each.name, each.standing, each.detail) for each in certificate.premises]
    return paragraphs(say(certificate, "report.premises")) + table(
        pd.DataFrame(rows, columns=["Premise", "Standing", "Detail"]), "words"
    )


def classes_section(certificate: Certificate) -> Block:
    """Return an HTML table of each class's bounds, worst first, or a sentence if the certificate has none."""
    if not certificate.per_class:
        return paragraphs(say(certificate, "report.no_classes"))
    titles = [f"R = {radius:.4g}" for radius in certificate.radii]
    rows = [
        [each.name, f"{each.n:,}", f"{each.trials[0]:,}", *map(format_loss, each.bound)]
        for each in sorted(certificate.per_class, key=lambda each: -each.bound[0])
    ]
    scope = say(certificate, "report.classes.all" if certificate.simultaneous else "report.classes.each")
    return paragraphs(say(certificate, "report.classes", scope=scope)) + table(
        pd.DataFrame(rows, columns=["Class", "Examples", "Trials", *titles])
    )


def provenance_section(certificate: Certificate) -> Block:
    """Return HTML on where a certificate came from: devices, versions, commits, settings and hashes."""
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
    flat = flatten_settings(certificate.settings)
    if certificate.wording >= wording.PLAIN_WORDING and "preset" in flat:
        flat["preset"] = certificate.preset  # A run on the user's own data takes nothing from a preset.
    settings = {key: "unset" if value is None else value for key, value in flat.items()}
    hashes = pd.DataFrame(files, columns=["Stage", "File", "SHA-256"])
    return (
        facts(about)
        + folded("Settings", facts(settings))
        + folded("Fingerprints of the code", facts(code))
        + folded("Files and their hashes", table(hashes, "words"))
    )


def _model_section(certificate: Certificate) -> Block:
    """Return an HTML list of what was certified: the model and its hash, the noise, data and confidence."""
    model = certificate.settings.get("model")
    about = {
        "Model": model,
        "Weights": certificate.settings.get("checkpoint"),
        "SHA-256": certificate.weights_sha256,
    }
    if certificate.file:
        code = "report.network.fixed" if certificate.kind == HOLD_OUT else "report.network.drawn"
        about = {
            "Network": say(certificate, code, model=model, run=certificate.run),
            "SHA-256": certificate.file.sha256,
        }
    if served := certificate.served:
        about["Plain accuracy"] = say(certificate, "report.accuracy", accuracy=served.accuracy, n=served.n)
    about = (
        {"Date": certificate.provenance.get("date")}
        | about
        | {
            "Precision": certificate.precision,
            "Noise": f"σ = {certificate.sigma:g}, with pixels in [0, 1]",
            "Votes for each answer": f"{certificate.votes:,}" if certificate.votes else "endlessly many",
            "Data": certificate.data,
            "Classes": certificate.classes and f"{len(certificate.classes):,}",
            "Confidence": f"{wording.percent(certificate.confidence)} ({scope_phrase(certificate)})",
        }
    )
    return facts({name: value for name, value in about.items() if value})


def _marked_curves(certificate: Certificate) -> tuple[_Curves, str]:
    """Return (the curves by titles that mark each estimate, the sentences that explain them)."""
    curves: dict[str, Sequence[float | None]] = dict(printed_curves(certificate))
    if attack := certificate.attack:
        errors = dict(zip(attack["radii"], attack["error"], strict=True))
        curves["attack"] = [errors.get(radius) for radius in certificate.radii]
    titles = {name: f"{title} (estimate)" for name, title in _ESTIMATE_TITLES.items() if name in curves}
    explained = [say(certificate, f"report.estimate.{name}", n=attack and attack["n"]) for name in titles]
    marked = {titles.get(name, name[0].upper() + name[1:]): values for name, values in curves.items()}
    return marked, " ".join([say(certificate, "report.columns"), *explained])


def _bound_section(certificate: Certificate, curves: _Curves, explanation: str) -> Block:
    """Return HTML with the `explanation`, a chart and a table of the bounds and estimates at each radius."""
    numbers = losses_by_radius(certificate.radii, curves)
    if certificate.linf_radii:
        numbers.insert(1, "Covers in L∞", certificate.linf_radii)
    bound_names = [name for name in curves if "bound" in name.lower()]
    return (
        paragraphs(say(certificate, "report.smoothing"), explanation)
        + _svg_chart(certificate.radii, curves, bound_names)
        + table(numbers)
    )


def _confusion_section(certificate: Certificate) -> Block:
    """Return a section with a shipped file's confusion matrix or commonest mistakes, or nothing."""
    if not (served := certificate.served):
        return Block()
    names, is_small = certificate.classes, len(certificate.classes) <= _LARGEST_MATRIX
    if is_small:
        counts = {(label, answer): count for label, answer, count in served.confusion}
        cells = [[name, *(counts.get((i, j), 0) for j in range(len(names)))] for i, name in enumerate(names)]
        rows = pd.DataFrame(cells, columns=["True class", *names])
    else:
        mistakes = sorted(
            (each for each in served.confusion if each[0] != each[1]), key=lambda each: -each[2]
        )
        cells = [[names[label], names[answer], count] for label, answer, count in mistakes[:_LARGEST_MATRIX]]
        rows = pd.DataFrame(cells, columns=["True class", "Answer", "Examples"])
    layout = say(certificate, "report.confusion.matrix" if is_small else "report.confusion.pairs")
    text = f"{say(certificate, 'report.confusion', n=served.n)} {layout}"
    return heading("Which classes it confuses") + paragraphs(text) + table(rows)


def _svg_chart(radii: Sequence[float], curves: _Curves, bound_names: Collection[str]) -> Block:
    """Return an SVG chart of the curves against the radius. Those in `bound_names` are drawn as steps.

    Unlike a rendered picture, the SVG is the same text on every machine.
    """
    largest = max(radii) or 1

    def x(radius: float) -> str:
        """Return the SVG x coordinate of a radius, as text."""
        return f"{_LEFT + (_RIGHT - _LEFT) * radius / largest:.1f}"

    def y(loss: float) -> str:
        """Return the SVG y coordinate of a loss, as text."""
        return f"{_BOTTOM - (_BOTTOM - _TOP) * loss:.1f}"

    parts = [_svg_text(x(largest / 2), _BOTTOM + 42, "Attack radius R (L2)", "middle")]
    for fifth in (step / 5 for step in range(6)):
        parts += [
            f'<path d="M{_LEFT} {y(fifth)}H{_RIGHT}" stroke="#e6e9ee"/>',
            _svg_text(_LEFT - 8, y(fifth - 0.015), f"{fifth:.0%}", "end"),
            _svg_text(x(fifth * largest), _BOTTOM + 20, f"{fifth * largest:.3g}", "middle"),
        ]
    colours = {True: iter((BLUE, PURPLE, RED)), False: iter((ORANGE, GREEN, SKY))}
    for row, (name, values) in enumerate(curves.items()):
        points = sorted((r, v) for r, v in zip(radii, values, strict=True) if v is not None)
        is_bound = name in bound_names
        step = "V{1}H{0}" if is_bound else "L{0} {1}"
        path = f"M{x(points[0][0])} {y(points[0][1])}" + "".join(step.format(x(r), y(v)) for r, v in points)
        colour, height = next(colours[is_bound]), _TOP + 10 + 22 * row
        dashes = "" if is_bound else ' stroke-dasharray="4 3"'
        parts += [
            f'<path d="{path}M{_RIGHT + 16} {height}h24" fill="none" stroke="{colour}" '
            f'stroke-width="2"{dashes}/>',
            *(f'<circle cx="{x(r)}" cy="{y(v)}" r="3" fill="{colour}"/>' for r, v in points),
            _svg_text(_RIGHT + 46, height + 4, name, "start"),
        ]
    label = "The bounds and their estimates, against the attack radius"
    return Block(
        f'<svg viewBox="0 0 720 330" role="img" aria-label="{label}" font-size="13">{"".join(parts)}</svg>'
    )


def _svg_text(x: object, y: object, text: str, anchor: str) -> str:
    """Return an SVG text element at (x, y), aligned by `anchor`."""
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{html.escape(text)}</text>'


def _evidence_section(certificate: Certificate) -> Block:
    """Return HTML on the tests of examples (trials) from which a certificate's bound was computed.

    It gives their examples and forward passes, and for each radius how many there were and how many failed.
    """
    titles = {"trials": "Trials", "losses": "Not passed", "alpha": "Chance of a false pass"}
    rows = {"R": [f"{radius:g}" for radius in certificate.radii]}
    for key, title in titles.items():
        if key in certificate.counts:
            rows[title] = [f"{each:.4g}" if key == "alpha" else each for each in certificate.counts[key]]
    examples, passes = _examples_sentence(certificate), certificate.forward_passes
    return paragraphs(
        say(certificate, "report.trials", examples=examples, passes=passes),
        say(certificate, "report.verify") if "stage" in certificate.provenance else "",
    ) + folded("Counts", table(pd.DataFrame(rows)))


def _examples_sentence(certificate: Certificate) -> str:
    """Return sentences on how many examples the bound was computed on, and whether training saw them.

    If it did, they also give the KL divergence or the log density ratio by which the bound pays for that.
    """
    if certificate.kind == HOLD_OUT:
        return say(certificate, "report.held_out", n=certificate.n)
    sentences = [say(certificate, "report.trained_on", n=certificate.n)]
    if certificate.kind == SINGLE_DRAW:
        sentences.append(say(certificate, "report.pays_ratio", log_ratio=certificate.log_ratio))
    elif certificate.kl is not None:
        sentences.append(say(certificate, "report.pays_kl", kl=certificate.kl))
    return " ".join(sentences)
