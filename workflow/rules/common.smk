# A Snakefile that includes this one shares its names, so `bridge` is the only variable.
import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")


def import_bridge():
    """Return the class Bridge. In a checkout, it is that of the library beside the workflow."""
    sources = Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).resolve().parents[1] / "src"
    if (sources / "pacsmooth").is_dir():
        sys.path.insert(0, str(sources))
    from pacsmooth.runtime.garbage import gc_frozen_after_imports

    with gc_frozen_after_imports():
        from pacsmooth.jobs.snakemake.bridge import Bridge
    return Bridge


# The bridge gives the rules their inputs, resources and commands. It also reads config.yaml into `config`.
# A rule's wildcard `name` is a stage's folder in the store, or the name of a run, figure, table or report.
bridge = import_bridge()(workflow, config)

# The bridge adds its own hooks. An importing workflow may still call a module's `onstart`.
if bridge.is_module:

    onstart:
        pass
