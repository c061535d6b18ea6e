"""Every edit that pacsmooth makes to Snakemake's internals. Each changes only how our own jobs are treated.

The exception is `escape_gpu_types`, since a profile's GPU type reaches all rules.
"""

import logging
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged
from snakemake.logging import logger
from snakemake.persistence import NO_PARAMS_CHANGE

# These checks make Snakemake rerun a job. Each has its answer for a job that has not changed.
_RERUN_CHECKS = {
    "params_changed": NO_PARAMS_CHANGE,
    **dict.fromkeys(("input_changed", "code_changed", "software_stack_changed"), ()),
}
_GPU_TYPE_RESOURCES = {"gpu_model", "gres"}


def around_graph(workflow: Any, context: Callable[[], AbstractContextManager[None]]) -> None:
    """Make Snakemake build its graph of jobs within `context()`. All rules are known by then."""
    build = workflow._build_dag

    def build_within() -> None:
        """Build the graph within the context."""
        with context():
            build()

    workflow._build_dag = build_within


def add_hooks(workflow: Any, on_start: Callable[[], None], on_end: Callable[[], None]) -> None:
    """Run `on_start` before the user's `onstart` hook, and `on_end` before `onsuccess` or `onerror`."""

    def run_both(ours: Callable[[], None], users: Callable[[Any], None], log: Any) -> None:
        """Run our hook, and then the user's."""
        ours()
        users(log)

    for hook, ours in (("_onstart", on_start), ("_onsuccess", on_end), ("_onerror", on_end)):
        setattr(workflow, hook, partial(run_both, ours, getattr(workflow, hook)))


def list_config_files(workflow: Any, files: list[str]) -> None:
    """Add files to those that Snakemake shows as its config, as in `--report`."""
    workflow.configfiles[:] = dict.fromkeys([*workflow.configfiles, *files])


def ignore_rerun_triggers(workflow: Any, rules: Collection[Any]) -> None:
    """Keep Snakemake from rerunning the jobs of `rules` for changed params, inputs, code or software."""

    def unless_ours(check: Callable[..., Any], unchanged: object, job: Any, file: Any = None) -> Any:
        """Return `unchanged` for one of our jobs, and the result of Snakemake's `check` for any other."""
        return unchanged if job.rule in rules else check(job, file=file)

    persistence = workflow.persistence
    for name, unchanged in _RERUN_CHECKS.items():
        setattr(persistence, name, partial(unless_ours, getattr(persistence, name), unchanged))


def narrow_outputs(workflow: Any, rules: list[Any], claims: Callable[[str, bool], bool]) -> None:
    """Limit our `rules` to those files that fit their output patterns and that `claims` accepts.

    `claims` gets a file's path, and whether another rule could make that file.
    """

    def is_producer(rule: Any, path: str) -> bool:
        """Return whether the rule is to make the file at this path."""
        matches = type(rule).is_producer
        others = (other for other in workflow.dag.output_index.match(path) if other is not rule)
        return matches(rule, path) and claims(str(path), any(matches(other, path) for other in others))

    for rule in rules:
        rule.is_producer = partial(is_producer, rule)


def keep_under_until(workflow: Any, waiting: Collection[str]) -> None:
    """Keep `--until` from dropping the jobs that wait for a file, since their plans may hold the named rule.

    `waiting` holds the first output of each such job.
    """
    is_named = workflow.dag.in_until
    workflow.dag.in_until = lambda job: is_named(job) or _is_among(waiting, job)


def has_producer(workflow: Any, path: str, as_folder: bool) -> bool:
    """Return whether a rule makes this path. With `as_folder`, the rule must declare it as a `directory`."""
    rules = workflow.dag.output_index.match_producers(path)
    outputs = (output for rule in rules for output in rule.output if output.match(path))
    return any(is_flagged(output, "directory") or not as_folder for output in outputs)


def plan_once_targets_are_known(
    workflow: Any, waiting: Collection[str], begin: Callable[[bool], None]
) -> None:
    """Ask the waiting jobs for their inputs again, as soon as Snakemake has found all that its targets need.

    `waiting` holds the first output of each such job. `begin(whether one of the user's checkpoints may ask
    for more)` is called before they are asked. Snakemake's checks of the graph come after that.
    """
    dag = workflow.dag
    first_check = dag.check_incomplete

    async def plan_and_check() -> None:
        """Complete the graph, and go on to Snakemake's first check of it."""
        jobs = [job for job in dag.jobs if _is_among(waiting, job)]
        begin(any(job.is_checkpoint for job in dag.jobs))
        for job in jobs:
            await dag.replace_job(job, await job.updated(), recursive=False)
        await first_check()

    dag.check_incomplete = plan_and_check


