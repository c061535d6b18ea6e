"""A torch.export file gives the network that was exported, and never runs code."""

import io
import json
import zipfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import pacsmooth
from pacsmooth.nets.loading.pt2_reader import read_pt2
from pacsmooth.nets.preparation import DataSpec, prepare_network

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"
TOUCH = "open('marker', 'w')"


class Varied(nn.Module):
    """A network with many kinds of operator, a plain tensor attribute and a buffer that is not saved."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Linear(100, 3)
        self.scale = torch.tensor(2.0)
        self.register_buffer("shift", torch.ones(1), persistent=False)

    def forward(self, x):
        x = self.norm(self.conv(x.float() * self.scale - self.shift)).relu_()
        x = F.max_pool2d(torch.cat(x.chunk(2, 1)[::-1], 1) + x.max(1, keepdim=True).values, 2)
        x = F.dropout(x.view(x.size(0) * 2, -1).view(x.size(0), -1), training=self.training)
        return self.head(x).clamp(min=-torch.inf) + torch.arange(3, device=x.device)


def export(model, path, batch=None, shape=(1, 12, 12), decompose=False):
    """Save the model as a .pt2 file for this batch size, or for any, and return the path."""
    dynamic = None if batch else ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(model, (torch.rand(batch or 2, *shape),), dynamic_shapes=dynamic)
    torch.export.save(program.run_decompositions() if decompose else program, path)
    return Path(path)


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return export(Varied().eval(), tmp_path_factory.mktemp("exported") / "model.pt2")


def classifier(path, shape=(1, 12, 12)):
    return prepare_network(read_pt2(path), DataSpec(shape, shape, 3), is_fixed=True)[0]


def tampered(original, change):
    """Return a copy of the archive, whose members `change` has edited. It gets JSON members parsed."""
    with zipfile.ZipFile(original) as archive:
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    members |= {name: json.loads(content) for name, content in members.items() if name.endswith(".json")}
    change(members)
    with zipfile.ZipFile("tampered.pt2", "w") as archive:
        for name, content in members.items():
            archive.writestr(f"model/{name}", content if isinstance(content, bytes) else json.dumps(content))
    return Path("tampered.pt2")


class Marker:
    """An object whose pickle, if it is ever run, creates the file `marker`."""

    def __reduce__(self):
        return open, ("marker", "w")


def marker_pickle():
    torch.save(Marker(), content := io.BytesIO())
    return content.getvalue()


def nodes(members):
    return members[GRAPH]["graph_module"]["graph"]["nodes"]


@pytest.mark.parametrize(("batch", "decompose"), [(None, False), (None, True), (1, False), (4, False)])
def test_it_equals_the_model_at_any_batch_size(batch, decompose):
    model = Varied().eval()
    network = classifier(export(model, "model.pt2", batch, decompose=decompose))
    for size in (1, 4, 7):
        images = torch.rand(size, 1, 12, 12)
        torch.testing.assert_close(network(images), model(images))


@pytest.mark.parametrize(
    "make",
    [
        lambda: torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=3),
        lambda: torchvision.models.VisionTransformer(16, 8, 1, 2, 8, 8, num_classes=3),
    ],
)
def test_torchvisions_layers_are_admitted(make):
    model, images = make().eval(), torch.rand(3, 3, 16, 16)
    nn.init.normal_(list(model.parameters())[-2])
    torch.testing.assert_close(
        classifier(export(model, "m.pt2", shape=(3, 16, 16)), (3, 16, 16))(images), model(images)
    )


@pytest.mark.parametrize("batch", [None, 1, 7])
def test_its_certificate_is_the_models(reader, bars, batch):
    export(reader.eval(), "model.pt2", batch)
    options = {"sigma": 1.5, "radii": [0, 3.5], "trials": 20, "max_votes": 512}
    found, expected = (pacsmooth.certify(m, *bars, **options) for m in (read_pt2(Path("model.pt2")), reader))
    assert (found.counts, found.forward_passes) == (expected.counts, expected.forward_passes)


@pytest.mark.parametrize(
    ("layer", "batch", "message"),
    [
        (nn.BatchNorm2d(1), None, "changes its own state"),
        (nn.BatchNorm2d(1), 1, "changes its own state"),
        (nn.BatchNorm2d(1, track_running_stats=False), 64, "rest of the batch"),
        (nn.Dropout(), 2, "random numbers"),
    ],
)
def test_an_export_in_training_mode_is_refused(reader, bars, layer, batch, message):
    path = export(nn.Sequential(layer, reader), "model.pt2", batch)
    with pytest.raises(ValueError, match=message):
        pacsmooth.certify(read_pt2(path), *bars, sigma=0.25, radii=[0])


def test_images_of_another_shape_are_refused(original):
    with pytest.raises(ValueError, match=r"but the images are 3 × 12 × 12.*--resize 12 12 --channels 1"):
        classifier(original, (3, 12, 12))


def pickled(listing, folder):
    """Return a change for `tampered` that turns the listing's first tensor into a Marker's pickle."""

    def change(members):
        entry = next(iter(members[listing]["config"].values()))
        entry["use_pickle"], members[f"data/{folder}/{entry['path_name']}"] = True, marker_pickle()

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pickled(WEIGHTS, "weights"), "'conv.weight' as a pickle"),
        (pickled(CONSTANTS, "constants"), "as a pickle"),
        (lambda m: m.update({"data/weights/model.pt": marker_pickle()}), "holds a pickle"),
        (lambda m: m.update({"data/aotinductor/model/model.so": b""}), "compiled code"),
        (lambda m: nodes(m)[0].update(target="torch.os.mkdir"), "uses 'torch.os.mkdir'"),
        (lambda m: nodes(m)[0].update(target="_operator.call"), "uses '_operator.call'"),
        (lambda m: nodes(m)[0].update(target="torch.ops.aten.from_file.default"), "from_file"),
        (lambda m: nodes(m)[0].update(target="torch.ops.aten.add.__init__"), "__init__"),
        (lambda m: nodes(m)[0].update(target="torch.ops.higher_order.cond"), "higher_order.cond"),
        (lambda m: nodes(m)[0]["inputs"][0].update(arg={"as_operator": "torch.load"}), "as_operator"),
        (lambda m: m[GRAPH]["schema_version"].update(major=99), "version 99"),
        (lambda m: m.update({"data/weights/weight_0": b"1234"}), "damaged"),
        (lambda m: m.update({GRAPH: b"{"}), "damaged"),
        (lambda m: nodes(m).pop(-2), "damaged"),
    ],
)
def test_what_could_run_code_is_refused_by_name(original, change, message):
    with pytest.raises(ValueError, match=message):
        read_pt2(tampered(original, change))
    assert not Path("marker").exists()


def test_sample_inputs_guards_sizes_and_names_are_never_evaluated(original):
    def change(members):
        members["data/sample_inputs/model.pt"] = marker_pickle()
        text = json.dumps(members[GRAPH] | {"guards_code": [TOUCH]})
        members[GRAPH] = (
            text.replace('"Symbol(', f'"{TOUCH} and Symbol(').replace('"x"', f'"x={TOUCH}"').encode()
        )

    images = torch.rand(3, 1, 12, 12)
    assert torch.equal(classifier(tampered(original, change))(images), classifier(original)(images))
    assert not Path("marker").exists()
