"""Reading a `torch.export` (.pt2) file as a network, without running anything that the file holds.

`torch.export.load` unpickles weights, constants and sample inputs, evaluates size expressions and guards,
pastes names into generated Python and loads compiled libraries. So it is never called. Only the graph's JSON
and the raw tensors are read, and the graph is interpreted with the operators that `pt2_operators` allows.
"""

import json
import math
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from pacsmooth.data import limits
from pacsmooth.nets.interface import DeclaredInput
from pacsmooth.nets.loading.checkpoint_files import PICKLE_CURE, refuse_torchscript
from pacsmooth.nets.loading.pt2_operators import allowed_operator
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json

_MAX_UNPACKED_BYTES = 32 * limits.GIB
_SCHEMA_VERSION = 8
# The export schema marks a keyword argument with this `kind`.
_KEYWORD_KIND = 2
_FACTORY_CURE = "Give --model module:factory and --weights FILE instead."
# These are the numbers that the export schema gives to torch's enumerations.
_DTYPES = {1: torch.uint8, 2: torch.int8, 3: torch.int16, 4: torch.int32, 5: torch.int64, 6: torch.float16}
_DTYPES |= {7: torch.float32, 8: torch.float64, 12: torch.bool, 13: torch.bfloat16}
_ENUMERATIONS: dict[str, dict[int, Any]] = {
    "as_scalar_type": _DTYPES,
    "as_layout": {7: torch.strided},
    "as_memory_format": {1: torch.contiguous_format, 2: torch.channels_last, 4: torch.preserve_format},
}
_LITERALS = {"as_int": int, "as_float": float, "as_bool": bool, "as_string": str}
# No value in a graph has this name. It stands for the images' device, wherever the model was exported.
_DEVICE = ""


def read_pt2(path: Path) -> "Pt2Network":
    """Return the program in a .pt2 file as a module. Raise InputError if the file is unsafe or damaged."""
    try:
        with path.open("rb") as file:
            refuse_torchscript(path)
            if zipfile.is_zipfile(file):
                with zipfile.ZipFile(file) as archive:
                    network = _read_archive(archive)
                    if network:
                        return network
    except InputError:
        raise
    except _Refused as refusal:
        raise InputError(f"{path} {refusal}. {_FACTORY_CURE}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RuntimeError,
        OverflowError,
        EOFError,
        OSError,
    ) as error:
        raise InputError(f"{path} is damaged ({error!r}). Export it again with torch 2.9 or newer.") from None
    raise InputError(
        f"{path} is not a torch.export file of torch 2.9 or newer. A state dict goes to --weights, and a "
        f"pickled model can run code. {PICKLE_CURE}"
    )


class _Refused(Exception):
    """The file holds something that is not admitted. The message continues a sentence after its path."""


@dataclass(frozen=True)
class _ValueName:
    """A reference to one of the graph's values, as opposed to a literal string."""

    text: str


@dataclass
class _Step:
    """One node of the graph: an operator, its arguments, and the names of its results."""

    operator: Callable[..., Any]
    args: list[Any]
    kwargs: Json
    results: list[Any]
    # The values that no later step reads, and which are freed after this one.
    last_use_of: list[str] = field(default_factory=list)


