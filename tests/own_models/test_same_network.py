"""The certified network is the one that the user's own libraries make from the same files."""

import json
import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
import studies
import torch
from onnxruntime import quantization
from safetensors.torch import save_model
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import pacsmooth
from pacsmooth.nets.loading.forms import form_of_given_name
from pacsmooth.nets.loading.model_form import Blueprint
from pacsmooth.nets.loading.weights import load_weights
from pacsmooth.nets.modules import hash_state
from pacsmooth.nets.onnx.conversion import Unconvertible, to_onnx
from pacsmooth.nets.onnx.files import EXACT_SUMS, SATURATION_NOTE
from pacsmooth.nets.onnx.quantise import quantise
from pacsmooth.nets.preparation import DataSpec, prepare_network
from pacsmooth.nets.probes import check_architecture
from pacsmooth.nets.purity.pure import PureNetwork
from pacsmooth.runtime.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
FILE = Path("weights.pt")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def weight_normed():
    return nn.Sequential(weight_norm(nn.Linear(4, 5, bias=False)), weight_norm(nn.Linear(5, 2, bias=False)))


def with_old_names(network, prefix):
    """Return the state dict under the names that torch's earlier `weight_norm` gave, after a prefix."""
    return {
        prefix + name.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): tensor
        for name, tensor in network.state_dict().items()
    }  # fmt: skip


@pytest.mark.parametrize("wrap", [lambda network: network, nn.DataParallel, nn.Sequential])
@pytest.mark.parametrize("key", [None, "ema"])
def test_names_that_torch_renames_load_under_any_key_and_wrapper(wrap, key):
    saved, loaded = {None: weight_normed(), "ema": weight_normed()}, weight_normed()
    torch.save(with_old_names(saved[None], "model.module.") | with_old_names(saved["ema"], "ema."), FILE)
    load_weights(wrap(loaded), FILE, key)
    assert hash_state(loaded) == hash_state(saved[key])


def test_a_layers_own_conversion_runs_once_and_hides_no_stray_weight():
    class Halves(nn.ModuleDict):
        def _load_from_state_dict(self, state, prefix, *rest):
            if f"{prefix}both" in state:
                state[f"{prefix}a.weight"], state[f"{prefix}b.weight"] = state.pop(f"{prefix}both").chunk(2)
            super()._load_from_state_dict(state, prefix, *rest)

    network, both = Halves({name: nn.Linear(3, 2, bias=False) for name in "ab"}), torch.rand(4, 3)
    torch.save({"state_dict": {"both": both}}, FILE)
    assert load_weights(network, FILE) == []
    assert torch.equal(torch.cat([network.a.weight, network.b.weight]), both)
    torch.save({"both": both, "c.weight": both}, FILE)
    with pytest.raises(InputError, match=r"has the unknown 'c\.weight'"):
        load_weights(network, FILE)


def test_a_layer_that_asks_for_its_version_loads_from_the_file_and_from_the_store(command, reader):
    Path("net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Sequential):\n"
        "    _version = 2\n"
        "    def _load_from_state_dict(self, state, prefix, metadata, *rest):\n"
        "        assert metadata['version'] == 2\n"
        "def build():\n"
        "    return Net(nn.Flatten(), nn.Linear(144, 3))\n"
    )
    torch.save(reader.state_dict(), FILE)
    studies.write_bars("bars.npz")
    printed = command(
        *f"certify --model net:build --weights {FILE} --data bars.npz --sigma 0.1 --dry-run".split()
    )
    assert "30 trials will take" in printed


def from_hub(classes=None):
    """Return the network of the folder `hub` as it is first taken, and as a stored one is built again."""
    form = form_of_given_name("./hub")
    found = form.locate("./hub")
    given = found.name, (found.channels, *found.size), classes or len(found.classes), 0, found.config
    return form.make(Blueprint(*given, weights=found.weights)).eval(), form.make(Blueprint(*given)).eval()


def saved_vit(**changes):
    """Save a tiny ViT with an unused pooler in `hub`, edit its config there, and return the ViT."""
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    network = ViTForImageClassification(ViTConfig(image_size=8, patch_size=4, num_labels=3, **sizes))
    network.vit.pooler = nn.ModuleDict({"dense": nn.Linear(8, 8)})
    network.save_pretrained("hub")
    network.vit.pooler, file = None, Path("hub/config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return network.eval()


@pytest.mark.parametrize(
    ("changes", "classes", "fault"),
    [
        ({"patch_size": 2}, None, "another shape for .*position_embeddings"),
        ({"intermediate_size": 4}, 5, "another shape for 'vit"),
        ({"id2label": {"0": "a", "1": "b"}}, None, "another shape for 'classifier.bias'"),
        ({"num_hidden_layers": 1}, None, r"no place for .*\.1\."),
        ({"qkv_bias": False}, None, "no place for .*bias"),
        ({"num_hidden_layers": 3}, None, r"lacks .*\.2\."),
    ],
)
def test_a_config_that_contradicts_its_weights_is_refused(changes, classes, fault):
    saved_vit(**changes)
    with pytest.raises(InputError, match=fault):
        from_hub(classes)


def test_only_the_head_is_new_for_other_classes_and_a_spare_pooler_does_no_harm():
    saved, images = saved_vit(id2label=None, num_labels=3), torch.rand(2, 3, 8, 8)
    torch.testing.assert_close(from_hub()[0](images).logits, saved(images).logits)
    tuned, _ = from_hub(classes=5)
    assert (hash_state(tuned.vit), tuned(images).logits.shape) == (hash_state(saved.vit), (2, 5))


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [("test_resnet", {"in_chans": 1}, [1, 32, 32]), ("test_vit", {"img_size": (32, 48)}, [3, 32, 48])],
)
def test_timm_builds_the_shape_that_the_config_states(name, options, size):
    import timm

    saved, images = timm.create_model(name, num_classes=3, **options).eval(), torch.rand(2, *size)
    Path("hub").mkdir()
    save_model(saved, "hub/model.safetensors")
    settings = {"input_size": size, "fixed_input_size": "img_size" in options, "num_classes": 3}
    Path("hub/config.json").write_text(json.dumps({"architecture": name, "pretrained_cfg": settings}))
    taken, stored = from_hub()
    stored.load_state_dict(taken.state_dict())
    assert torch.equal(stored(images), saved(images))


