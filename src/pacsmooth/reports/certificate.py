"""The report for an auditor. It follows from the certificate alone, so `verify` can repeat it."""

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
from pacsmooth.reports.blocks import Block, by_radius, facts, folded, heading, loss, page, paragraphs, table
from pacsmooth.runtime.files import to_csv, write_bytes
from pacsmooth.settings.curves import BLUE, GREEN, ORANGE, PURPLE, RED
from pacsmooth.settings.layers import flatten_settings

# A chart of bounds and estimates as SVG. Unlike a rendered picture, it is the same text on every machine.

# The plotting area, within a picture of 720 by 330.
LEFT, RIGHT, TOP, BOTTOM = 56, 500, 12, 280


def step_chart(
    radii: Sequence[float], curves: Mapping[str, Sequence[float]], bounds: Collection[str]
) -> Block:
    """The curves against the radius. `bounds` names those to draw as steps."""
    widest = max(radii) or 1

    def x(radius: float) -> str:
        return f"{LEFT + (RIGHT - LEFT) * radius / widest:.1f}"

    def y(loss: float) -> str:
        return f"{BOTTOM - (BOTTOM - TOP) * loss:.1f}"

    parts = [_text(x(widest / 2), BOTTOM + 42, "Attack radius R (L2)", "middle")]
    for fifth in (step / 5 for step in range(6)):
        parts += [
            f'<path d="M{LEFT} {y(fifth)}H{RIGHT}" stroke="#e6e9ee"/>',
            _text(LEFT - 8, y(fifth - 0.015), f"{fifth:.0%}", "end"),
            _text(x(fifth * widest), BOTTOM + 20, f"{fifth * widest:.3g}", "middle"),
        ]
    colours = {True: iter((BLUE, PURPLE, RED)), False: iter((ORANGE, GREEN))}
    for row, (name, values) in enumerate(curves.items()):
        points, is_bound = sorted(zip(radii, values, strict=True)), name in bounds
        step = "V{1}H{0}" if is_bound else "L{0} {1}"
        path = f"M{x(points[0][0])} {y(points[0][1])}" + "".join(step.format(x(r), y(v)) for r, v in points)
        colour, height = next(colours[is_bound]), TOP + 10 + 22 * row
        dashes = "" if is_bound else ' stroke-dasharray="4 3"'
        parts += [
            f'<path d="{path}M{RIGHT + 16} {height}h24" fill="none" stroke="{colour}" '
            f'stroke-width="2"{dashes}/>',
            *(f'<circle cx="{x(r)}" cy="{y(v)}" r="3" fill="{colour}"/>' for r, v in points),
            _text(RIGHT + 46, height + 4, name, "start"),
        ]
    label = "The bounds and their estimates, against the attack radius"
    return Block(
        f'<svg viewBox="0 0 720 330" role="img" aria-label="{label}" font-size="13">{"".join(parts)}</svg>'
    )


