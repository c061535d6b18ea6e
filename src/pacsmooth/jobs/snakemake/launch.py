"""How Snakemake was started: with which config, where its jobs run, and whether they run at all."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.settings.types import DeploymentMethod

from pacsmooth.bundle import BUNDLE
from pacsmooth.jobs.slurm import site_rules
from pacsmooth.jobs.snakemake import folders
from pacsmooth.jobs.snakemake.configs import withheld_config_files
from pacsmooth.planning.cost.estimates import CostEstimator
from pacsmooth.planning.cost.rates import MeasuredRates, environment_key
from pacsmooth.planning.invocations import Invocation
from pacsmooth.runtime.console import OUT_OF_MEMORY_MESSAGE, raising_on_signals
from pacsmooth.runtime.errors import InputError, is_out_of_memory
from pacsmooth.runtime.files import Json
from pacsmooth.store import outputs
from pacsmooth.store.store import DONE, Store
from pacsmooth.store.studies import CONFIG

# This stands for the kind of stage of the one rule that has none.
PREFLIGHT = "preflight"
# These resources decide on which node a job runs.
_PLACING_RESOURCES = ("slurm_partition", "gpu_model", "gres", "constraint", "clusters")


class Launch:
    """A launch is one start of Snakemake. It reads Snakemake's settings, and changes none."""

    def __init__(self, workflow: Any) -> None:
        """Note Snakemake's `workflow` while it is parsed."""
        self.workflow, self.is_module = workflow, bool(workflow.modifier.skip_configfile)
        # This gives the kind of stage of each of our rules, once all rules are known.
        self.rules: dict[Any, str] = {}

    @contextmanager
    def exiting_on_input_error(self) -> Iterator[None]:
        """End the process with a short message, and no traceback, if the block raises InputError."""
        try:
            with raising_on_signals():  # Planning may convert the images into a temporary folder.
                yield
        except InputError as error:
            message = f"Error: {OUT_OF_MEMORY_MESSAGE if is_out_of_memory(error) else error}"
            if self.workflow.scheduler:  # The scheduler would swallow the message of an exit.
                print(message, file=sys.stderr)
                sys.exit(1)
            sys.exit(message)

    def refuse_unfit_paths(self) -> None:
        """Raise InputError if a module's outputs have a prefix, or if conda cannot take its folder's name."""
        workflow = self.workflow
        # A prefix would move the rules' outputs, but not the files that the scripts write.
        paths = [str(outputs.STORE / DONE), *(patterns[0] for patterns in outputs.PATTERNS.values())]
        if any(workflow.modifier.path_modifier.replace_prefix(path) != path for path in paths):
            raise InputError(
                "the pacsmooth module cannot take `prefix` or `replace_prefix`. It writes to results/ and "
                "figures/; to keep them elsewhere, make them symbolic links."
            )
        if self.in_conda and not self.is_job:
            site_rules.check_conda_folder(Path(workflow.deployment_settings.conda_prefix or "").resolve())

    @property
    def is_job(self) -> bool:
        """Whether this process parses the workflow again to run one job, as on a cluster node."""
        return not self.workflow.is_main_process

    @property
    def will_run(self) -> bool:
        """Whether Snakemake will really run jobs, unlike in a dry run or when it only draws a graph."""
        return self.workflow.execution_settings is not None and not self.workflow.dryrun

    @property
    def on_cluster(self) -> bool:
        """Whether Snakemake will really run jobs, and submit them to a cluster."""
        return self.will_run and not self.workflow.local_exec

    @property
    def in_conda(self) -> bool:
        """Whether Snakemake runs the jobs in conda environments."""
        return DeploymentMethod.CONDA in self.workflow.deployment_settings.deployment_method

    @property
    def python(self) -> str:
        """The interpreter that runs the jobs: that of the rule's conda environment, or Snakemake's own."""
        return "python" if self.in_conda else sys.executable

    @cached_property
    def invocation(self) -> Invocation:
        """The config files and values that Snakemake was given: config.yaml, under the command line's."""
        given, here = self.workflow.config_settings, Path.cwd()
        own = [CONFIG] if CONFIG.exists() and not given.replace_workflow_config else []
        paths = [*own, *given.configfiles, *withheld_config_files()]
        files = [path.relative_to(here) if path.is_relative_to(here) else path for path in paths]
        return Invocation(list(dict.fromkeys(map(str, files))), dict(given.config))

    def costs(self, store: Store) -> CostEstimator:
        """Return an estimator of costs, with the rates read afresh, since a preflight may just have run."""
        return CostEstimator(store, MeasuredRates(self._environment_key))

    def shell_command(self, script: str, argument: Path) -> str:
        """Return the shell command that runs a script of the workflow on `argument`, with this pacsmooth.

        `exec` lets a SIGTERM reach the script, which then saves a checkpoint.
        """
        program = shlex.join(
            [self.python, str(BUNDLE / "workflow" / "scripts" / f"{script}.py"), str(argument)]
        )
        # Threads that spin as they wait make training many times slower when the cores are busy.
        return f"GOMP_SPINCOUNT=${{GOMP_SPINCOUNT:-3000}} PYTHONPATH={self._search_path} exec {program}"

    def refuse_unfit_submissions(self) -> None:
        """On a cluster, raise InputError for job arrays, or for a job's command that a shell would alter."""
        if not self.on_cluster:
            return
        workflow = self.workflow
        if getattr(workflow.executor_settings, "array_jobs", None):
            raise InputError(
                "With --slurm-array-jobs, the SLURM plugin can wait for ever, and its tasks get no warning "
                "of the time limit. Leave it out: each shard is then a job of its own, which waits its turn "
                "under a limit on submitted jobs."
            )
        paths = [Path.cwd(), workflow.workdir_init, workflow.main_snakefile]
        paths += [getattr(workflow.executor_settings, "logdir", "")]
        arguments = workflow.spawned_job_args_factory.general_args(workflow.executor_plugin.common_settings)
        site_rules.check_job_command(sys.executable, paths, arguments)

    @cached_property
    def _search_path(self) -> str:
        """The jobs' PYTHONPATH, quoted for the shell, which starts with this copy of pacsmooth."""
        parts = [str(folders.isolated_import_folder()), os.environ.get("PYTHONPATH")]
        return shlex.quote(os.pathsep.join(filter(None, parts)))

    @cached_property
    def _environment_key(self) -> str:
        """A hash of what decides a heavy job's node and libraries. Measured rates are stored under it."""
        resources: Json = next((rule.resources for rule, kind in self.rules.items() if kind == PREFLIGHT), {})
        where = {name: str(resources[name].raw) for name in _PLACING_RESOURCES if name in resources}
        host = None if self.on_cluster else os.uname().nodename
        return environment_key(where | {"host": host, "python": self.python})
