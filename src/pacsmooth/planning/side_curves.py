"""Decide which runs get a test curve or a hold-out bound.

These two are called side curves, since they take trials of their own beside those of a run's bound.
"""

from collections.abc import Collection
from itertools import product

from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.planning.study import Study
from pacsmooth.settings.stages import CUSTOM_PRESET
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage

_SIDE_CURVES = ("test", "holdout")
# The paper's claims about these figures set the bound against the test curve. Planning does not read this
# from reports/claims.py, since importing that module would delay every start of the workflow.
_FIGURES_JUDGED_BY_TEST_CURVE = ("fig1", "fig2")


class SideCurveChoice:
    """The choice of side curves for a study's runs, given the outputs that are asked for."""

    def __init__(self, study: Study, targets: Collection[tuple[str, str]] | None) -> None:
        """Find the side curves that `targets`, as (kind, name), use. With None, every run gets both."""
        self._study = study
        self._used = None if targets is None else {each for key in targets for each in self._used_by(*key)}

    def includes(self, run: str, curve: str, first_shard: AnyStage) -> bool:
        """Return whether the named run gets this curve, whose trials start with `first_shard`.

        It does if a target uses the curve, if the curve checks a premise, or if the run's folder has it.
        """
        return (
            self._used is None
            or (run, curve) in self._used
            or (curve == "test" and self._needs_check_against_test_part(run, first_shard))
            or (outputs.RUNS / run / first_shard.id).is_dir()
        )

    def _used_by(self, kind: str, name: str) -> set[tuple[str, str]]:
        """Return (run, curve) for each curve that a named output uses.

        A figure or a table uses those that it shows, and its report also those that the paper's claims need.
        A run's own certificate and report, the table of all runs and a user's notebook use both side curves.
        """
        study = self._study
        if not study.has_output(kind, name):
            return set()
        if kind in ("figure", "table"):
            return set(study.shown_curves(study.display(kind, name)))
        if kind != "report":
            runs = study.wanted_runs() if kind == "results" else [name] if kind == "run" else []
            return set(product(runs, _SIDE_CURVES))
        used = {each for subject in study.subjects(name) for each in self._used_by(*subject)}
        for figure in (each for subject, each in study.subjects(name) if subject == "figure"):
            shown = study.shown_runs(study.config.figures[figure])
            if name in study.config.reports:
                used |= set(product(shown, _SIDE_CURVES))
            elif figure in _FIGURES_JUDGED_BY_TEST_CURVE:
                used |= {(run, "test") for run in shown if study.preset_title(run) != CUSTOM_PRESET}
        return used

    def _needs_check_against_test_part(self, run: str, trials: AnyStage) -> bool:
        """Return whether the named run's bound rests on the user's data, weights or code for a network.

        Only the test part can then show that a premise is false, such as that the network never saw S.
        """
        settings, prior = self._study.runs[run], trials.prior.settings
        source = self._study.source(settings)
        has_own_data = source and (settings.data not in CATALOG or source.group)
        return bool(has_own_data or prior.start or form_of_stored_name(prior.model).runs_users_code)