def force(workflow: Any, path: str) -> None:
    """Make Snakemake run the job that writes this file, whatever the timestamps say."""
    workflow.dag.forcefiles.add(path)


def replan_waiting_jobs(
    workflow: Any,
    waiting: Collection[str],
    release: Callable[[list[str], bool], None],
    after: Callable[[], None],
) -> None:
    """Ask for a job's inputs again once its present ones are up to date, as after a checkpoint.

    `waiting` holds the first output of each such job. `release(some of those, whether an input was just
    made)` must take them out, before they are asked. `after()` is called whenever the graph has changed.
    """
    dag = workflow.dag
    update_checkpoints, is_waiting = dag.update_checkpoint_dependencies, partial(_is_among, waiting)

    def is_due(job: Any) -> bool:
        """Return whether no job above a waiting job is still to run, or is itself waiting."""
        if any(dag.needrun(parent) and not dag.finished(parent) for parent in dag.dependencies[job]):
            return False
        return not any(map(is_waiting, dag.bfs(dag.dependencies, *dag.dependencies[job])))

    async def update(jobs: Any = None) -> bool:
        """Update the graph after these jobs have finished, or at the start. Return whether it has changed."""
        changed = await update_checkpoints(jobs)
        while waiting and (due := [job for job in dag.jobs if is_waiting(job) and is_due(job)]):
            were_remade = any(dag.finished(parent) for job in due for parent in dag.dependencies[job])
            release([job.output[0] for job in due], were_remade)
            # The jobs below were to run only because the waiting ones were, which is now open again.
            below = list(dag.bfs(dag.depending, *due))
            in_doubt = {path for job in below for path in job.output}
            for job in below:
                dag.reason(job).updated_input_run.difference_update(in_doubt)
            for job in due:
                await dag.replace_job(job, await job.updated(), recursive=False)
            await dag.update_needrun()  # Under --until, only the jobs that are dropped ask for the outputs.
            dag.set_until_jobs()
            dag.delete_omitfrom_jobs()
            await dag.postprocess_after_update()
            changed = True
        if changed or jobs is None:
            after()
        return bool(changed)

    dag.update_checkpoint_dependencies = update


def stop_retries_if(jobs: list[Any], is_hopeless: Callable[[Path], bool]) -> None:
    """Use up the attempts of each of these jobs that fails, if `is_hopeless` says so of its log's path."""
    by_id = {job.jobid: job for job in jobs}

    class Watcher(logging.Handler):
        """Snakemake logs a job's failure just before it decides whether attempts are left."""

        def emit(self, record: logging.LogRecord) -> None:
            """Use up the attempts of the failed job in this record, if no retry can help it."""
            job = by_id.get(getattr(record, "jobid", None))
            if job and job.attempt <= job.restart_times and is_hopeless(Path(job.log[0])):
                job.attempt = job.restart_times + 1

    logger.addHandler(Watcher(logging.ERROR))


def escape_gpu_types(workflow: Any, escape: Callable[[Any], str | None]) -> None:
    """Replace each rule's GPU type by `escape(type)`, unless that is None."""
    for rule in workflow.rules:
        for name in _GPU_TYPE_RESOURCES & set(rule.resources):
            if escaped := escape(rule.resources[name].raw):
                rule.resources[name] = escaped


def request_gpus_only_where_needed(jobs: list[Any]) -> None:
    """Make each of these jobs whose `gpu` is 0 drop the profile's type of GPU, which asks for one."""

    def unless_no_gpu(count: Any, gpu_type: Any) -> Callable[..., object]:
        """Return a resource function that gives a job's `gpu_type`, or None if its `count` of GPUs is 0."""
        return lambda wildcards, **job: (
            gpu_type.evaluate(wildcards, **job).value if count.evaluate(wildcards, **job).value else None
        )

    for rule in {job.rule for job in jobs if job.resources.get("gpu") == 0}:
        for name in _GPU_TYPE_RESOURCES & set(rule.resources):
            rule.resources[name] = unless_no_gpu(rule.resources["gpu"], rule.resources[name])


def _is_among(first_outputs: Collection[str], job: Any) -> bool:
    """Return whether a job's first output is one of `first_outputs`."""
    return bool(job.output) and job.output[0] in first_outputs
