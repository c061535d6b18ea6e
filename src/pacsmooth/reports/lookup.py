"""`pacsmooth.report`: a run's or a figure's report by its name, to work with in a notebook."""

from pathlib import Path

from pacsmooth.planning.study import PAPER_FIGURES, PAPER_REPORT
from pacsmooth.reports.figure import FigureReport
from pacsmooth.reports.paper import PaperReport
from pacsmooth.reports.run import RunReport
from pacsmooth.runs.folder import open_run
from pacsmooth.runtime.errors import InputError, did_you_mean
from pacsmooth.settings.stages import ReportSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store
from pacsmooth.store.studies import find_study


def report(name: str, study: str | Path = ".") -> RunReport | FigureReport | PaperReport:
    """Return the report on a finished run or figure of the study at or above the folder `study`.

    Its `frame()` gives the numbers as a DataFrame, and its `plot()` a matplotlib figure. A run's report also
    has `certificate`, and `history("prior")` and `history("posterior")` for the training curves. The
    name "paper" gives the verdicts on the paper's claims, from those of its figures that are finished.
    """
    folder = find_study(Path(study))
    runs = {path.parent.name: path for path in (folder / outputs.RUNS).glob(f"*/{outputs.CERTIFICATE}")}
    if name in runs:
        own_store, run, _ = open_run(runs[name])
        return RunReport(own_store, run.stage)
    store = Store(folder / outputs.STORE)
    figures = {each.name: each.stage for each in outputs.read_receipts(store) if each.kind == "figure"}
    if name == PAPER_REPORT:
        drawn = tuple(store.stage(figures[each]) for each in PAPER_FIGURES if each in figures)
        settings = {"name": name, "kind": name, "notebook": ""}
        return PaperReport(store, Stage(ReportSettings.kind, name, settings, drawn, revision=1))
    if name not in figures:
        known = [*runs, *figures]
        cure = did_you_mean(name, known) if known else "Run the workflow first."
        raise InputError(f"There is no finished run or figure '{name}' in {folder}. {cure}")
    return FigureReport(store, store.stage(figures[name]))
