"""The part of a report that bounds each class."""

import pandas as pd

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.reports.blocks import Block, loss, paragraphs, table


def by_class(certificate: Certificate) -> Block:
    if not (classes := certificate.details.get("per_class")):
        return paragraphs("This certificate has no bounds by class.")
    rows = [
        {"Class": each["name"], "Examples": f"{each['n']:,}", "Trials": f"{each['trials'][0]:,}"}
        | {
            f"R = {radius:.4g}": loss(bound)
            for radius, bound in zip(certificate.radii, each["bound"], strict=True)
        }
        for each in sorted(classes, key=lambda each: -each["bound"][0])
    ]
    scope = (
        "for all classes and radii at once" if certificate.simultaneous else "for each class and radius alone"
    )
    return paragraphs(
        f"The bound on the risk for an image of each class, worst first. The confidence holds {scope}. "
        "A class with few trials has a loose bound."
    ) + table(pd.DataFrame(rows))
