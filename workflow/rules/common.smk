import sys
from pathlib import Path

from snakemake.settings.types import DeploymentMethod
from snakemake.utils import min_version

min_version("9.27")

# In a checkout, the workflow runs with the library beside it.
SOURCES = Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).resolve().parents[1] / "src"
if (SOURCES / "pacsmooth").is_dir():
    sys.path.insert(0, str(SOURCES))

from pacsmooth.cluster import site_rules
from pacsmooth.planning import cost
from pacsmooth.settings.config import NAME_PATTERN
from pacsmooth.store.outputs import PATTERNS
from pacsmooth.planning.wiring import Wiring, reads_config

if reads_config(workflow):

    configfile: "config.yaml"


wiring = Wiring(workflow, config, ancient)
ENVIRONMENT = "../../envs/environment.yaml"


wildcard_constraints:
    name=NAME_PATTERN,


onstart:
    wiring.before_start()
    site_rules.follow(workflow, logger.warning)


onsuccess:
    wiring.after_success()


def command(name):
    """Snakemake does not track a param that takes `output`, so a moved folder or Python reruns nothing."""
    in_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
    return lambda wildcards, output: wiring.command(name, in_conda)


def inputs(kind):
    return lambda wildcards: wiring.inputs(kind, wildcards.name)


def of_stage(kind, question):
    return lambda wildcards: question(wiring.stage(kind, wildcards.name))


def minutes(kind):
    """Each retry asks for more, since the estimate may be what failed."""
    return lambda wildcards, attempt: min(
        cost.LONGEST_JOB_MINUTES, attempt * cost.minutes(wiring.stage(kind, wildcards.name))
    )


def folder(kind):
    return of_stage(kind, lambda stage: str(wiring.store.folder(stage)))
