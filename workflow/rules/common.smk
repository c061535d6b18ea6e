import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# In a checkout, the workflow runs with the library beside it.
SOURCES = Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).resolve().parents[1] / "src"
if (SOURCES / "pacsmooth").is_dir():
    sys.path.insert(0, str(SOURCES))

from pacsmooth.runtime.garbage import gc_frozen_after_imports

with gc_frozen_after_imports():
    from pacsmooth.jobs.preflight.request import PASSED_MARKER
    from pacsmooth.jobs.snakemake.bridge import Bridge
    from pacsmooth.planning.cost import estimates, work
    from pacsmooth.settings.config import NAME_PATTERN
    from pacsmooth.store.outputs import ALL_RUNS, PATTERNS

# The bridge gives the rules their inputs, resources and commands. It also reads config.yaml into `config`.
# A rule's wildcard `name` is a stage's folder in the store, or the name of a run, figure, table or report.
bridge = Bridge(workflow, config)
ENVIRONMENT = "../../envs/environment.yaml"


onstart:
    bridge.start()
