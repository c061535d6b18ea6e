"""The part of a report that bounds each class."""

import pandas as pd

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.reports.blocks import Block, loss, paragraphs, table


def by_class(certificate: Certificate) -> Block:
    if not certificate.per_class:
        return paragraphs("This certificate has no bounds by class.")
    titles = [f"R = {radius:.4g}" for radius in certificate.radii]
    rows = [
        [each.name, f"{each.n:,}", f"{each.trials[0]:,}", *map(loss, each.bound)]
        for each in sorted(certificate.per_class, key=lambda each: -each.bound[0])
    ]
    scope = "for each class and radius alone"
    if certificate.simultaneous:
        scope = "for all classes and radii at once"
    return paragraphs(
        f"The bound on the risk for an image of each class, worst first. The confidence holds {scope}. "
        "A class with few trials has a loose bound."
    ) + table(pd.DataFrame(rows, columns=["Class", "Examples", "Trials", *titles]))