def test_a_timm_model_of_its_architectures_own_shape_keeps_its_stages():
    Path("hub").mkdir()
    Path("hub/model.safetensors").touch()
    kept = {"architecture": "vit_base_patch16_224", "num_classes": 3}
    Path("hub/config.json").write_text(json.dumps(kept | {"pretrained_cfg": {"fixed_input_size": True}}))
    assert form_of_given_name("./hub").locate("./hub").config == kept


@pytest.mark.filterwarnings("ignore:The default weight initialization")
@pytest.mark.parametrize("name", ["torchvision.models:googlenet", "torchvision.models:inception_v3"])
def test_a_factory_that_its_weights_do_not_settle_is_refused_unless_it_is_stored(name, monkeypatch):
    monkeypatch.setattr(nn.init, "trunc_normal_", lambda *_, **__: None)  # It takes seconds.
    with pytest.raises(InputError, match="calls it with transform_input=True"):
        form_of_given_name(name).make(Blueprint(name, (3, 96, 96), 3, weights=FILE))
    assert not form_of_given_name(name).make(Blueprint(name, (3, 96, 96), 3)).transform_input


class Squeezing(nn.Linear):
    def forward(self, images):
        return super().forward(images.flatten(1).squeeze()).log_softmax(1)


def test_a_trained_network_that_squeezes_takes_one_image_and_keeps_its_weights_names(reader, bars):
    network, images = Squeezing(144, 3), torch.rand(3, 1, 12, 12)
    network.load_state_dict(reader[1].state_dict())
    claim = {"sigma": 0.25, "radii": [0.5], "votes": 1, "attempts": 1}
    assert pacsmooth.certify(network, *bars, **claim).bound == pacsmooth.certify(reader, *bars, **claim).bound
    classifier, _ = prepare_network(network, DataSpec((1, 12, 12), (1, 12, 12), 3), is_fixed=True)
    expected = network(images)
    for count in (1, 2, 3):
        torch.testing.assert_close(classifier(images[:count]), expected[:count])
    assert list(classifier.network.state_dict()) == ["weight", "bias"]


def test_a_network_that_squeezes_is_refused_before_it_is_trained():
    with pytest.raises(InputError, match=r"shape \(1, 1, 12, 12\).*flatten\(1\)"):
        check_architecture(Squeezing(144, 3).eval(), (1, 12, 12), 3)


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    """A folder with images, and with one network as several quantisers write it."""
    torch.manual_seed(0)
    folder, images = tmp_path_factory.mktemp("int8"), torch.rand(16, 3, 6, 6)
    np.save(folder / "images.npy", images)
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 4), nn.Flatten(), nn.Linear(8, 3))
    floats, axes = folder / "floats", {"noisy": {0: "n"}}
    torch.onnx.export(network, (images,), floats, dynamo=False, input_names=["noisy"], dynamic_axes=axes)

    class Batches(list):
        def get_next(self):
            return self.pop() if self else None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.root, "handlers", [logging.NullHandler()])
        signed = {"quant_format": quantization.QuantFormat.QOperator}
        for name, options in {"full": {"per_channel": True}, "signed": signed}.items():
            batches = Batches([{"noisy": images.numpy()}])
            quantization.quantize_static(onnx.load(floats), folder / f"{name}.onnx", batches, **options)
    onnx.save(quantise(onnx.load(floats), [images.numpy()]), folder / "ours.onnx")
    shared = onnx.load(folder / "full.onnx")
    for node in shared.graph.node:  # A simplifier keeps one of two equal constants.
        node.input[:] = [name.replace("2.weight_zero_point", "0.weight_zero_point") for name in node.input]
    onnx.save(shared, folder / "shared.onnx")
    return folder


def has_exact_sums(file, config):
    """Return whether the file's session, made with this config, has the option for exact int8 sums."""
    network = form_of_given_name(str(file)).make(
        Blueprint("model.onnx", (3, 6, 6), 3, config=config, weights=file)
    )
    with suppress(RuntimeError):
        return network._session.get_session_options().get_session_config_entry(EXACT_SUMS) == "1"
    return False


@pytest.mark.parametrize("name", ["full", "shared", "signed", "ours"])
def test_a_file_whose_sums_can_saturate_gets_exact_sums_and_a_note(quantised, name):
    file, saturates = quantised / f"{name}.onnx", name in ("full", "shared")
    form = form_of_given_name(str(file))
    assert form.notes(file, "abc", True) == [SATURATION_NOTE] * saturates
    assert has_exact_sums(file, form.locate(str(file)).config) == saturates
    assert not has_exact_sums(file, None)  # A prior of an earlier release runs as its trials ran.


def test_a_network_that_quantises_its_own_weights_is_not_converted():
    class Aware(nn.Linear):
        def forward(self, images):
            return images.flatten(1) @ torch.fake_quantize_per_tensor_affine(self.weight, 0.01, 0, -128, 127)

    with pytest.raises(Unconvertible, match="depend on the processor"):
        to_onnx(PureNetwork(Aware(4, 4).eval()), torch.rand(6, 1, 2, 2), {})
