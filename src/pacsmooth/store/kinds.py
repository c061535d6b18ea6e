"""The table of the kinds of stage. A new kind needs a row here, its settings, its script and its rule."""

from dataclasses import dataclass
from typing import Literal

from pacsmooth.settings import stages

# A role is a part of a stage's code beside its script. The settings fill each role, except the voting.
Role = Literal["reader", "model", "loss", "objective", "voting", "trials", "bounds", "inequality"]


@dataclass(frozen=True)
class Kind:
    """What all stages of one kind have in common: their class of settings, their script and their needs."""

    settings: type[stages.StageSettings]
    # This names the script in workflow/scripts/, and its main function.
    script: str
    # A report gives this title to the stage's work.
    title: str = ""
    roles: tuple[Role, ...] = ()
    # A heavy stage is worth a GPU, a preflight and an estimate.
    is_heavy: bool = False
    # If the stage builds the prior's network, that network's code must be as it was in training.
    builds_network: bool = False
    # These are the patterns of a named output's files. The first stands for them all.
    outputs: tuple[str, ...] = ()
    # This is another kind with the same script, whose revision this kind shares.
    revised_with: str | None = None


def _with_endings(stem: str, *endings: str) -> tuple[str, ...]:
    """Return the paths that consist of `stem` followed by each of the endings."""
    return tuple(stem + ending for ending in endings)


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
    Kind(stages.AuditSettings, "audit", "Attacking the shipped file", builds_network=True),
    Kind(stages.BoundSettings, "bound", "Computing the bound", ("bounds", "inequality")),
    Kind(stages.RunSettings, "export_run", outputs=("results/runs/{name}/certificate.json",)),
    Kind(
        stages.ExportSettings,
        "export",
        outputs=_with_endings("results/exports/{name}/", "certificate.json", "model.onnx", "report.html"),
    ),
    Kind(
        stages.FigureSettings,
        "plot",
        outputs=_with_endings("figures/{name}.", "pdf", "png", "csv", "caption.txt", "caption.tex"),
    ),
    Kind(
        stages.TableSettings,
        "write_table",
        outputs=_with_endings("results/tables/{name}.", "tex", "md", "csv"),
    ),
    Kind(stages.ReportSettings, "report", outputs=_with_endings("results/reports/{name}.", "html", "ipynb")),
    Kind(stages.TrialTableSettings, "list_trials", outputs=("results/trials/{name}.csv",)),
    Kind(stages.PriorFileSettings, "copy_weights", outputs=("results/weights/{name}/prior.safetensors",)),
    Kind(
        stages.PosteriorFileSettings,
        "copy_weights",
        outputs=("results/weights/{name}/posterior.safetensors",),
    ),
    Kind(stages.ResultsSettings, "collect_runs", outputs=("results/{name}.csv",)),
)
KINDS = {row.settings.kind: row for row in _ROWS}
