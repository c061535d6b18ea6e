"""Preparing a network to be trained or certified. Every route goes through `prepare_network`.

A network's interface is found by trying made-up images. So the choice knows nothing of the examples, and is
the same wherever the network is loaded.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import nn

from pacsmooth.data.dataset import Examples
from pacsmooth.nets.architectures import Shape, shrunk_shape
from pacsmooth.nets.composed import ComposedNetwork, Normalisation, Resizing, Shrinking, Step
from pacsmooth.nets.devices import CPU, generator
from pacsmooth.nets.interface import (
    DeclaredInput,
    Feed,
    Interface,
    Reading,
    best_reading,
    implies_another_shape,
    is_flat_colour,
    is_guessed,
    output_tensors,
    possible_feeds,
    resizing_advice,
    row_width,
    sizes_as_text,
)
from pacsmooth.nets.modules import disable_data_parallel, is_onnx
from pacsmooth.nets.probes import (
    are_probabilities,
    check_network,
    probe_batch_size,
    runs_on_batch,
    scratch_copy,
)
from pacsmooth.runtime.errors import InputError, is_out_of_memory
from pacsmooth.runtime.streams import Stream

# One output counts as a probability if it stays within [0, 1] on noise of all these spreads and grains.
_SPREADS, _GRAINS = (0.1, 0.3, 1, 3, 30), (1, 2, 4, 8, 16, 64)


@dataclass(frozen=True)
class DataSpec:
    """The images and the classes that a network is prepared for, and the normalisation that it expects."""

    # The shape in which images get their noise, and the shape that the network's first layer takes.
    shape: Shape
    network_shape: Shape
    classes: int
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    # For the notes: how the user can match classes and logits, and any doubt about the order of the classes.
    class_advice: str = ""
    class_note: str | None = None
    # The side of the blocks of noisy pixels that are averaged before all else.
    block: int = 1

    @property
    def is_normalised(self) -> bool:
        """Whether a mean or a standard deviation is given, to normalise the images by before the network."""
        return bool(self.mean or self.std)


def prepare_network(
    network: nn.Module,
    spec: DataSpec,
    *,
    is_fixed: bool,
    load_weights: Callable[[nn.Module], list[str]] | None = None,
    is_probability: bool | None = None,
    check_on: Examples | None = None,
    device: torch.device = CPU,
) -> tuple[ComposedNetwork, list[str]]:
    """Return (the network as a module from pixels in [0, 1] to logits, notes to print beside its risk bound).

    The result holds `network` itself, so a caller whose module must stay as it is passes a `frozen_copy`.

    - `spec`: the images' shape, the number of classes, and any resizing and normalising to do first.
    - `is_fixed`: the network is in eval mode and will not be trained, so its input layout and its output are
      found by trying. Any other network must take any batch of (n, C, H, W) floats, and return logits first.
    - `load_weights`: puts trained weights into the module that it is given, and returns notes on them.
    - `is_probability`: whether a single output is a probability, if that is known. Otherwise it is tested.
    - `check_on`: examples on which `check_network` runs, after the network is moved to `device`.
    """
    steps = steps_before_network(spec)
    disable_data_parallel(network)
    interface = _find_interface(network, spec) if is_fixed else None
    network = _under_stored_names(network, interface, bool(steps))
    composed = ComposedNetwork(network, steps, interface, spec.network_shape)
    notes = load_weights(network) if load_weights else []
    if load_weights and is_fixed:
        composed.eval()  # Some layers compute a cache from their weights in `eval`.
    if interface:
        if is_probability is None:
            is_probability = _gives_probability(composed, interface.reading, spec.shape)
        composed.interface = replace(interface, is_probability=is_probability)
        notes += _interface_notes(composed.interface, spec)
    notes += filter(None, [spec.class_note, _large_mean_note(spec.mean)])
    if check_on is not None:
        check_network(composed.to(device), check_on.images, int(check_on.labels.max()) + 1, device)
    return composed, notes


def steps_before_network(spec: DataSpec) -> list[Step]:
    """List the functions that a noisy image passes before the network: shrinking, resizing and normalising.

    Raises InputError if the mean or the standard deviation does not fit the images' channels.
    """
    channels = spec.network_shape[0]
    for name, values in {"mean": spec.mean, "std": spec.std}.items():
        if values and len(values) not in (1, channels):
            raise InputError(
                f"'{name}' has {len(values)} values, but the images have {channels} channel(s). Give one "
                "value for each, or set the images' channels with --channels (in a config, the source's key)."
            )
    steps: list[Step] = [Shrinking(spec.shape, spec.block)] if spec.block > 1 else []
    if (shrunk := shrunk_shape(spec.shape, spec.block)) != spec.network_shape:
        steps.append(Resizing(shrunk, spec.network_shape))
    if spec.is_normalised:
        steps.append(Normalisation(spec.mean or (0,), spec.std or (1,)))
    return steps


def has_own_call_or_copy(network: nn.Module) -> bool:
    """Return whether the network's class overrides how it is called or copied, as a traced network's does."""
    methods = ("__call__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__")
    return any(getattr(type(network), name, None) is not getattr(nn.Module, name, None) for name in methods)


def _under_stored_names(network: nn.Module, interface: Interface | None, has_steps: bool) -> nn.Module:
    """Return the network, or in two rare cases a container of it that puts a prefix on its weights' names.

    The prefix is "network." if `interface` is not the usual one of (n, C, H, W) floats in and logits out. It
    is "0." for a traced network whose images are preprocessed (`has_steps`). Saved files have these names,
    and they enter the network's hash and the seed of its exported weights.
    """
    if is_onnx(network):
        return network
    if interface and not interface.is_usual:
        container = nn.Sequential(OrderedDict(network=network))
    elif has_steps and has_own_call_or_copy(network):
        container = nn.Sequential(network)
    else:
        return network
    container.training = network.training
    return container


def _find_interface(network: nn.Module, spec: DataSpec) -> Interface | None:
    """Return how the network takes images and gives logits: the first way that works on blank images.

    Where none works, a model from an ONNX or .pt2 file raises InputError. A torch module gets None, and
    `check_network` later says why it fails.
    """
    shape, declared_by_file = spec.network_shape, _input_declared_by_file(network)
    dtypes = [torch.float32, *(weight.dtype for weight in network.parameters() if weight.is_floating_point())]
    declared = declared_by_file or DeclaredInput(dtypes=tuple(dict.fromkeys(dtypes)))
    problems = []
    with scratch_copy(network) as scratch:
        for feed in possible_feeds(declared, shape, spec.is_normalised):
            try:
                reading = _find_reading(scratch, feed, shape, spec.classes)
                break
            except Exception as error:  # A network fails in its own way on what it does not take.
                if is_out_of_memory(error):
                    raise
                problems.append(str(error).partition("\n")[0])
        else:
            if declared_by_file:
                raise _unusable_file_error(declared, shape, problems)
            return None
    if is_flat_colour(feed, shape) and declared.channels_last is None:
        raise InputError(
            f"{declared.name} takes a colour image as one row of {max(feed.shape):,} values, which "
            f"could go channel by channel or pixel by pixel. {declared.flat_cure}"
        )
    is_usual = feed == Feed(shape) and reading.index == 0 and not is_onnx(network)
    interface = Interface(
        feed,
        reading,
        shape_was_guessed=is_guessed(feed, declared, shape),
        # A traced network counts as usual only if it returns plain logits, which decides its stored names.
        is_usual=is_usual and (not has_own_call_or_copy(network) or runs_on_batch(network, shape, 2)),
        maps_batches=getattr(network, "maps_batches", False),
        keeps_float64=is_onnx(network),
    )
    takes_one_image = feed.batch or runs_on_batch(ComposedNetwork(network, interface=interface), shape, 1)
    return replace(interface, pairs_lone_images=not takes_one_image)


def _input_declared_by_file(network: nn.Module) -> DeclaredInput | None:
    """Return the input that a network from an ONNX or .pt2 file declares, or None for any other network."""
    declared = vars(network).get("declared")
    return declared if isinstance(declared, DeclaredInput) else None


def _find_reading(network: nn.Module, feed: Feed, shape: Shape, classes: int) -> Reading:
    """Run the network on blank (C, H, W) images, and return which output to take logits from, and how.

    `feed` sets the layout, type and batch size of the input. Raise an error if the network fails on that
    input, or has no output that serves.
    """
    # With two lengths of batch, a baked one shows, and so does which axis counts the images.
    found = []
    for count in [feed.batch] if feed.batch else [2, 3]:
        batch = feed.convert(torch.zeros(count, *shape))
        outputs = output_tensors(network(batch if feed.has_batch_axis else batch[0]))
        found.append([row_width(output, count) for output in outputs])
    widths = [first if first == last else None for first, last in zip(found[0], found[-1], strict=True)]
    reading = best_reading(outputs, widths, classes)
    # A label alone would hide most dependence on the batch from the checks.
    if not reading or (reading.is_label and feed.batch != 1):
        shapes = ", ".join(str(tuple(output.shape)) for output in outputs) or "no tensor"
        raise InputError(f"for {count} images it returns {shapes}, and no row of scores for each")
    return reading


def _unusable_file_error(declared: DeclaredInput, shape: Shape, problems: list[str]) -> InputError:
    """Return the error for a model's file that cannot classify images of this (C, H, W) in any layout.

    `problems` holds the error message of each way of passing them that was tried.
    """
    if declared.sizes is not None and (not problems or implies_another_shape(declared.sizes, shape)):
        return InputError(
            f"{declared.name} takes an input of {sizes_as_text(declared.sizes)}, but the images are "
            f"{sizes_as_text(shape)}. {resizing_advice(declared.sizes)}"
        )
    return InputError(
        f"{declared.name} does not classify images of {sizes_as_text(shape)}: {problems[0].rstrip('.')}. "
        "Give the shape that it was trained on with --resize and --channels, or export it with a score for "
        "each class."
    )


def _gives_probability(network: ComposedNetwork, reading: Reading, shape: Shape) -> bool:
    """Return whether a trained network has a single output, which stays in [0, 1] on all kinds of noise.

    `reading` describes that output, and `shape` is the (C, H, W) of the images of noise.
    """
    if reading.width > 1 or reading.is_label:
        return False
    source = generator(Stream(("probability",)), CPU)
    patches = (torch.randn(2, shape[0], grain, grain, generator=source) for grain in _GRAINS)
    noise = torch.cat([F.interpolate(each, shape[1:]) for each in patches])
    parts = noise.split(probe_batch_size(network, shape))
    with scratch_copy(network) as scratch:
        outputs = [scratch(0.5 + spread * part)[:, 1].clone() for spread in _SPREADS for part in parts]
    return are_probabilities(torch.cat(outputs))


def _interface_notes(interface: Interface, spec: DataSpec) -> list[str]:
    """Return a note for the user on each unusual thing in how the network takes images and gives scores."""
    feed, reading = interface.feed, interface.reading
    notes = [_input_type_note(feed), _single_output_note(interface)]
    if interface.shape_was_guessed:
        notes.append(
            f"The model does not say how it takes an image. It gets {sizes_as_text(feed.shape)}, channels "
            f"{'last' if feed.channels_last else 'first'}, which is the first way that ran."
        )
    if reading.output_count > 1:
        notes.append(
            f"The model returns {reading.output_count} outputs, and the first that fits the classes is read."
        )
    if reading.logit_count > spec.classes:
        notes.append(
            f"The model has {reading.logit_count:,} logits, but the data have only {spec.classes:,} classes, "
            f"which are taken as its first. If an earlier class is missing, {spec.class_advice}."
        )
    return list(filter(None, notes))


def _input_type_note(feed: Feed) -> str | None:
    """Return a note on how noisy pixels are rounded, if the network takes a coarser type than float32."""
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
    low, high = feed.integer_limits
    return (
        f"The model takes {name}, so each noisy pixel is {scaled}, rounded, and clipped to [{low}, {high}]. "
        "The certificate includes these steps, so whatever serves the model must take them too."
    )


def _single_output_note(interface: Interface) -> str | None:
    """Return a note on how the answer is read, if the network returns one number for each image."""
    if interface.reading.is_label:
        return "The model returns only a label, which is taken as a class's index. It gets one image a call."
    if interface.is_probability:
        return "The model's one output is taken as a probability: above one half, it answers with class 1."
    if interface.reading.width == 1:
        return "The model's one output is taken as a logit: above 0, it answers with class 1."
    return None


def _large_mean_note(mean: Sequence[float] | None) -> str | None:
    """Return a note if the normalisation's mean seems to be meant for pixels from 0 to 255."""
    if not mean or max(mean) <= 1:
        return None
    return (
        f"The mean {max(mean):g} is taken off pixels in [0, 1]. If it is for pixels up to 255, divide both "
        f"the mean and the std by that, as in {max(mean):g}/255."
    )
