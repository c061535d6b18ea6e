"""A trained network gives the same answers, whatever shape and type it takes and whatever it returns."""

import copy
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from torch import nn

import pacsmooth
from pacsmooth.data.dataset import Examples
from pacsmooth.nets.loading.forms import form_of_given_name
from pacsmooth.nets.loading.model_form import Blueprint
from pacsmooth.nets.preparation import DataSpec, prepare_network
from pacsmooth.runtime.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:The model")
GREY, COLOUR, CLASSES = (1, 4, 6), (3, 4, 6), 4
FIRST, LAST = (0, 1, 2, 3), (0, 2, 3, 1)


def weight(shape, order=FIRST):
    """Return the weights of one linear classifier, for the values of an image in this order."""
    rows = torch.randn(CLASSES, *shape, generator=torch.Generator().manual_seed(0))
    return rows.permute(order).flatten(1)


def noisy(shape):
    """Return seven images, with pixels beyond [0, 1]."""
    return 0.5 + torch.randn(7, *shape, generator=torch.Generator().manual_seed(1))


def true_logits(images):
    return images.flatten(1) @ weight(images.shape[1:]).T


def prepared(model, shape, is_normalised=False):
    """Return a module, or the network in a file, prepared and checked, and the notes on it."""
    if isinstance(model, str):
        model = form_of_given_name(model).make(Blueprint(model, shape, CLASSES, weights=Path(model)))
    images = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    spec = DataSpec(shape, shape, CLASSES, std=[1] if is_normalised else None)
    return prepare_network(model, spec, is_fixed=True, check_on=Examples(images, np.array([0, CLASSES - 1])))


def checked(model, shape):
    """Return the `prepared` network without its notes."""
    return prepared(model, shape)[0]


def onnx_file(
    sizes, shape=GREY, order=FIRST, rows=-1, kind=TensorProto.FLOAT, after=(), outputs=("y",), **more
):
    """Save the linear classifier with an input of these sizes, and return the file's name.

    It reshapes the input to so many `rows`. The nodes `after` follow its scores, and `more` are constants.
    """
    constants = {"w": weight(shape, order).T.numpy(), "flat": [rows, int(np.prod(shape))], **more}
    nodes = [
        make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        make_node("Reshape", ["floats", "image" if "image" in more else "flat"], ["shaped"]),
        make_node("Reshape", ["shaped", "flat"], ["vector"]),
        make_node("MatMul", ["vector", "w"], ["scores"]),
        *(after or [make_node("Identity", ["scores"], ["y"])]),
    ]
    body = make_graph(
        nodes,
        "net",
        [make_tensor_value_info("x", kind, sizes)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()],
    )
    opsets = [make_opsetid("", 18), make_opsetid("ai.onnx.ml", 1)]
    onnx.save(make_model(body, opset_imports=opsets, ir_version=8), "net.onnx")
    return "net.onnx"


@pytest.mark.parametrize(
    ("sizes", "shape", "options"),
    [
        *((sizes, GREY, {}) for sizes in (None, ["n", 24, 1], [1, 1, 24], [24], [24, 1], [4, 6], [4, 6, 1])),
        *((sizes, GREY, {}) for sizes in ([3, 4, 6], ["n", 1, 1, 4, 6], ["n", "values"], [5, 24])),
        *((["n", *GREY], GREY, {"rows": rows}) for rows in (1, 2, 32)),
        (["n", *GREY], GREY, {"kind": TensorProto.DOUBLE}),
        ([3, 4, 6], COLOUR, {}),
        ([3, "h", "w"], COLOUR, {}),
        (["n", 3, 24], COLOUR, {}),
        (["n", 72], COLOUR, {"image": [-1, 3, 4, 6]}),
        (["n", 72], COLOUR, {"image": [-1, 4, 6, 3], "order": LAST}),
        *((sizes, COLOUR, {"order": LAST}) for sizes in ([4, 6, 3], [2, 4, 6, 3], ["n", 24, 3])),
        (["n", "height", "width", "channels"], COLOUR, {"order": LAST}),
        (["n", "h", "w", 3], COLOUR, {"order": LAST, "rows": 1}),
    ],
    ids=str,
)
def test_an_onnx_file_of_any_shape_gets_the_image(sizes, shape, options):
    images = noisy(shape)
    torch.testing.assert_close(
        checked(onnx_file(sizes, shape, **options), shape)(images), true_logits(images)
    )


