"""Which code a run may use. Its folder may come from anyone, so it never decides what runs."""

from collections.abc import Callable, Collection
from pathlib import Path

from pacsmooth.planning.code import VOTING, Code, bounds_part
from pacsmooth.runs.folder import EVIDENCE
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.user_code import UserCode, split_reference
from pacsmooth.settings.choices import CERTIFIERS, HERE, runs_users_code
from pacsmooth.settings.stages import BoundSettings, ExportSettings, TrialSettings
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store


def edited_classifier(run: AnyStage) -> str | None:
    """Why the library here would make another classifier of the run's weights, if it would."""
    code, model = Code(), run.prior.settings.model
    if not runs_users_code(model) and not run.has(ExportSettings) and not code.has_network_of(run):
        part = f"the built-in network '{model}'"
    elif not code.made(run.find(TrialSettings), VOTING):
        part = "voting"
    else:
        return None
    return (
        f"The code of {part} differs from the code that made this run, so its certificate does not cover "
        "what would run here. Restore that code, or run the workflow again."
    )


def model_folder(store: Store, run: AnyStage, trust: Collection[str]) -> Path:
    """Where to import the run's model from."""
    if not runs_users_code(model := run.prior.settings.model) or run.has(ExportSettings):
        return HERE
    trust = [*trust, model] if _is_torchvision_classifier(model) else trust
    return _folder_of("model", model, store, trust, lambda folder: Code(folder).has_network_of(run))


def certifier_folder(store: Store, run: AnyStage, trust: Collection[str]) -> Path:
    """Where to import the run's certifier from. What it calls in the library may have been upgraded."""
    bound = run.find(BoundSettings)
    method = bound.find(TrialSettings).settings.method
    if others := {each.settings.method for each in run.ancestors if each.has(TrialSettings)} - {
        method,
        *CERTIFIERS,
    }:
        raise InputError(f"Some trials of {run.id} name {min(others)!r}, which is not the run's certifier.")
    if method in CERTIFIERS:
        return HERE
    part = bounds_part(method)

    def is_unchanged(folder: Path) -> bool:
        now, then = Code(folder).fingerprint(part), bound.code.get(part.label, "")
        return now.partition("+")[0] == then.partition("+")[0]

    return _folder_of("certifier", method, store, trust, is_unchanged)


def _folder_of(
    noun: str, reference: str, store: Store, trust: Collection[str], is_unchanged: Callable[[Path], bool]
) -> Path:
    run_dir = store.root.resolve()
    if run_dir.suffix == EVIDENCE and reference not in trust:  # `certify` may write beside its user's code.
        run_dir = run_dir.parent
    folders = [Path.cwd()]
    if run_dir.parent.parts[-2:] == ("results", "runs"):
        folders.append(run_dir.parents[2])
    problem = "is not in the working folder, nor in the study folder that holds results/, nor installed"
    for folder in folders:
        try:
            code = UserCode(reference, folder)
        except InputError:
            continue
        # Each folder on the way counts too, since a link in the run's folder could lead anywhere.
        places = (place for file in code.files.values() for place in (file.path, *file.path.parents))
        if any(place.resolve().is_relative_to(run_dir) for place in places):
            problem = "lies inside the run's folder, from which no code is run. Read it, and move it out"
            problem += " or name it with --trust" if store.root.suffix == EVIDENCE else ""
        elif not is_unchanged(folder):
            problem = f"differs from the code that made the run. Restore it in {code.folder}"
        elif code.is_defined_in_folder() or reference in trust:
            return folder
        else:
            problem = (
                f"is not defined in a file of yours, so a run cannot have it called. If you know it to be a "
                f"{noun}, name it with --trust (in Python, trust=)"
            )
    raise InputError(f"The {noun} {reference!r} {problem}.")


def _is_torchvision_classifier(model: str) -> bool:
    module, factory = split_reference(model)
    if module != "torchvision.models":
        return False
    from torchvision import models  # type: ignore[import-untyped]

    return factory in models.list_models(models)
