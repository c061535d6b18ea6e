"""A hub's model gets just the pixels that its own library would give it."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_model

from pacsmooth.nets.loading import hub_config, hub_networks
from pacsmooth.nets.loading.hub_networks import make_hub_network
from pacsmooth.nets.loading.model_form import Blueprint
from pacsmooth.nets.preparation import DataSpec, prepare_network
from pacsmooth.runtime.errors import InputError

IMAGE = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
PIXELS = torch.from_numpy(IMAGE).permute(2, 0, 1)[None] / 255
STATED = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.47853944, 0.4732864, 0.47434163]}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    return Path("model")


@pytest.fixture
def in_this_process(monkeypatch):
    """Probe image processors without a subprocess, which would take seconds."""
    monkeypatch.setattr(
        hub_config, "_probe_processor", lambda request: hub_networks.measure_normalisation(**request)
    )


def write_configs(folder, model_type, settings, file=hub_config.PREPROCESSOR):
    (folder / "model.safetensors").touch()
    (folder / hub_config.CONFIG).write_text(json.dumps({"model_type": model_type}))
    (folder / file).write_text(json.dumps(settings))


def normalised(network, found):
    """Return the network behind the normalisation that was found for a hub model."""
    spec = DataSpec(PIXELS.shape[1:], PIXELS.shape[1:], 3, found.mean, found.std)
    return prepare_network(network, spec, is_fixed=False)[0]


def our_network(folder):
    """Return the folder's model as pacsmooth makes it, from pixels in [0, 1] to logits."""
    found = hub_config.find_hub_model(str(folder))
    network = make_hub_network(
        Blueprint(found.name, (), len(found.classes), config=found.config, weights=found.weights)
    )
    return normalised(network, found).eval()


def library_pixels(folder):
    """Return what transformers' own processor makes of IMAGE, without resizing or cropping."""
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    unchanged = {"do_resize": False, "do_center_crop": False}
    return processor(Image.fromarray(IMAGE), return_tensors="pt", **unchanged)["pixel_values"]


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("efficientnet", STATED),
        ("efficientnet", STATED | {"include_top": False}),
        ("efficientnet", STATED | {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("efficientnet", STATED | {"do_normalize": False}),
        ("vit", {}),
        ("vit", {"do_normalize": False}),
        ("vit", STATED | {"do_rescale": False}),
        ("vit", STATED | {"rescale_factor": 1 / 256}),
        ("vit", {"image_mean": 0.25, "image_std": 2}),
        ("vit", STATED | {"include_top": True, "rescale_offset": True}),  # ViT ignores both.
        ("resnet", {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32}),
        ("levit", {}),
        ("mobilevit", {"do_flip_channel_order": False}),
    ],
)
def test_the_normalisation_is_that_of_the_librarys_processor(folder, in_this_process, model_type, settings):
    write_configs(folder, model_type, settings)
    found = hub_config.find_hub_model(str(folder))
    ours = normalised(torch.nn.Identity(), found)(PIXELS)
    torch.testing.assert_close(ours, library_pixels(folder).float(), rtol=2e-5, atol=5e-5)


def test_stated_values_keep_their_digits_and_so_their_stages(folder, in_this_process):
    write_configs(folder, "vit", {"image_processor": STATED}, hub_config.PROCESSOR)
    found = hub_config.find_hub_model(str(folder))
    assert (list(found.mean), list(found.std)) == (STATED["image_mean"], STATED["image_std"])


def test_a_processor_that_turns_the_channels_round_by_default_is_refused(folder):
    write_configs(folder, "mobilevit", {})
    with pytest.raises(InputError, match=r"does more than.*ONNX"):
        hub_config.find_hub_model(str(folder))


def test_an_efficientnet_gives_the_logits_of_its_library(folder, monkeypatch):
    torch.manual_seed(0)
    sizes = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "initializer_range": 0.5}
    model = transformers.EfficientNetForImageClassification(transformers.EfficientNetConfig(**sizes)).eval()
    model.save_pretrained(folder)
    transformers.EfficientNetImageProcessor(**STATED).save_pretrained(folder)
    ours, seen = our_network(folder), []
    ours.network.efficientnet.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    pixels = library_pixels(folder)
    torch.testing.assert_close(ours(PIXELS), model(pixels).logits, rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(seen[0], pixels, rtol=2e-5, atol=5e-5)
    monkeypatch.delattr(hub_config.subprocess, "run")  # The answer was kept.
    assert hub_config.find_hub_model(str(folder)).std == pytest.approx(
        np.square(STATED["image_std"]), rel=1e-5
    )


def test_transformers_that_were_trained_at_one_size_take_another():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    configs = {
        "timm": {"architecture": "test_vit"},
        "transformers": {"model_type": "vit", **sizes},
    }
    for library, config in configs.items():
        network = make_hub_network(Blueprint(library, (3, 64, 64), 3, config=config, is_resized=True))
        output = network(torch.zeros(2, 3, 64, 64))
        assert getattr(output, "logits", output).shape == (2, 3)


TIMM = {"input_size": [3, 32, 32], "crop_pct": 1.0, "num_classes": 3}
TIMM_STATED = TIMM | {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.4, 0.3]}


@pytest.mark.parametrize(
    "config",
    [
        TIMM_STATED | {"labels": ["a", "b", "c"]},
        TIMM | {"labels": ["a", "b", "c"]},
        {"pretrained_cfg": TIMM_STATED, "label_names": ["a", "b", "c"]},
        {"pretrained_cfg": TIMM, "label_names": ["a", "b", "c"], "num_classes": 3},
    ],
)
def test_a_timm_model_gives_the_logits_of_its_library(folder, config):
    torch.manual_seed(0)
    save_model(timm.create_model("test_convnext", num_classes=3), folder / "model.safetensors")
    (folder / hub_config.CONFIG).write_text(json.dumps({"architecture": "test_convnext"} | config))
    theirs = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    torch.testing.assert_close(our_network(folder)(PIXELS), theirs(transform(Image.fromarray(IMAGE))[None]))
    assert hub_config.find_hub_model(str(folder)).classes == ("a", "b", "c")