def test_a_file_whose_axes_fit_either_layout_gets_a_note():
    _, (note,) = prepared(onnx_file([None] * 4, COLOUR), COLOUR)
    assert "It gets 3 × 4 × 6, channels first" in note
    assert not prepared(onnx_file(["n", "c", "h", "w"], COLOUR), COLOUR)[1]


@pytest.mark.parametrize(("layout", "order"), [("channels_first", FIRST), ("channels_last", LAST)])
def test_a_flat_colour_image_is_refused_until_the_file_gives_its_order(layout, order):
    with pytest.raises(InputError, match=f"channel by channel or pixel by pixel.*set_model_props.*{layout}"):
        checked(onnx_file(["n", 72], COLOUR, order), COLOUR)
    model = onnx.load("net.onnx")
    onnx.helper.set_model_props(model, {"layout": layout})
    onnx.save(model, "net.onnx")
    torch.testing.assert_close(checked("net.onnx", COLOUR)(noisy(COLOUR)), true_logits(noisy(COLOUR)))


@pytest.mark.parametrize(
    ("kind", "is_normalised", "pixels", "note"),
    [
        (TensorProto.UINT8, False, lambda x: (255 * x).round().clamp(0, 255), "clipped to [0, 255]"),
        (TensorProto.UINT8, True, lambda x: x.round().clamp(0, 255), "is normalised, rounded"),
        (TensorProto.INT8, False, lambda x: (255 * x - 128).round().clamp(-128, 127), "less 128"),
        (TensorProto.FLOAT16, False, lambda x: x.half().float(), "takes float16"),
    ],
)
def test_a_coarser_type_is_part_of_the_network_and_is_noted(kind, is_normalised, pixels, note):
    (network, notes), images = prepared(onnx_file(["n", *GREY], kind=kind), GREY, is_normalised), noisy(GREY)
    torch.testing.assert_close(network(images), true_logits(pixels(images)), rtol=1e-4, atol=1e-3)
    assert note in notes[0]


LABEL = make_node("ArgMax", ["scores"], ["label"], axis=1, keepdims=0)
SOFTMAX = make_node("Softmax", ["scores"], ["y"])
ZIP_MAP = make_node("ZipMap", ["y"], ["map"], domain="ai.onnx.ml", classlabels_int64s=[3, 1, 0, 2])


@pytest.mark.parametrize(
    ("after", "outputs", "constants"),
    [
        ([make_node("LogSoftmax", ["scores"], ["y"])], ["y"], {}),
        ([SOFTMAX], ["vector", "y", "scores"], {}),
        ([LABEL, SOFTMAX], ["label", "y"], {}),
        ([LABEL, SOFTMAX, ZIP_MAP], ["label", "map"], {}),
        ([SOFTMAX, make_node("Neg", ["y"], ["aux"])], ["aux", "y"], {}),
        ([LABEL], ["label"], {}),
        *(([make_node("Unsqueeze", ["scores", "a"], ["y"])], ["y"], {"a": a}) for a in ([0], [1], [2, 3])),
        ([make_node("Transpose", ["scores"], ["y"])], ["y"], {}),
        ([make_node("Reshape", ["scores", "a"], ["y"])], ["y"], {"a": [-1]}),
    ],
)
def test_any_form_of_an_onnx_files_scores_gives_its_class(after, outputs, constants):
    network = checked(onnx_file(["n", *GREY], after=after, outputs=outputs, **constants), GREY)
    assert torch.equal(network(noisy(GREY)).argmax(1), true_logits(noisy(GREY)).argmax(1))


def test_the_keys_of_a_zipmap_are_the_classes():
    file = onnx_file(["n", *GREY], after=[SOFTMAX, ZIP_MAP], outputs=["map"])
    assert form_of_given_name(file).locate(file).classes == ("3", "1", "0", "2")


