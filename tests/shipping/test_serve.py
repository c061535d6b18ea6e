"""The serving program of an export."""

import io
import json
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from forks.environment import ON_LINUX
from onnx import TensorProto, helper
from PIL import ExifTags, Image
from scipy.stats import kstest, norm
from studies import convert

from pacsmooth.data.dataset import Preprocessing
from pacsmooth.data.images.in_memory import read_unlabelled
from pacsmooth.nets.onnx import voting_graph
from pacsmooth.runs.serving_program import server_source

COLOUR = np.random.default_rng(0).integers(0, 256, (8, 10, 4), dtype=np.uint8)
GREY = COLOUR[..., 0]
RGBA = Image.fromarray(COLOUR)
RGB = RGBA.convert("RGB")
TWO_PIXELS = Preprocessing(1, 1, 2, resize=False)
# How a camera stores an upright image under each tag.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


@dataclass(frozen=True)
class Extended(Preprocessing):
    """Preprocessing with a key that a later release might add, which the server must ignore."""

    from_a_later_release: str = "ignored"


def encoded(image, form="PNG", **options):
    """Return the bytes of an image file in this format."""
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, form, **options)
    return file.getvalue()


def tagged(orientation, form):
    """Return a file of the colour image as a camera stores it under this EXIF orientation."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(STORED[orientation](COLOUR[..., :3]), form, exif=exif)


FILES = {
    **{f"{mode}.png": encoded(RGBA.convert(mode)) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    **{f"plain.{form}": encoded(RGB, form) for form in ("jpeg", "bmp", "gif", "tiff", "webp", "ppm")},
    **{f"tag{tag}.{form}": tagged(tag, form) for tag in STORED for form in ("jpeg", "png", "tiff")},
    "grey-as-rgb.png": encoded(Image.fromarray(GREY).convert("RGB")),
    "clear-grey.png": encoded(GREY, transparency=int(GREY[0, 0])),
    "clear-palette.png": encoded(RGB.convert("P"), transparency=RGB.convert("P").getpixel((0, 0))),
    "cmyk.jpeg": encoded(RGB.convert("CMYK"), "JPEG"),
    "wide.png": encoded(GREY.astype(np.uint16) * 250),
    "wide.tiff": encoded(GREY.astype(np.int32) * 250, "TIFF"),
    "wide-colour.ppm": b"P6 10 8 65535 " + (COLOUR[..., :3].astype(int) * 250).astype(">u2").tobytes(),
    "float.tiff": encoded(GREY.astype(np.float32) / 300, "TIFF"),
}


def ship(folder, preprocessing=TWO_PIXELS, sigma=0.01, votes=3, names=("left", "right")):
    """Write serve.py beside a model.onnx whose logits are its pixels, and return serve.py's namespace."""
    flatten = helper.make_node("Flatten", [voting_graph.NOISY], [voting_graph.LOGITS])
    logits = helper.make_tensor_value_info(voting_graph.LOGITS, TensorProto.FLOAT, None)
    graph = helper.make_graph([flatten], "pixels", [], [logits])
    network = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    classes = [*names, *map(str, range(2, np.prod(preprocessing.shape)))]
    voting = voting_graph.VotingSpec(sigma, votes, classes, preprocessing)
    folder.mkdir(exist_ok=True)
    onnx.save(voting_graph.add_voting(network, voting), folder / "model.onnx")
    (folder / "serve.py").write_bytes(server_source())
    return runpy.run_path(str(folder / "serve.py"))


def model_inputs(server, file, monkeypatch):
    """Return the inputs, by name, that `classify` hands to the model for this file."""
    inputs, run = {}, server["_session"]().run
    with monkeypatch.context() as patch:
        patch.setattr(
            server["_session"](), "run", lambda names, given: inputs.update(given) or run(names, given)
        )
        server["classify"](file)
    return inputs


def two_pixels(left, right):
    return encoded(np.array([[left, right]], np.uint8))


