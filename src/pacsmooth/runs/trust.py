"""Deciding which code a run may call. A run's folder may come from anyone, so it never has the say."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from pacsmooth.fingerprints.user_code import UserCode, split_reference
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.planning.code import VOTING, Code, Part, bounds_part, inequality_part
from pacsmooth.runs.folder import EVIDENCE_SUFFIX
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.choices import CERTIFIERS, INEQUALITIES, WORKING_FOLDER
from pacsmooth.steps.bound import CodeFolders
from pacsmooth.store.run import Run
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store


def why_classifier_differs(run: Run) -> str | None:
    """Return a message if the library's network or voting code differs from what made the run, else None."""
    code, model = Code(), run.prior.settings.model
    is_built_in = not form_of_stored_name(model).runs_users_code
    if is_built_in and not run.shipped_file and not code.has_network_of(run.prior):
        part = f"the built-in network '{model}'"
    elif not code.is_as_planned(run.trials[0], VOTING):
        part = "voting"
    else:
        return None
    return (
        f"The code of {part} differs from the code that made this run, so its certificate does not cover "
        "what would run here. Restore that code, or run the workflow again."
    )


def model_folder(store: Store, run: Run, trust: Collection[str]) -> Path:
    """Return the folder to import a run's network from. Raise InputError if its code is changed or untrusted.

    `trust` lists the `module:name`s that the user allows to run although their own files do not define them.
    """
    model = run.prior.settings.model
    if not form_of_stored_name(model).runs_users_code or run.shipped_file:
        return WORKING_FOLDER
    trust = [*trust, model] if _is_torchvision_classifier(model) else trust
    return _trusted_folder(
        "model", model, store, trust, lambda folder: Code(folder).has_network_of(run.prior)
    )


def code_folders(store: Store, run: Run, trust: Collection[str]) -> CodeFolders:
    """Return the folders to import a run's certifying method and PAC-Bayes inequality from.

    Raise InputError if that code is changed or untrusted. `trust` lists the `module:name`s that the user
    allows to run.
    """
    return CodeFolders(certifier_folder(store, run, trust), _inequality_folder(store, run, trust))


def certifier_folder(store: Store, run: Run, trust: Collection[str]) -> Path:
    """Return the folder to import a run's certifier from, which is the rule that turns votes into a bound.

    Raise InputError if its code is changed or untrusted. `trust` lists the `module:name`s that the user
    allows to run although their own files do not define them.
    """
    bound, method = run.bound, run.trial_settings.method
    others = {each.settings.method for each in run.all_trials} - {method, *CERTIFIERS}
    if others:
        raise InputError(
            f"Some trials of {run.stage.id} name {min(others)!r}, which is not the run's certifier."
        )
    if method in CERTIFIERS:
        return WORKING_FOLDER
    return _trusted_folder(
        "certifier", method, store, trust, partial(_is_unchanged, bound, bounds_part(method))
    )


def _inequality_folder(store: Store, run: Run, trust: Collection[str]) -> Path:
    """Return the folder to import a run's PAC-Bayes inequality from. Raise InputError if it may not run.

    A user's own inequality must be unchanged, and its `module:name` must always be in `trust`, since it alone
    decides the bound.
    """
    bound, name = run.bound, run.bound.settings.inequality
    if name in INEQUALITIES:
        return WORKING_FOLDER
    if name not in trust:
        raise InputError(
            f"The bound rests on the inequality {name!r}, which is not pacsmooth's. Read it, and then name "
            f"it with --trust {name}"
        )
    return _trusted_folder(
        "inequality", name, store, trust, partial(_is_unchanged, bound, inequality_part(name))
    )


def _is_unchanged(stage: AnyStage, part: Part, folder: Path) -> bool:
    """Return whether the user's code in `folder` for `part`, such as an inequality, is as when `stage` ran.

    The library code that it calls is not compared, since that may have been upgraded.
    """
    now, then = Code(folder).fingerprint(part), stage.code.get(part.label, "")
    return now.partition("+")[0] == then.partition("+")[0]


def _trusted_folder(
    noun: str, reference: str, store: Store, trust: Collection[str], is_unchanged: Callable[[Path], bool]
) -> Path:
    """Return the working folder or the run's study folder, whichever may supply the code `reference`.

    The code must lie outside the run's folder, pass `is_unchanged`, and be defined in the user's own files
    or be named in `trust`. Otherwise raise InputError, which calls the code a `noun`, such as "model".
    """
    run_dir = store.root.resolve()
    # `pacsmooth certify` may write beside its user's code, so `trust` lets code beside the evidence run.
    if run_dir.suffix == EVIDENCE_SUFFIX and reference not in trust:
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
            problem += " or name it with --trust" if store.root.suffix == EVIDENCE_SUFFIX else ""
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
    """Return whether a `module:factory` names one of torchvision's own classification models."""
    module, factory = split_reference(model)
    if module != "torchvision.models":
        return False
    from torchvision import models  # type: ignore[import-untyped]

    return factory in models.list_models(models)
