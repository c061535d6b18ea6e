import sys
from pathlib import Path

from snakemake.settings.types import DeploymentMethod
from snakemake.utils import min_version

min_version("9.27")

# In a checkout, the workflow runs with the library beside it.
SOURCES = Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).resolve().parents[1] / "src"
if (SOURCES / "pacsmooth").is_dir():
    sys.path.insert(0, str(SOURCES))

from pacsmooth.pipeline import cost
from pacsmooth.pipeline.config import NAME_PATTERN
from pacsmooth.pipeline.outputs import PATTERNS
from pacsmooth.pipeline.wiring import Wiring

# A queued job must not read the config again: it may have been edited since.
if Path("config.yaml").exists() and not workflow.remote_exec:

    configfile: "config.yaml"


wiring = Wiring(workflow, config, ancient)
ENVIRONMENT = "../../envs/environment.yaml"


wildcard_constraints:
    name=NAME_PATTERN,


onstart:
    wiring.before_start()


class Scripts:
    """`{scripts.certify}` in a shell command. As a param, its paths would rerun jobs when a folder moves."""

    def __getattr__(self, name):
        return wiring.command(name, DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method)


scripts = Scripts()


def inputs(kind):
    return lambda wildcards: wiring.inputs(kind, wildcards.name)


def of_stage(kind, question):
    return lambda wildcards: question(wiring.stage(kind, wildcards.name))


def folder(kind):
    return of_stage(kind, lambda stage: str(wiring.store.folder(stage)))