class Linear(nn.Module):
    """The linear classifier as a module whose forward pass is `function(layer, x)`."""

    def __init__(self, function, shape=GREY, order=FIRST):
        super().__init__()
        self.function, self.layer = function, nn.Linear(int(np.prod(shape)), CLASSES, bias=False)
        self.layer.weight.data = weight(shape, order)

    def forward(self, x):
        return self.function(self.layer, x)


def flattening(layer, x):
    return layer(x.flatten(1))


def taking_colours_last(layer, x):
    return layer((x @ torch.eye(3)).flatten(1))


# A network, the shape of the images, and that of the input with which it is exported.
MODULES = {
    "flat": (Linear(lambda layer, x: layer(x)), GREY, (2, 24)),
    "no batch axis": (Linear(lambda layer, x: layer.weight @ x.reshape(24)), GREY, (4, 6)),
    "baked batch": (Linear(lambda layer, x: layer(x.view(8, 24))), GREY, (8, *GREY)),
    "channels last": (Linear(taking_colours_last, COLOUR, LAST), COLOUR, (1, 4, 6, 3)),
    "float64": (Linear(flattening).double(), GREY, (2, *GREY)),
    "label first": (Linear(lambda f, x: (flattening(f, x).argmax(1), flattening(f, x))), GREY, (1, *GREY)),
    "features first": (Linear(lambda f, x: (x.flatten(1), flattening(f, x))), GREY, (2, *GREY)),
    "unit axis": (Linear(lambda layer, x: layer(x.flatten(2))), GREY, (2, *GREY)),
}


@pytest.mark.parametrize("form", MODULES)
def test_a_module_and_its_program_get_the_image_alike(form):
    module, shape, sizes = MODULES[form]
    example = torch.zeros(sizes, dtype=module.layer.weight.dtype)
    torch.export.save(torch.export.export(module, (example,)), "net.pt2")
    for network in (checked(copy.deepcopy(module), shape), checked("net.pt2", shape)):
        torch.testing.assert_close(network(noisy(shape)), true_logits(noisy(shape)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_module_runs_in_its_own_precision(dtype):
    module, images = Linear(flattening).to(dtype), noisy(GREY)
    assert torch.equal(checked(copy.deepcopy(module), GREY)(images), module(images.to(dtype)).float())


def test_a_module_that_takes_a_flat_colour_image_is_refused():
    with pytest.raises(InputError, match=r"pixel by pixel\. Make it take \(n, C, H, W\)"):
        checked(Linear(lambda layer, x: layer(x), COLOUR), COLOUR)


@pytest.mark.parametrize(
    ("last", "is_probability"),
    [
        (torch.sigmoid, True),
        (lambda z: z.exp() / (1 + z.exp()), True),  # NaN for large logits.
        (lambda z: z, False),
        (torch.tanh, False),
        (lambda z: 0.5 + z / 1000, False),
    ],
)
def test_one_output_is_a_probability_only_if_it_never_leaves_the_unit_interval(last, is_probability):
    module = Linear(lambda layer, x: last(flattening(layer, x)[:, 0] * 5))
    network, _ = prepare_network(module, DataSpec(GREY, GREY, 2), is_fixed=True)
    assert network.reads_probability == is_probability


def test_a_label_that_depends_on_the_batch_is_certified_for_one_image_a_call():
    module = Linear(lambda layer, x: flattening(layer, x.mean(0, keepdim=True).expand_as(x)).argmax(1))
    assert torch.equal(checked(module, GREY)(noisy(GREY)).argmax(1), true_logits(noisy(GREY)).argmax(1))


@pytest.mark.parametrize("where", ["whole", "part"])
def test_a_compiled_network_in_a_posterior_follows_the_draws(reader, bars, where):
    compiled = torch.compile(reader if where == "whole" else reader[1], backend="eager")
    model = compiled if where == "whole" else nn.Sequential(nn.Flatten(), compiled)
    posterior, plain = pacsmooth.Posterior(model, 1), pacsmooth.Posterior(reader, 1)
    assert list(posterior.shapes) == [name for name, _ in model.named_parameters()]
    images = torch.from_numpy(bars[0]) / 255
    for seed in range(2):
        draw = plain.sample(torch.Generator().manual_seed(seed))
        torch.testing.assert_close(posterior(images, draw), plain(images, draw))
