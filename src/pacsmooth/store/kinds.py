"""The kinds of stage. A new one is a row here, with its settings, its script and its rule."""

from dataclasses import dataclass
from typing import Literal

from pacsmooth.settings import stages

# What a stage's code has beside its script. Its settings choose each, except the voting.
Role = Literal["reader", "model", "loss", "objective", "voting", "trials", "bounds", "inequality"]


@dataclass(frozen=True)
class Kind:
    settings: type[stages.StageSettings]
    # In workflow/scripts/.
    script: str
    # What a report calls its work.
    title: str = ""
    roles: tuple[Role, ...] = ()
    # Whether it is worth a GPU, a preflight and an estimate.
    is_heavy: bool = False
    # Whether it builds the prior's network, whose code must then be as it was in training.
    builds_network: bool = False
    # For a named output, its files. The first stands for them all.
    outputs: tuple[str, ...] = ()
    # The kind whose revision it shares, since it has the same script.
    revised_with: str | None = None


def _files(stem: str, *ends: str) -> tuple[str, ...]:
    return tuple(stem + end for end in ends)


_ROWS = (
    Kind(stages.DataSettings, "download", "Preparing the data", ("reader",)),
    Kind(stages.RandomPriorSettings, "draw_prior", "Drawing the prior", ("model",), builds_network=True),
    Kind(
        stages.GivenPriorSettings, "take_prior", "Taking the trained model", ("model",), builds_network=True
    ),
    Kind(
        stages.LearnedPriorSettings,
        "train_prior",
        "Training the prior",
        ("model", "loss"),
        is_heavy=True,
        builds_network=True,
    ),
    Kind(stages.SampleSettings, "sample", "Choosing the certified examples"),
    Kind(
        stages.PosteriorSettings,
        "train_posterior",
        "Training the posterior",
        ("loss", "objective"),
        is_heavy=True,
        builds_network=True,
    ),
    Kind(stages.PilotSettings, "pilot", "Choosing the number of trials", is_heavy=True, builds_network=True),
    Kind(stages.TrialSettings, "certify", "Trials", ("voting", "trials"), is_heavy=True, builds_network=True),
    Kind(stages.NetworkSettings, "convert", "Writing the ONNX file", builds_network=True),
    Kind(stages.OnnxTrialSettings, "certify", "Trials", ("voting", "trials"), revised_with="trials"),
    Kind(
        stages.AttackSettings,
        "attack",
        "Attacking the smoothed classifier",
        is_heavy=True,
        builds_network=True,
    ),
    Kind(stages.BoundSettings, "bound", "Computing the bound", ("bounds", "inequality")),
    Kind(stages.RunSettings, "export_run", outputs=("results/runs/{name}/certificate.json",)),
    Kind(
        stages.ExportSettings,
        "export",
        outputs=_files("results/exports/{name}/", "certificate.json", "model.onnx", "report.html"),
    ),
    Kind(
        stages.FigureSettings,
        "plot",
        outputs=_files("figures/{name}.", "pdf", "png", "csv", "caption.txt", "caption.tex"),
    ),
    Kind(stages.TableSettings, "write_table", outputs=_files("results/tables/{name}.", "tex", "md", "csv")),
    Kind(stages.ReportSettings, "report", outputs=_files("results/reports/{name}.", "html", "ipynb")),
    Kind(stages.ResultsSettings, "collect_runs", outputs=("results/{name}.csv",)),
)
KINDS = {row.settings.kind: row for row in _ROWS}
