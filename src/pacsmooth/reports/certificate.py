"""The report on an export, or on a model that came trained. It needs nothing but the certificate."""

from pathlib import Path

import pandas as pd

from pacsmooth.certifying.certificate import HOLD_OUT, Certificate, percent
from pacsmooth.figures.style import save_figure
from pacsmooth.reports.blocks import Block, by_radius, facts, folded, heading, paragraphs, picture, table
from pacsmooth.reports.charts import draw_risk
from pacsmooth.reports.classes import by_class
from pacsmooth.reports.page import page
from pacsmooth.reports.provenance import provenance
from pacsmooth.runtime.files import write_bytes
from pacsmooth.runtime.tables import to_csv
from pacsmooth.settings.curves import CURVES


def write_report(certificate: Certificate, path: Path) -> None:
    title = f"Certificate of {_name(certificate)}"
    body = (
        heading(title, 1)
        + paragraphs(certificate.meaning(), style="lead")
        + paragraphs(*certificate.notes, style="note")
        + _subject(certificate)
        + heading("The bound")
        + _curves(certificate)
        + heading("Each class")
        + by_class(certificate)
        + heading("The evidence")
        + _evidence(certificate)
        + heading("Where it came from")
        + provenance(certificate)
    )
    write_bytes(path, page(f"{title} · pacsmooth", body.markup).encode())


def write_curves(certificate: Certificate, numbers: Path, *pictures: Path) -> None:
    curves = {"bound": certificate.bound, "empirical": certificate.empirical}
    write_bytes(numbers, to_csv(pd.DataFrame({"radius": certificate.radii, **curves})).encode())
    votes = f"  ·  votes: {certificate.votes:,}" if certificate.votes else ""
    footer = (
        f"model: {_name(certificate)}  ·  data: {certificate.details['data']}  ·  "
        f"σ: {certificate.sigma:g}{votes}  ·  confidence: {percent(certificate.confidence)} for each radius "
        "alone  ·  holds only for unseen data"
    )
    save_figure(draw_risk(certificate, curves, footer), *pictures)


def _name(certificate: Certificate) -> str:
    details = certificate.details
    return str(details["file"]["name"] if "file" in details else details["run"])


def _subject(certificate: Certificate) -> Block:
    details, settings = certificate.details, certificate.details["settings"]
    about = {"Model": settings["model"], "Weights": settings.get("checkpoint")}
    if file := details.get("file"):
        network = "the prior's mean" if certificate.kind == HOLD_OUT else "one draw of the posterior"
        about = {
            "Network": f"{settings['model']}: {network} of the run {details['run']}",
            "SHA-256": file["sha256"],
        }
    elif origin := details.get("weights_sha256"):
        about["SHA-256"] = origin
    about |= {
        "Precision": certificate.precision,
        "Noise": f"σ = {certificate.sigma:g}, with pixels in [0, 1]",
        "Votes for each answer": f"{certificate.votes:,}" if certificate.votes else "endlessly many",
        "Data": details["data"],
        "Classes": f"{len(details['classes']):,}",
        "Confidence": percent(certificate.confidence),
    }
    return facts({name: value for name, value in about.items() if value})


def _curves(certificate: Certificate) -> Block:
    curves = {"bound": certificate.bound, "empirical": certificate.empirical}
    if test := certificate.details["test"]:
        curves["test"] = test["empirical"]
    chart = draw_risk(certificate, curves, f"data: {certificate.details['data']}")
    numbers = by_radius(certificate.radii, {CURVES[name].label: values for name, values in curves.items()})
    numbers.insert(1, "Covers in L∞", certificate.linf_radii)
    return (
        paragraphs(
            "The certified classifier adds Gaussian noise to copies of an image, and answers with the class "
            "that the network gives most often. The bound says nothing about the network without that noise.",
            "R is the most that an attacker may change an image, in L2 norm. The bound is proven. The other "
            "curves are estimates, which may cross it. S stands for the certified examples.",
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
        "On this folder, pacsmooth verify checks every hash and recomputes the bound from the raw "
        "counts. With --replay, it also runs some of the trials again.",
    ) + folded("Counts", table(rows))
