"""How the examples are divided into the prior's share and the sample S."""

from typing import Literal

from pacsmooth.settings.fields import Section


class Split(Section):
    seed: int
    share: int | float
    tuning_examples: int
    # If set, S is the test part less so many examples. Only under `all` may a source lack one.
    unseen: Literal["test", "all"] | None = None
    spared: int = 0
