"""Every edit that pacsmooth makes to Snakemake's internals. Each changes only how our own jobs are treated.

The exception is `escape_gpu_types`, since a profile's GPU type reaches all rules.
"""

import logging
from collections.abc import Callable, Collection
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


def _call_before(owner: Any, method: str, callback: Callable[[], None]) -> None:
    """Make `callback` run before each call of this method of one of Snakemake's objects."""
    original = getattr(owner, method)

    def call_both(*arguments: Any) -> Any:
        """Run the callback, and return what the original method returns."""
        callback()
        return original(*arguments)

    setattr(owner, method, call_both)


def before_graph(workflow: Any, callback: Callable[[], None]) -> None:
    """Run `callback` when all rules are known, just before Snakemake builds its graph of jobs."""
    _call_before(workflow, "_build_dag", callback)


def add_hooks(workflow: Any, on_start: Callable[[], None], on_end: Callable[[], None]) -> None:
    """Run these beside the user's `onstart`, `onsuccess` and `onerror`, which replace a workflow's own."""
    for hook, callback in (("_onstart", on_start), ("_onsuccess", on_end), ("_onerror", on_end)):
        _call_before(workflow, hook, callback)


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


def narrow_outputs(workflow: Any, rule: Any, claims: Callable[[str, bool], bool]) -> None:
    """Let a rule make a file of its pattern only if `claims(path, whether another rule could make it)`."""
    matches = type(rule).is_producer

    def is_producer(path: str) -> bool:
        """Return whether the rule is to make the file at this path."""
        others = (other for other in workflow.dag.output_index.match(path) if other is not rule)
        return matches(rule, path) and claims(str(path), any(matches(other, path) for other in others))

    rule.is_producer = is_producer


def has_producer(workflow: Any, path: str, as_folder: bool) -> bool:
    """Return whether a rule makes this path. With `as_folder`, the rule must declare it as a `directory`."""
    rules = workflow.dag.output_index.match_producers(path)
    outputs = (output for rule in rules for output in rule.output if output.match(path))
    return any(is_flagged(output, "directory") or not as_folder for output in outputs)


def force(workflow: Any, path: str) -> None:
    """Make Snakemake run the job that writes this file, whatever the timestamps say."""
    workflow.dag.forcefiles.add(path)


def replan_waiting_jobs(
    workflow: Any, waiting: set[str], release: Callable[[list[str], bool], None], after: Callable[[], None]
) -> None:
    """Ask for a job's inputs again once its present ones are up to date, as after a checkpoint.

    `waiting` holds the first output of each such job. `release(those inputs, whether any was just made)`
    is called before the jobs are asked, and `after()` whenever the graph of jobs has changed.
    """
    dag = workflow.dag
    update_checkpoints = dag.update_checkpoint_dependencies

    def is_waiting(job: Any) -> bool:
        """Return whether the job's inputs are still only the files that its plan needs."""
        return bool(job.output) and job.output[0] in waiting

    def is_due(job: Any) -> bool:
        """Return whether no job above a waiting job is still to run, or is itself waiting."""
        if any(dag.needrun(parent) and not dag.finished(parent) for parent in dag.dependencies[job]):
            return False
        return not any(map(is_waiting, dag.bfs(dag.dependencies, *dag.dependencies[job])))

    async def update(jobs: Any = None) -> bool:
        """Update the graph after these jobs have finished, or at the start. Return whether it has changed."""
        changed = await update_checkpoints(jobs)
        while waiting and (due := [job for job in dag.jobs if is_waiting(job) and is_due(job)]):
            waiting.difference_update(job.output[0] for job in due)
            were_remade = any(dag.finished(parent) for job in due for parent in dag.dependencies[job])
            release([str(path) for job in due for path in job.input], were_remade)
            for job in due:
                await dag.replace_job(job, await job.updated(), recursive=False)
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
