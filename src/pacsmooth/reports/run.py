"""The notebook's report on one run, and the base class of all the notebooks' reports."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Generic, Self

import numpy as np
import pandas as pd

from pacsmooth.certifying.algorithm1 import Algorithm1Settings
from pacsmooth.certifying.certificate import HOLD_OUT, Certificate
from pacsmooth.certifying.wording import percent
from pacsmooth.figures.style import Drawing
from pacsmooth.reports.blocks import (
    Block,
    facts,
    folded,
    heading,
    losses_by_radius,
    paragraphs,
    picture,
    table,
)
from pacsmooth.reports.certificate import classes_section, premises_section, provenance_section
from pacsmooth.reports.charts import draw_bound_parts, draw_history, draw_risk, risk_points
from pacsmooth.runs.estimates import estimate_share
from pacsmooth.runs.folder import read_run_certificate
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.stages import RunSettings, TrialSettings
from pacsmooth.store import artifacts
from pacsmooth.store.run import Run, subject_of
from pacsmooth.store.stage import AnyStage, S, Stage
from pacsmooth.store.store import Store
from pacsmooth.store.studies import find_study

_TRIAL_TITLES = {
    "sample": "Trials on S",
    "test": "Trials on the test set",
    "holdout": "Hold-out trials of the prior",
}
_MOST_CLASSES_SHOWN = 20


class Report(Generic[S]):
    """A report on one stage of a store. Each method that returns a `Block` is one cell of a notebook."""

    def __init__(self, store: Store, stage: Stage[S]) -> None:
        """Make a report on `stage`, a finished run or figure whose results are in `store`."""
        self.store, self.stage = store, stage

    @classmethod
    def open(cls, root: str | Path, stage_id: str) -> Self:
        """Return the report on the finished run or figure with this id, from the results folder `root`.

        The id may also be that of the step that writes the report. A `root` that does not exist is taken
        relative to the study's working folder at or above the current one, so that a notebook runs from where
        it lies.
        """
        store = Store(Path(root) if Path(root).exists() else find_study(Path()) / root)
        stage = store.stage(stage_id)
        return cls(store, subject_of(stage))


class RunReport(Report[RunSettings]):
    """The report on one finished run: its certificate, curves, training, cost and provenance."""

    @cached_property
    def run(self) -> Run:
        """The run as a `Run`, which gives its stored steps, such as its prior and its bound, by name."""
        return Run.of(self.stage)

    @cached_property
    def certificate(self) -> Certificate:
        """The run's certificate, read from its stored results: its proven risk bound at each radius."""
        return read_run_certificate(self.store, self.run)

    def frame(self) -> pd.DataFrame:
        """Return a DataFrame with a row for each curve of losses at each radius.

        `low` and `high` are an estimate's 95% interval.
        """
        return risk_points(self.certificate, [name for name in CURVES if CURVES[name].quantity == "loss"])

    def plot(self, curves: Collection[str] = ("bound", "empirical", "test", "attack")) -> Drawing:
        """Return a matplotlib figure of those of the named curves that the run has, against the radius."""
        footer = "run: {run}  ·  preset: {preset}  ·  data: {data}".format_map(self.stage.stored)
        return draw_risk(self.certificate, curves, footer)

    def history(self, of: str = "prior") -> pd.DataFrame:
        """Return a DataFrame with a row for each epoch that the `prior` or the `posterior` was trained."""
        if of not in ("prior", "posterior"):
            raise InputError(f"There is no history of '{of}'. Ask for 'prior' or 'posterior'.")
        stage = self.run.prior if of == "prior" else self.run.posterior
        if stage and artifacts.HISTORY in self.store.record(stage)["files"]:
            return pd.read_csv(self.store.file(stage, artifacts.HISTORY))
        return pd.DataFrame()

    def summary(self) -> Block:
        """Show the run's title, its certificate in words with its notes, its main facts and its premises."""
        certificate, labels = self.certificate, self.stage.settings
        classes = artifacts.read_description(self.store, self.stage).classes
        more = ", …" if len(classes) > _MOST_CLASSES_SHOWN else ""
        weights = self.store.record(self.run.prior)["weights"]
        about = {
            "Data": labels.data,
            "Classes": f"{len(classes):,}: {', '.join(classes[:_MOST_CLASSES_SHOWN])}{more}",
            "Preset": labels.preset,
            "Network": f"{labels.settings['model']}, {weights:,} weights",
            "S": f"{certificate.n:,} examples that the {labels.settings['prior']['kind']} prior never saw",
            "Route": "hold-out, on the prior's mean" if certificate.kind == HOLD_OUT else "PAC-Bayes",
            "KL": format_kl(certificate),
            "Certifier": f"{certificate.certifier}, in {certificate.precision}",
        }
        return (
            heading(f"Run {labels.run}", 1)
            + paragraphs(certificate.meaning(), style="lead")
            + paragraphs(*certificate.notes, style="note")
            + facts(about)
            + folded("Premises", premises_section(certificate))
        )

    def curves(self) -> Block:
        """Show a chart and a table of the bound, the empirical loss, and any test curve and attack."""
        certificate = self.certificate
        curves = {"bound": certificate.bound, "empirical": certificate.empirical}
        if test := certificate.test:
            curves["test"] = test.empirical
        if attack := certificate.attack:
            curves["attack"] = attack["error"]
        numbers = losses_by_radius(
            certificate.radii, {CURVES[name].label: values for name, values in curves.items()}
        )
        if certificate.linf_radii:
            numbers.insert(1, "Covers in L∞", certificate.linf_radii)
        return (
            self._chart(curves)
            + paragraphs("" if test else "This run has no test curve.", style="aside")
            + folded("Numbers", table(numbers))
        )

    def classes(self) -> Block:
        """Show the bound for each class."""
        return classes_section(self.certificate)

    def split(self) -> Block:
        """Return HTML with a chart and table of the three terms that add up to the bound at each radius.

        They are the empirical loss, the allowance for estimating it by sampling, and the allowance for
        generalising to new data, which grows with the KL.
        """
        certificate = self.certificate
        if certificate.withheld:
            return paragraphs("The bound is withheld, and so has no parts.")
        if certificate.diverged:
            return paragraphs("Training diverged, so the bound is 1 and has no parts.")
        # A bound for all radii at once may borrow from a larger radius, and so fall below the estimate.
        empirical = np.minimum(certificate.empirical, certificate.sample_bound)
        parts = {
            "Empirical loss": empirical.tolist(),
            "Sampling slack": np.subtract(certificate.sample_bound, empirical).tolist(),
            "KL slack": np.subtract(certificate.bound, certificate.sample_bound).tolist(),
        }
        numbers = losses_by_radius(certificate.radii, parts | {"Bound": certificate.bound})
        numbers["Trials"] = [f"{count:,}" for count in certificate.counts["trials"]]
        chart = picture(
            draw_bound_parts(certificate.radii, parts), "The three parts of the bound at each radius"
        )
        return chart + folded("Numbers", table(numbers))

    def holdout(self) -> Block:
        """Show the PAC-Bayes bound beside the prior's hold-out bound, and which is tighter at each radius."""
        if self.certificate.kind == HOLD_OUT:
            return paragraphs("That is this run's own bound. It trained no posterior.")
        if not (prior := self.certificate.holdout):
            return paragraphs("This run has no hold-out bound. Set certify.holdout_trials to get one.")
        ours = self.certificate
        tighter = [
            "PAC-Bayes" if bound < holdout else "hold-out" if holdout < bound else "neither"
            for bound, holdout in zip(ours.bound, prior.bound, strict=True)
        ]
        numbers = losses_by_radius(ours.radii, {"PAC-Bayes": ours.bound, "Hold-out": prior.bound})
        confidence, both = percent(ours.confidence), percent(max(0, ours.confidence + prior.confidence - 1))
        choice = f"Both hold together with {confidence} confidence, so you may pick the better one."
        if not (ours.simultaneous and ours.premises):
            choice = (
                f"Each holds with {confidence} confidence. If you pick the classifier with the better bound, "
                f"you pay both their δs, which leaves {both}."
            )
        return (
            paragraphs(
                f"The PAC-Bayes bound is tighter at {tighter.count('PAC-Bayes')} of the {len(tighter)} "
                f"radii, and the hold-out bound at {tighter.count('hold-out')} of them. It rests on up to "
                f"{max(prior.counts['trials']):,} trials, and the other on {max(ours.counts['trials']):,}.",
                f"Each covers only its own classifier. {choice}",
            )
            + self._chart(["bound", "holdout"])
            + folded("Numbers", table(numbers.assign(Tighter=tighter)))
        )

    def attack(self) -> Block:
        """Show the smoothed classifier's PGD error beside the bound, and warn if it is clearly above."""
        certificate = self.certificate
        if not (attack := certificate.attack):
            return paragraphs("No attack was made. It needs a test set, and attack: {smoothed: true}.")
        errors = [estimate_share(error, attack["n"]) for error in attack["error"]]
        points = zip(certificate.radii, errors, certificate.bound, strict=True)
        above = ", ".join(f"{radius:g}" for radius, error, bound in points if error.low > bound)
        numbers = losses_by_radius(certificate.radii, {"Bound": certificate.bound})
        numbers.insert(1, "PGD error (95% interval)", [str(error) for error in errors])
        warning = (
            f"At R = {above} the attack's error is above the bound by more than its sampling error. Check "
            "that the test images come from the same source as S, and that attack.votes is not too small."
        )
        outcome = "At no radius is its error above the bound by more than its sampling error."
        return (
            paragraphs(f"PGD attacked {attack['n']:,} test images. {'' if above else outcome}")
            + paragraphs(warning if above else "", style="note")
            + self._chart(["bound", "attack"])
            + folded("Numbers", table(numbers))
        )

    def training(self) -> Block:
        """Show the training curves of the prior, and of the posterior if the run has one."""
        prior = heading("Prior", 3) + self._training_section(self.run.prior, ["loss", "error"])
        if not self.run.posterior:
            return prior
        metrics = ["loss", "error", "kl", "objective"]
        return prior + heading("Posterior", 3) + self._training_section(self.run.posterior, metrics)

    def cost(self) -> Block:
        """Show the bound's forward passes beside the paper's, and each step's jobs and seconds."""
        certificate, paper = self.certificate, Algorithm1Settings()
        paper_passes = certificate.n * paper.weight_draws * (paper.selection_votes + paper.votes)
        spent = certificate.forward_passes
        ratio = f", {paper_passes / spent:,.0f} times as many" if 0 < 2 * spent <= paper_passes else ""
        steps: dict[str, list[Json]] = {}
        for stage in self.run.steps:
            step = (
                _TRIAL_TITLES[stage.settings.subset] if stage.is_a(TrialSettings) else stage.kind_info.title
            )
            steps.setdefault(step, []).append(self.store.record(stage))
        rows = [
            (step, len(records), f"{sum(record['seconds'] for record in records):,.1f}")
            for step, records in steps.items()
        ]
        return (
            paragraphs(
                f"The bound took {spent:,} forward passes. At the paper's values ({paper.weight_draws} "
                f"weight draws, {paper.selection_votes} + {paper.votes:,} votes), its whole grid takes up to "
                f"{paper_passes:,} on the same S{ratio}."
            )
            + table(pd.DataFrame(rows, columns=["Step", "Jobs", "Seconds"]))
            + paragraphs("Seconds are summed over jobs. Other runs may share these steps.", style="aside")
        )

    def provenance(self) -> Block:
        """Show where the certificate came from: devices, versions, commits, settings and hashes."""
        return provenance_section(self.certificate)

    def _chart(self, curves: Collection[str]) -> Block:
        """Return the plot of the named curves as an embedded picture."""
        description = f"{', '.join(CURVES[name].label for name in curves)}, against the attack radius"
        return picture(self.plot(curves), description)

    def _training_section(self, stage: AnyStage, metrics: list[str]) -> Block:
        """Return a picture of these metrics over a stage's training, or a sentence on why there is none.

        A note says if the training diverged.
        """
        if stage.kind == "random_prior":
            return paragraphs("The prior is random, so it was not trained.")
        if stage.kind == "given_prior":
            return paragraphs("The model came trained.")
        record = self.store.record(stage)
        if artifacts.HISTORY not in record["files"]:
            return paragraphs("It was not trained, because the prior's training diverged.")
        history = self.history(stage.kind)
        if history.empty:
            return paragraphs("It was trained for 0 epochs.")
        note = paragraphs(
            f"Training diverged in epoch {len(history)}." if record["diverged"] else "", style="note"
        )
        if (finite := history[np.isfinite(history.to_numpy()).all(axis=1)]).empty:
            return note
        return note + picture(draw_history(finite, metrics), f"Training curves of the {stage.kind}")


def format_kl(certificate: Certificate) -> str:
    """Return the certificate's KL as text: a number, "diverged", or "none" for a hold-out bound."""
    if certificate.kind == HOLD_OUT:
        return "none"
    return "diverged" if certificate.kl is None else f"{certificate.kl:,.2f}"
