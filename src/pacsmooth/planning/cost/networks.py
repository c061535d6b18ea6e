"""The operations and the weights' names of a stage's network, before any job has run."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from pacsmooth.bundle import PACKAGE
from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.loading.form import FileForm
from pacsmooth.nets.loading.forms import form_named
from pacsmooth.planning.cost.looks import remembered
from pacsmooth.planning.cost.passes import known_flops, network_flops
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, read_json, write_json
from pacsmooth.settings.stages import LearnedPriorSettings
from pacsmooth.store.stage import AnyStage

# In a process of its own, since planning does without torch.
_INSPECT = "import sys; sys.path.insert(0, sys.argv[1]); from pacsmooth.nets.inspection import main; main()"
# The answer must not depend on a GPU, and a login node's cores are shared.
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


def estimated_flops(stage: AnyStage, shape: Shape, look: bool) -> int:
    """A forward pass's operations, as far as they are known here."""
    return known_flops(stage, shape) or _facts(stage, shape, look).get("flops") or network_flops(stage, shape)


def counted_flops(stage: AnyStage, shape: Shape) -> int:
    """A forward pass's operations. Each machine finds the same number, or refuses."""
    return known_flops(stage, shape) or _sure_facts(stage, shape).get("flops") or network_flops(stage, shape)


def weight_names(stage: AnyStage, shape: Shape) -> list[str] | None:
    """Those that a posterior would draw, or None if only its job can tell."""
    return _sure_facts(stage, shape).get("weights")


def _sure_facts(stage: AnyStage, shape: Shape) -> Json:
    facts = _facts(stage, shape, look=True)
    if "obstacle" in facts:
        model = stage.prior.settings.model
        raise InputError(f"The plan needs a look at the model {model}, and that failed: {facts['obstacle']}")
    return facts


def _facts(stage: AnyStage, shape: Shape, look: bool) -> Json:
    prior = stage.prior
    settings = prior.settings
    request = {
        "model": settings.model,
        "shape": shape,
        "config": settings.start.config if settings.start else None,
        "dropout": settings.descent.dropout if isinstance(settings, LearnedPriorSettings) else 0,
    }
    file = prior.context.get("start") if isinstance(form_named(settings.model), FileForm) else None
    content = settings.start.content if file and settings.start else None
    key = [request, content, settings.source, prior.code.get(f"model {settings.model}")]
    return remembered(key, lambda: _inspect(request | {"file": file}), look)


def _inspect(request: Json) -> Json:
    with TemporaryDirectory(prefix="pacsmooth-") as scratch:
        file = Path(scratch, "request.json")
        write_json(file, request)
        command = [sys.executable, "-P", "-c", _INSPECT, str(PACKAGE.parent), str(file)]
        done = subprocess.run(command, env=os.environ | _ENVIRONMENT, input=b"", capture_output=True)
        if done.returncode < 0:
            return {
                "obstacle": "it was killed. Run `pacsmooth plan` here once, from a node with more memory."
            }
        if done.returncode:
            last_lines = done.stderr.decode(errors="replace").splitlines()[-1:]
            return {"obstacle": "".join(last_lines) or f"it ended with status {done.returncode}."}
        return read_json(file)
