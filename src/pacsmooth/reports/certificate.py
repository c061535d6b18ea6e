"""The report on one certified file. It needs nothing but the certificate."""

from pathlib import Path

import pandas as pd

from pacsmooth.certifying.certificate import HOLD_OUT, Certificate, percent
from pacsmooth.reports.blocks import Block, by_radius, facts, folded, heading, paragraphs, picture, table
from pacsmooth.reports.charts import draw_risk
from pacsmooth.reports.page import page
from pacsmooth.reports.provenance import provenance
from pacsmooth.runtime.files import write_bytes
from pacsmooth.settings.curves import CURVES


def write_report(certificate: Certificate, path: Path) -> None:
    title = f"Certificate of {certificate.details['file']['name']}"
    body = (
        heading(title, 1)
        + paragraphs(certificate.meaning(), style="lead")
        + paragraphs(*certificate.notes, style="note")
        + _subject(certificate)
        + heading("The bound")
        + _curves(certificate)
        + heading("The evidence")
        + _evidence(certificate)
        + heading("Where it came from")
        + provenance(certificate)
    )
    write_bytes(path, page(f"{title} · pacsmooth", body.markup).encode())


def _subject(certificate: Certificate) -> Block:
    details, file = certificate.details, certificate.details["file"]
    network = "the prior's mean" if certificate.kind == HOLD_OUT else "one draw of the posterior"
    return facts(
        {
            "SHA-256": file["sha256"],
            "Network": f"{details['settings']['model']}: {network} of the run {details['run']}",
            "Precision": certificate.precision,
            "Noise": f"σ = {certificate.sigma:g}, with pixels in [0, 1]",
            "Votes for each answer": f"{certificate.votes:,}",
            "Data": details["data"],
            "Classes": ", ".join(file["classes"]),
            "Confidence": percent(certificate.confidence),
        }
    )


def _curves(certificate: Certificate) -> Block:
    curves = {"bound": certificate.bound, "empirical": certificate.empirical}
    if test := certificate.details["test"]:
        curves["test"] = test["empirical"]
    chart = draw_risk(certificate.radii, curves, f"data: {certificate.details['data']}")
    numbers = by_radius(certificate.radii, {CURVES[name].label: values for name, values in curves.items()})
    return (
        paragraphs(
            "R is the most that an attacker may change an image, in L2 norm. The bound is proven. The other "
            "curves are estimates with a sampling error, so they may cross it."
        )
        + picture(chart, "The bound and its estimates, against the attack radius")
        + table(numbers)
    )


def _evidence(certificate: Certificate) -> Block:
    counts = certificate.counts
    rows = pd.DataFrame(
        {
            "R": [f"{radius:g}" for radius in certificate.radii],
            "Trials": counts["trials"],
            "Not passed": counts["losses"],
            "Chance of a false pass": [f"{alpha:.4g}" for alpha in counts["alpha"]],
        }
    )
    method = (
        f"Each trial took another of the {certificate.n:,} examples that the network never saw."
        if certificate.kind == HOLD_OUT
        else f"The trials drew from the {certificate.n:,} examples that the posterior was trained on. The "
        f"bound pays for that with the draw's log density ratio, {certificate.details['log_ratio']:,.2f}."
    )
    return paragraphs(
        "A trial classifies noisy copies of one example, and passes a radius if enough of them come out "
        f"right. {method} They took {certificate.forward_passes:,} forward passes.",
        "`pacsmooth verify` on this folder checks the file's hash and recomputes the bound from the raw "
        "counts. With --replay, it also runs some of the trials again.",
    ) + folded("Counts", table(rows))
