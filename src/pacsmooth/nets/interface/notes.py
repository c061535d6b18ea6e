"""What a certificate says about how its network was fed and read."""

import torch
from torch import nn

from pacsmooth.nets.adapters import reads_probability
from pacsmooth.nets.interface.feed import Feed, as_text
from pacsmooth.nets.interface.reading import Reading
from pacsmooth.nets.interface.wrapper import interface_of


def interface_notes(network: nn.Module, classes: int, naming_classes: str) -> list[str]:
    """A note for each unusual step. `naming_classes` tells the user how to match classes and logits."""
    interface = interface_of(network)
    if not interface:
        return []
    feed, reading = interface.feed, interface.reading
    notes = [_type_note(feed), _answer_note(reading, reads_probability(network))]
    if interface.shape_was_found:
        notes.append(
            f"The model does not say how it takes an image. It gets {as_text(feed.shape)}, channels "
            f"{'last' if feed.channels_last else 'first'}, which is the first way that ran."
        )
    if reading.outputs > 1:
        notes.append(
            f"The model returns {reading.outputs} outputs, and the first that fits the classes is read."
        )
    if reading.logit_count > classes:
        notes.append(
            f"The model has {reading.logit_count:,} logits, but the data have only {classes:,} classes, "
            f"which are taken as its first. If an earlier class is missing, {naming_classes}."
        )
    return list(filter(None, notes))


def _type_note(feed: Feed) -> str | None:
    name = str(feed.dtype).removeprefix("torch.")
    if feed.dtype in (torch.float32, torch.float64):
        return None
    if feed.dtype.is_floating_point:
        return (
            f"The model takes {name}, so each noisy pixel is rounded to that. The certificate includes this."
        )
    scaled = "normalised"
    if feed.to_bytes:
        scaled = "multiplied by 255, less 128" if feed.dtype == torch.int8 else "multiplied by 255"
    low, high = feed.limits
    return (
        f"The model takes {name}, so each noisy pixel is {scaled}, rounded, and clipped to [{low}, {high}]. "
        "The certificate includes these steps, so whatever serves the model must take them too."
    )


def _answer_note(reading: Reading, is_probability: bool) -> str | None:
    if reading.is_label:
        return "The model returns only a label, which is taken as a class's index. It gets one image a call."
    if is_probability:
        return "The model's one output is taken as a probability: above one half, it answers with class 1."
    if reading.width == 1:
        return "The model's one output is taken as a logit: above 0, it answers with class 1."
    return None
