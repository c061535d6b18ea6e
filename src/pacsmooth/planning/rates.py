"""The rates that preflight jobs have measured, in a report for each environment."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json, read_json, write_json
from pacsmooth.runtime.provenance import versions
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage

FORMAT = 1
REPORTS = outputs.STORE / "preflight"


@dataclass(frozen=True)
class Rates:
    """Seconds for one forward pass, in training and in voting."""

    train: float
    vote: float


def environment(where: Json) -> str:
    """A name for the installed libraries, together with `where` the jobs run."""
    return hash_json([versions(), os.environ.get("PACSMOOTH_DEVICE", "auto"), where])[:12]


def network_of(stage: AnyStage) -> str:
    """Stages that share this name run the same network on images of the same shape."""
    model = stage.prior.settings.model
    return " ".join(filter(None, [model, stage.prior.code.get(f"model {model}"), "on", stage.data.id]))


class Measured:
    """The reports of one environment. If none is named, those of all, of which the latest wins."""

    def __init__(self, environment: str = "*") -> None:
        self.environment = environment
        self.networks: dict[str, Json] = {}
        for path in sorted(REPORTS.glob(f"{environment}.json"), key=lambda path: path.stat().st_mtime):
            with suppress(InputError):  # A damaged report is measured again.
                if (report := read_json(path)).get("format") == FORMAT:
                    self.networks |= report["networks"]

    def rates(self, stage: AnyStage, device: str) -> Rates | None:
        """`device` is `cpu`, for one core, or `gpu`."""
        found = self.networks.get(network_of(stage), {}).get(device)
        return Rates(**found) if found else None

    def covers(self, stages: Iterable[AnyStage], device: str = "cpu") -> bool:
        return all(self.rates(stage, device) for stage in stages)

    def add(self, networks: Json) -> None:
        report = {"format": FORMAT, "versions": versions(), "networks": self.networks | networks}
        write_json(REPORTS / f"{self.environment}.json", report)