class Pt2Network(nn.Module):
    """A module that interprets a `torch.export` graph. `declared` is what the graph says of its input."""

    def __init__(self, program: Json, tensors: dict[str, Tensor], name: str) -> None:
        """Decode the graph's JSON, and keep its `tensors` as buffers. Messages call the model `name`."""
        super().__init__()
        graph, signature = program["graph"], program["signature"]
        inputs = [_tag_and_value(spec) for spec in signature["input_specs"]]
        outputs = [_tag_and_value(spec) for spec in signature["output_specs"]]
        if any(kind in ("buffer_mutation", "parameter_mutation") for kind, _ in outputs):
            raise _Refused("changes its own state as it runs (export it in eval mode)")
        given, returned = (
            [_decode_argument(spec["arg"]) for kind, spec in specs if kind in ("user_input", "user_output")]
            for specs in (inputs, outputs)
        )
        if len(given) != 1 or not returned:
            raise _Refused("does not map one tensor of images to logits")
        self.input, self.outputs = given[0].text, [name.text for name in returned if name]
        image = graph["tensor_values"][self.input]
        sizes = tuple(size.get("as_int") or None for size in image["sizes"])
        self.declared = DeclaredInput(name, sizes, (_decode_argument({"as_scalar_type": image["dtype"]}),))
        stored = {s["arg"]["name"]: tensors[s[f"{kind}_name"]] for kind, s in inputs if kind != "user_input"}
        self.tensor_names = list(stored)
        for index, tensor in enumerate(stored.values()):
            self.register_buffer(f"tensor_{index}", tensor)
        # Assertions only restate the sizes and devices of the export.
        nodes = (
            node for node in graph["nodes"] if not re.search(r"\.(_assert|sym_constrain)", node["target"])
        )
        self.steps = [_decode_step(node) for node in nodes]
        # vmap has no rule for attention, and says so at every call.
        self.maps_batches = not any("attention" in node["target"] for node in graph["nodes"])
        self._mark_last_uses({self.input, _DEVICE, *stored})

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Run the graph on an input of the shape and type that it was exported for. Return all outputs."""
        # The views in a graph with a fixed batch were traced on contiguous images.
        if self.declared.sizes and self.declared.sizes[0]:
            images = images.contiguous()
        values: Json = dict(zip(self.tensor_names, self._buffers.values(), strict=True))
        values |= {self.input: images, _DEVICE: images.device}

        def look_up(argument: Any) -> Any:
            """Return the value that an argument refers to, or the argument itself if it is a literal."""
            return values[argument.text] if isinstance(argument, _ValueName) else argument

        for step in self.steps:
            args, kwargs = map_aggregate((step.args, step.kwargs), look_up)
            result = step.operator(*args, **kwargs)
            results = result if isinstance(result, tuple | list) else [result]
            values |= {name.text: value for name, value in zip(step.results, results, strict=False) if name}
            for name in step.last_use_of:
                del values[name]
        return tuple(values[name] for name in self.outputs)

    def _mark_last_uses(self, known: set[str]) -> None:
        """Record in each step the values that can be freed after it, as in an ordinary forward pass.

        `known` names the values that exist at the start. Raise KeyError if any is used but never made.
        """
        last: dict[str, _Step] = {}
        for step in self.steps:
            used: list[Any] = []
            map_aggregate((step.args, step.kwargs), used.append)
            last |= {name.text: step for name in used if isinstance(name, _ValueName)}
            if not known.issuperset(last):
                raise KeyError(min(last.keys() - known))
            known |= {name.text for name in step.results if name}
        if not known.issuperset(self.outputs):
            raise KeyError(self.outputs)
        for name in last.keys() - set(self.outputs):
            last[name].last_use_of.append(name)


def _read_archive(archive: zipfile.ZipFile) -> Pt2Network | None:
    """Return the network in a .pt2 archive, or None if the archive holds no exported program.

    Raise _Refused for a pickle, compiled code, or another version of the export schema.
    """
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    size = sum(member.file_size for member in members.values())
    limits.check_bytes(f"{archive.filename} would unpack to", size, _MAX_UNPACKED_BYTES, _FACTORY_CURE)
    for name in members:
        if name.startswith("data/aotinductor/"):
            raise _Refused(f"holds compiled code ({name})")
        if name in ("data/weights/model.pt", "data/constants/model.pt"):
            raise _Refused(f"holds a pickle ({name}), which can run code")
    if "models/model.json" not in members:
        return None
    program = json.loads(archive.read(members["models/model.json"]))
    schema = program["schema_version"]["major"]
    if schema != _SCHEMA_VERSION:
        raise _Refused(
            f"has version {schema} of the export format, and pacsmooth reads version {_SCHEMA_VERSION}"
        )
    tensors = {}
    for kind in ("weights", "constants"):
        listing = json.loads(archive.read(members[f"data/{kind}/model_{kind}_config.json"]))
        for name, entry in listing["config"].items():
            if entry["use_pickle"] or not entry["tensor_meta"]:
                raise _Refused(f"holds {name!r} as a pickle, which can run code")
            content = archive.read(members[f"data/{kind}/{entry['path_name']}"])
            tensors[name] = _decode_tensor(content, entry["tensor_meta"])
    return Pt2Network(program["graph_module"], tensors, str(archive.filename))


def _decode_tensor(content: bytes, meta: Json) -> Tensor:
    """Return the tensor that raw bytes hold, given its type, sizes, strides and offset in `meta`."""
    dtype = _decode_argument({"as_scalar_type": meta["dtype"]})
    flat = torch.frombuffer(bytearray(content), dtype=dtype) if content else torch.empty(0, dtype=dtype)
    sizes, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
    limits.check_bytes(
        "A tensor would take", math.prod(sizes) * flat.element_size(), _MAX_UNPACKED_BYTES, _FACTORY_CURE
    )
    return flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"]).clone()


def _decode_step(node: Json) -> _Step:
    """Return the step for a node of the graph's JSON, or raise _Refused if its operator is not allowed."""
    operator = allowed_operator(node["target"])
    if operator is None:
        raise _Refused(f"uses {node['target']!r}, which is not among the operators known to be safe")
    args = [_decode_argument(each["arg"]) for each in node["inputs"] if each["kind"] != _KEYWORD_KIND]
    kwargs = {
        each["name"]: _decode_argument(each["arg"])
        for each in node["inputs"]
        if each["kind"] == _KEYWORD_KIND
    }
    results = [_decode_argument(each) for each in node["outputs"]]
    return _Step(operator, args, kwargs, results[0] if results and isinstance(results[0], list) else results)


def _decode_argument(argument: Json) -> Any:
    """Return an argument of the graph's JSON as a literal, a `_ValueName`, or a list of these."""
    kind, value = _tag_and_value(argument)
    if kind in _LITERALS:
        return _LITERALS[kind](value)
    if kind in ("as_ints", "as_floats", "as_bools", "as_tensors"):
        return [_decode_argument({kind.removesuffix("s"): each}) for each in value]
    if kind in ("as_sym_ints", "as_sym_floats", "as_optional_tensors"):
        return [_decode_argument(each) for each in value]
    if kind in ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor"):
        return _decode_argument(value)
    if kind in ("as_tensor", "as_name", "as_device"):
        return _ValueName(
            _DEVICE if kind == "as_device" else str(value["name"] if kind == "as_tensor" else value)
        )
    if kind == "as_none":
        return None
    if kind in _ENUMERATIONS and value in _ENUMERATIONS[kind]:
        return _ENUMERATIONS[kind][value]
    raise _Refused(f"has an argument of a kind that is not admitted ({kind!r})")


def _tag_and_value(union: Json) -> tuple[str, Any]:
    """Return the one (key, value) of a JSON object by which the export schema encodes a tagged union."""
    (item,) = union.items()
    return item