def _text(x: object, y: object, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'


# The part of a report that bounds each class.


def by_class(certificate: Certificate) -> Block:
    if not certificate.per_class:
        return paragraphs(say(certificate, "report.no_classes"))
    titles = [f"R = {radius:.4g}" for radius in certificate.radii]
    rows = [
        [each.name, f"{each.n:,}", f"{each.trials[0]:,}", *map(loss, each.bound)]
        for each in sorted(certificate.per_class, key=lambda each: -each.bound[0])
    ]
    scope = say(certificate, "report.classes.all" if certificate.simultaneous else "report.classes.each")
    return paragraphs(say(certificate, "report.classes", scope=scope)) + table(
        pd.DataFrame(rows, columns=["Class", "Examples", "Trials", *titles])
    )


# The part of a report that says where a certificate came from.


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
    settings = flatten_settings(certificate.settings)
    hashes = pd.DataFrame(files, columns=["Stage", "File", "SHA-256"])
    return (
        facts(about)
        + folded(
            "Settings", facts({key: "unset" if value is None else value for key, value in settings.items()})
        )
        + folded("Fingerprints of the code", facts(code))
        + folded("Files and their hashes", table(hashes, "words"))
    )


def write_report(certificate: Certificate, path: str | Path) -> None:
    """Write one HTML page for an auditor: the claim, each premise and its standing, and the bounds."""
    write_bytes(Path(path), report_page(certificate).encode())


def report_page(certificate: Certificate) -> str:
    title = f"Certificate of {subject_name(certificate)}"
    body = (
        heading(title, 1)
        + paragraphs(certificate.meaning(), style="lead")
        + paragraphs(*certificate.notes, style="note")
        + _subject(certificate)
        + heading("The premises")
        + premises(certificate)
        + heading("The bound")
        + _curves(certificate)
        + heading("Each class")
        + by_class(certificate)
        + heading("The evidence")
        + _evidence(certificate)
        + heading("Where it came from")
        + provenance(certificate)
    )
    return page(f"{title} · pacsmooth", body.markup)


def curves_csv(certificate: Certificate) -> str:
    curves = {"radius": certificate.radii, "bound": certificate.bound, "empirical": certificate.empirical}
    if other := certificate.other_attempts:
        curves[f"bound_for_{other.attempts}_attempts"] = other.bound
    return to_csv(pd.DataFrame(curves))


def subject_name(certificate: Certificate) -> str:
    return certificate.file.name if certificate.file else certificate.run or "a model in Python"


def premises(certificate: Certificate) -> Block:
    if not certificate.premises:
        return paragraphs(say(certificate, "report.no_premises"))
    rows = [(each.name, each.standing, each.detail) for each in certificate.premises]
    return paragraphs(say(certificate, "report.premises")) + table(
        pd.DataFrame(rows, columns=["Premise", "Standing", "Detail"]), "words"
    )


def _subject(certificate: Certificate) -> Block:
    model = certificate.settings.get("model")
    about = {
        "Model": model,
        "Weights": certificate.settings.get("checkpoint"),
        "SHA-256": certificate.weights_sha256,
    }
    if certificate.file:
        network = "the prior's mean" if certificate.kind == HOLD_OUT else "one draw of the posterior"
        about = {
            "Network": f"{model}: {network} of the run {certificate.run}",
            "SHA-256": certificate.file.sha256,
        }
    about |= {
        "Precision": certificate.precision,
        "Noise": f"σ = {certificate.sigma:g}, with pixels in [0, 1]",
        "Votes for each answer": f"{certificate.votes:,}" if certificate.votes else "endlessly many",
        "Data": certificate.data,
        "Classes": certificate.classes and f"{len(certificate.classes):,}",
        "Confidence": f"{wording.percent(certificate.confidence)} ({scope_phrase(certificate)})",
    }
    return facts({name: value for name, value in about.items() if value})


def _curves(certificate: Certificate) -> Block:
    curves = {name[0].upper() + name[1:]: values for name, values in printed_curves(certificate).items()}
    numbers = by_radius(certificate.radii, curves)
    if certificate.linf_radii:
        numbers.insert(1, "Covers in L∞", certificate.linf_radii)
    bounds = [name for name in curves if "bound" in name.lower()]
    return (
        paragraphs(say(certificate, "report.smoothing"), say(certificate, "report.curves"))
        + step_chart(certificate.radii, curves, bounds)
        + table(numbers)
    )


def _evidence(certificate: Certificate) -> Block:
    titles = {"trials": "Trials", "losses": "Not passed", "alpha": "Chance of a false pass"}
    rows = {"R": [f"{radius:g}" for radius in certificate.radii]}
    for key in titles:
        if key in certificate.counts:
            rows[titles[key]] = [
                f"{each:.4g}" if key == "alpha" else each for each in certificate.counts[key]
            ]
    examples, passes = _examples_sentence(certificate), certificate.forward_passes
    return paragraphs(
        say(certificate, "report.trials", examples=examples, passes=passes),
        say(certificate, "report.verify") if "stage" in certificate.provenance else "",
    ) + folded("Counts", table(pd.DataFrame(rows)))


def _examples_sentence(certificate: Certificate) -> str:
    """Return the sentences on which examples the trials took, and what training on them costs."""
    if certificate.kind == HOLD_OUT:
        return say(certificate, "report.held_out", n=certificate.n)
    sentences = [say(certificate, "report.trained_on", n=certificate.n)]
    if certificate.kind == SINGLE_DRAW:
        sentences.append(say(certificate, "report.pays_ratio", log_ratio=certificate.log_ratio))
    elif certificate.kl is not None:
        sentences.append(say(certificate, "report.pays_kl", kl=certificate.kl))
    return " ".join(sentences)
