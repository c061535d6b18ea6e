"""Check, and time, the device and the file system that the heavy jobs are about to use."""

import logging
from dataclasses import asdict

import torch

from pacsmooth.jobs.device import refuse_long_work_on_cpu
from pacsmooth.jobs.file_system import check_file_system
from pacsmooth.jobs.job import run_preflight
from pacsmooth.jobs.rehearsal import Rehearsal
from pacsmooth.nets.devices import CPU, device_name
from pacsmooth.nets.probes import check_architecture
from pacsmooth.nets.stored import job_device, new_network
from pacsmooth.planning.rates import network_of
from pacsmooth.runtime.files import Json
from pacsmooth.settings.fields import Precision
from pacsmooth.settings.sections import Train
from pacsmooth.settings.stages import LearnedPriorSettings, PosteriorSettings, TrialSettings
from pacsmooth.store import artifacts
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store

log = logging.getLogger("pacsmooth")


def preflight(store: Store, stages: list[AnyStage], on_cluster: bool) -> Json:
    """`stages` are the longest of each kind, for each network. Returns the rates of each network."""
    check_file_system(store.root)
    for stage in stages if on_cluster else ():
        refuse_long_work_on_cpu(store, stage)
    device, networks = job_device(Checkpoint()), {}
    torch.set_num_threads(1)
    for name in dict.fromkeys(map(network_of, stages)):
        rehearsal = rehearse(store, [stage for stage in stages if network_of(stage) == name])
        rates = {"cpu": rehearsal.rates(CPU)}
        if device != CPU:
            rehearsal.compare_with_cpu(device)
            rates["gpu"] = rehearsal.rates(device)
        here = rates.get("gpu", rates["cpu"])
        log.info(
            f"{name}: {1 / here.train:,.0f} training passes and {1 / here.vote:,.0f} votes a second, on "
            f"{device_name(device)}."
        )
        networks[name] = {kind: asdict(each) for kind, each in rates.items()}
    return networks


def rehearse(store: Store, stages: list[AnyStage]) -> Rehearsal:
    trained = (each for each in stages if each.has((LearnedPriorSettings, PosteriorSettings)))
    train: Train = next((each.settings.train for each in trained), Train(sigma=0.5, steps=1))
    precision: Precision = next(
        (each.settings.precision for each in stages if each.has(TrialSettings)), "float32"
    )
    network, data = new_network(store, stages[0].prior), artifacts.description(store, stages[0])
    check_architecture(network, data.preprocessing.shape, len(data.classes))
    return Rehearsal(network, data.preprocessing.shape, train, precision)


if __name__ == "__main__":
    run_preflight(preflight)
