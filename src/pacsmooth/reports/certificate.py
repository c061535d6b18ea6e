"""The report for an auditor. It follows from the certificate alone, so `verify` can repeat it."""

from pathlib import Path

import pandas as pd

from pacsmooth.certifying import wording
from pacsmooth.certifying.certificate import HOLD_OUT, SINGLE_DRAW, Certificate
from pacsmooth.reports.blocks import Block, by_radius, facts, folded, heading, paragraphs, table
from pacsmooth.reports.classes import by_class
from pacsmooth.reports.page import page
from pacsmooth.reports.provenance import provenance
from pacsmooth.reports.step_chart import step_chart
from pacsmooth.runtime.files import write_bytes
from pacsmooth.runtime.tables import to_csv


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
        return paragraphs("This certificate lists none. pacsmooth verify names those that were not checked.")
    rows = [(each.name, each.standing, each.detail) for each in certificate.premises]
    return paragraphs("The bound is proven if all of these are true.") + table(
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
        "Confidence": f"{wording.percent(certificate.confidence)} ({wording.scope(certificate)})",
    }
    return facts({name: value for name, value in about.items() if value})


def _curves(certificate: Certificate) -> Block:
    curves = {name[0].upper() + name[1:]: values for name, values in wording.columns(certificate).items()}
    numbers = by_radius(certificate.radii, curves)
    if certificate.linf_radii:
        numbers.insert(1, "Covers in L∞", certificate.linf_radii)
    bounds = [name for name in curves if "bound" in name.lower()]
    return (
        paragraphs(
            "The certified classifier adds Gaussian noise to copies of an image, and answers with the class "
            "that the network gives most often. The bound says nothing about the network without that noise.",
            "R is the most that an attacker may change an image, in L2 norm. Bounds are proven, and between "
            "two radii the larger one's holds. The other curves are estimates, which may cross them: "
            "Empirical on the certified examples, and any Test on others.",
        )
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
    can_verify = (
        "On this folder, pacsmooth verify checks every hash, recomputes the bound from the raw counts, and "
        "compares this page with it. With --replay, it also runs some of the trials again."
    )
    return paragraphs(
        "A trial classifies noisy copies of one example, and passes a radius if enough of them come out "
        f"right. {_method(certificate)} They took {certificate.forward_passes:,} forward passes.",
        can_verify if "stage" in certificate.provenance else "",
    ) + folded("Counts", table(pd.DataFrame(rows)))


def _method(certificate: Certificate) -> str:
    if certificate.kind == HOLD_OUT:
        return f"Each trial took another of the {certificate.n:,} examples that the network never saw."
    drawn = f"The trials drew from the {certificate.n:,} examples that the posterior was trained on."
    if certificate.kind == SINGLE_DRAW:
        return f"{drawn} The bound pays for that with its log density ratio, {certificate.log_ratio:,.2f}."
    return (
        drawn
        if certificate.kl is None
        else f"{drawn} The bound pays for that with the KL, {certificate.kl:,.2f}."
    )