def run_on_bare_server(folder, *arguments):
    """Run Python in a folder, with the packages that a server lacks out of reach."""
    (missing := folder / "missing").mkdir(exist_ok=True)
    for name in ("torch", "pacsmooth", "onnx", "scipy"):
        (missing / f"{name}.py").write_text("raise ImportError")
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(missing)}, "timeout": 120}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"channels": 1}, {"resize": (5, 7)}, {"resize": (16, 4), "channels": 1}, {"resize": (9, 11)}],
)
def test_the_server_feeds_the_pixels_that_the_converter_stores(tmp_path, monkeypatch, options):
    for name, content in FILES.items():
        (tmp_path / "set" / f"of {name}").mkdir(parents=True)
        (tmp_path / "set" / f"of {name}" / name).write_bytes(content)
    data = convert(str(tmp_path / "set"), tmp_path / "converted", test_share=0, **options)
    server = ship(tmp_path / "shipped", data.preprocessing)
    assert len(data.train) == len(FILES)
    for stored, label in zip(data.train.images, data.train.labels, strict=True):
        (path,) = (tmp_path / "set" / data.classes[label]).iterdir()
        for file in (path, path.read_bytes()):
            assert model_inputs(server, file, monkeypatch)["image"].tolist() == [stored.tolist()], path.name
        assert read_unlabelled([path], data.preprocessing)[1].tolist() == [stored.tolist()], path.name


@pytest.mark.parametrize("tag", STORED)
def test_a_tagged_photo_is_upright(tmp_path, monkeypatch, tag):
    image = model_inputs(ship(tmp_path, Preprocessing(3, 8, 10, False)), FILES[f"tag{tag}.png"], monkeypatch)[
        "image"
    ]
    np.testing.assert_array_equal(image[0].transpose(1, 2, 0), COLOUR[..., :3], strict=True)


