"""List the stages that the targets still need, with forward passes and estimated time."""

import os
from argparse import ArgumentParser, Namespace
from functools import reduce
from pathlib import Path

from pacsmooth.planning.cost.estimates import CostEstimator
from pacsmooth.planning.cost.rates import MeasuredRates
from pacsmooth.planning.cost.summary import describe_cost, jobs_get_gpu
from pacsmooth.planning.invocations import check_not_empty
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.state import Completion
from pacsmooth.planning.study import Study
from pacsmooth.runtime.console import format_columns, format_duration
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.layers import merge_settings, read_yaml
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.studies import CONFIG


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `pacsmooth plan` to its parser."""
    parser.add_argument("targets", nargs="*", help="as for Snakemake, or bare names; all figures if none")
    parser.add_argument("--config", "-C", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    parser.add_argument("--configfile", nargs="+", action="extend", default=[], type=Path)
    parser.add_argument("--cores", "-c", default="all", help="CPU cores to estimate for (all)")


def run(arguments: Namespace) -> None:
    """Print the steps that the requested outputs still need, with their estimated cost, and run none."""
    if arguments.cores != "all" and not (arguments.cores.isdigit() and int(arguments.cores)):
        raise InputError(f"--cores takes a positive number or 'all', not '{arguments.cores}'.")
    cores = (os.cpu_count() or 1) if arguments.cores == "all" else int(arguments.cores)
    targets = [*arguments.targets, *(item for item in arguments.config if "=" not in item)]
    files = [CONFIG, *arguments.configfile] if CONFIG.exists() else arguments.configfile
    check_not_empty(files)
    config = reduce(merge_settings, [*map(read_yaml, files), _config_overrides(arguments.config)])
    study = Study(config)
    wanted = list(map(study.output_called, targets)) or study.default_outputs()
    plan, completion = Plan(study, targets=wanted, has_gpu=jobs_get_gpu()), Completion()
    stages = completion.still_to_run([plan.named(*each) for each in wanted])
    if not stages:
        print("Nothing to run: every stage is stored, and the targets are up to date.")
        return
    costs = CostEstimator(completion.store, MeasuredRates(), may_inspect=True)
    _print_table(costs, stages)
    print(f"\n{describe_cost(config, plan, completion, costs, stages, cores)}")
    print("A training pass counts as three forward passes, and an attack step as two.")


def _config_overrides(items: list[str]) -> Json:
    """Return the settings that the KEY=VALUE items of `--config` give. Other items are targets."""
    if not (settings := [item for item in items if "=" in item]):
        return {}
    from pacsmooth.jobs.snakemake.configs import parse_config_entries  # Snakemake takes a second to import.

    return parse_config_entries(settings)


def _print_table(costs: CostEstimator, stages: list[AnyStage]) -> None:
    """Print each stage's jobs, forward passes and estimated times, with all of its shards in one row."""
    groups = dict[object, list[AnyStage]]()
    for stage in stages:
        groups.setdefault(stage.work_id, []).append(stage)
    rows = [["stage", "jobs", "passes", "one core", "one GPU"]]
    for group in groups.values():
        total = costs.total(group)
        work = [
            f"{total.passes:.1e}",
            format_duration(total.core_seconds),
            format_duration(total.gpu_seconds),
        ]
        rows.append([group[0].id, str(len(group)), *(work if total.passes else [])])
    print(format_columns(rows))
