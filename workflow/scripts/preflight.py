"""Check, and time, the device and the file system that the heavy jobs are about to use."""

import logging

import torch

from pacsmooth.jobs.device import refuse_unusable_gpu
from pacsmooth.jobs.job import run_preflight
from pacsmooth.jobs.preflight.checks import CpuAgreementCheck, check_file_system
from pacsmooth.jobs.preflight.rehearsal import Rehearsal
from pacsmooth.nets.devices import CPU, device_name
from pacsmooth.planning.cost.rates import activity_of, network_key, posterior_used_by, rate_key
from pacsmooth.planning.cost.work import runs_on_gpu
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.settings.stages import LearnedPriorSettings
from pacsmooth.steps.networks import job_device
from pacsmooth.steps.priors import initial_network, network_for_posterior, starting_network
from pacsmooth.store import artifacts
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

log = logging.getLogger("pacsmooth")


def preflight(store: Store, stages: list[AnyStage], on_cluster: bool) -> dict[str, float]:
    """Check the file system and device, and return seconds per forward pass by "network, activity, device".

    `stages` has one stage for each network and activity, such as training or voting, that is to be timed.
    With `on_cluster`, a GPU that does not work is an error, unless the work is short enough for the CPU.
    """
    check_file_system(store.root)
    for stage in stages if on_cluster else ():
        refuse_unusable_gpu(store, stage)
    torch.set_num_threads(1)
    seconds: dict[str, float] = {}
    for name in dict.fromkeys(map(network_key, stages)):
        seconds |= _time_one_network(store, [stage for stage in stages if network_key(stage) == name])
    return seconds


def _time_one_network(store: Store, stages: list[AnyStage]) -> dict[str, float]:
    """Time these stages of one network, and return seconds per forward pass by "network, activity, device".

    The network is timed only on the device that the stages will use. A GPU must first agree with the CPU.
    """
    device, data = job_device(Checkpoint(), runs_on_gpu(stages[0])), artifacts.open_dataset(store, stages[0])
    is_trained = any(stage.is_a(LearnedPriorSettings) or posterior_used_by(stage) for stage in stages)
    prior = stages[0].prior
    if prior.starting_prior:  # That prior may not have trained yet, and initial weights take the same time.
        network = initial_network(store, prior)
    else:
        network, _ = (network_for_posterior if is_trained else starting_network)(store, prior, data)
    rehearsal = Rehearsal(network, data.preprocessing.shape, len(data.labels), device)
    if device != CPU:
        CpuAgreementCheck(network, rehearsal.images[0]).check(device)
    seconds = {}
    for stage in stages:
        pass_time = rehearsal.seconds_a_pass(stage)
        seconds[rate_key(stage, "cpu" if device == CPU else "gpu")] = pass_time
        log.info(
            f"{network_key(stage)}, {activity_of(stage)}: {1 / pass_time:,.0f} passes a second, on "
            f"{device_name(device)}."
        )
    return seconds


if __name__ == "__main__":
    run_preflight(preflight)