@pytest.mark.parametrize(
    ("white", "factor", "expected"),
    [(None, 1, GREY), (None, 257, GREY), (255, 1, GREY), (65535, 257, GREY), (65535, 1, GREY > 128)],
)
def test_wide_files_take_the_white_of_the_data(tmp_path, monkeypatch, white, factor, expected):
    preprocessing, file = Extended(1, 8, 10, False, white=white), tmp_path / "wide.png"
    file.write_bytes(encoded(GREY.astype(np.uint16) * factor))
    np.testing.assert_array_equal(
        model_inputs(ship(tmp_path, preprocessing), file, monkeypatch)["image"], [[expected]]
    )
    np.testing.assert_array_equal(read_unlabelled([file], preprocessing)[1], [[expected]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not in a readable format"),
        (encoded(RGB, "EPS"), "not in a readable format"),
        (FILES["RGB.png"][:150], "is corrupt"),
        (encoded(RGB, "TIFF", save_all=True, append_images=[RGB]), "several frames"),
        (b"P5 10000 8001 255 ", "past the limit of 80,000,000 pixels"),
        (encoded(GREY.astype(np.float32), "TIFF"), "floats must lie"),
        (FILES["wide.png"], "above 255"),
        (encoded(GREY[:4]), "is 4×10, but the classifier takes 8×10"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        ship(tmp_path, Extended(1, 8, 10, False, white=255))["classify"](content)


def test_noise_is_standard_normal_and_never_repeats(tmp_path, monkeypatch):
    server = ship(tmp_path, votes=20_001)
    first, second = (model_inputs(server, two_pixels(0, 0), monkeypatch)["noise"].ravel() for _ in range(2))
    # No seed can be given, so each limit is one that chance passes less than once in 10⁸ runs.
    assert kstest(np.concatenate([first, second]), "norm").pvalue > 1e-9
    assert abs(np.corrcoef(first, second)[0, 1]) < 6 / np.sqrt(len(first))


@pytest.mark.parametrize("as_batch", [False, True])
def test_threads_and_batches_answer_as_often_as_the_closed_form_says(tmp_path, as_batch):
    classify, files = ship(tmp_path, sigma=0.5, votes=3)["classify"], [two_pixels(0, 102)] * 2000
    with ThreadPoolExecutor(4) as pool:
        answers = classify(files) if as_batch else list(pool.map(classify, files))
    p = norm.cdf(0.4 / (0.5 * np.sqrt(2)))
    assert answers.count("right") / 2000 == pytest.approx(3 * p**2 - 2 * p**3, abs=0.055)


def test_a_batch_keeps_its_order_and_names_its_bad_image(tmp_path):
    classify, path = ship(tmp_path)["classify"], tmp_path / "left.png"
    path.write_bytes(two_pixels(200, 0))
    assert classify([path, two_pixels(0, 200), str(path)] * 30) == ["left", "right", "left"] * 30
    assert classify(tmp_path.glob("*.png"), votes=True) == [("left", {"left": 3, "right": 0})]
    assert (classify([]), classify(bytearray(path.read_bytes()))) == ([], "left")
    with pytest.raises(ValueError, match="image at index 1 "):
        classify([path, b"text", path])


def test_the_votes_are_those_behind_the_answer(tmp_path):
    answers = ship(tmp_path, sigma=0.5, votes=5)["classify"]([two_pixels(0, 102)] * 1000, votes=True)
    assert all(sum(votes.values()) == 5 and votes[winner] >= 3 for winner, votes in answers)
    share = np.mean([votes["right"] for _, votes in answers]) / 5
    assert share == pytest.approx(norm.cdf(0.4 / (0.5 * np.sqrt(2))), abs=0.04)


def test_classes_that_share_a_name_lose_no_votes(tmp_path):
    classify = ship(tmp_path, names=("crane", "crane"))["classify"]
    assert classify([two_pixels(200, 0), two_pixels(0, 200)], votes=True) == [("crane", {"crane": 3})] * 2


def test_forks_draw_noise_of_their_own(tmp_path, needs):
    needs(ON_LINUX, "needs Linux")
    ship(tmp_path)
    (tmp_path / "tie.png").write_bytes(two_pixels(9, 9))
    script = """
import os
from serve import classify
classify(["tie.png"])
for _ in range(3):
    if not os.fork():
        print(*classify(["tie.png"] * 64), flush=True)
        os._exit(0)
    os.wait()
"""
    done = run_on_bare_server(tmp_path, "-c", script)
    assert len(set(done.stdout.splitlines())) == 3, done.stderr


def test_the_command_stands_alone(tmp_path):
    ship(tmp_path / "shipped")
    for name, content in {"a b.png": two_pixels(200, 0), "bad.png": b"text", "c": two_pixels(0, 200)}.items():
        (tmp_path / name).write_bytes(content)
    answers = "a b.png\tleft\nc\tright\n"
    done = run_on_bare_server(tmp_path, "shipped/serve.py", "a b.png", "c")
    assert (done.returncode, done.stdout) == (0, answers), done.stderr
    done = run_on_bare_server(
        tmp_path, "shipped/serve.py", "a b.png", "bad.png", "absent.png", "shipped", "c"
    )
    assert (done.returncode, done.stdout, done.stderr.count("Error: ")) == (1, answers, 3)
    assert "Traceback" not in done.stderr
    *answer, votes = run_on_bare_server(tmp_path, "shipped/serve.py", "--votes", "c").stdout.split("\t")
    assert (answer, json.loads(votes)) == (["c", "right"], {"left": 0, "right": 3})
    (tmp_path / "shipped/model.onnx").unlink()
    done = run_on_bare_server(tmp_path, "shipped/serve.py", "c", "c")
    assert (done.returncode, done.stdout, done.stderr.count("model.onnx does not load")) == (1, "", 1)
    assert "Traceback" not in done.stderr
