"""How the examples are divided into the prior's share and the sample S."""

from typing import Literal

from pacsmooth.settings.fields import Section


class Split(Section):
    """The settings that decide which examples train the prior, and which form the sample S."""

    seed: int
    # The prior's mean trains on this fraction of the training part.
    share: int | float
    # If this is not 0, S is this many examples from the start of the prior's share.
    tuning_examples: int
    # If `unseen` is set, S is the test part less `spared` examples. Only under `all` may a source have no
    # test part.
    unseen: Literal["test", "all"] | None = None
    spared: int = 0
