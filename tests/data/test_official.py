"""Every mirror here is a server of the test's own, on loopback. Retries are in test_download.py."""

import gzip
import hashlib
import http.server
import pickle
import shutil
import socket
import struct
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pacsmooth.data.dataset import DATASET_FILES
from pacsmooth.data.files import cifar_batches
from pacsmooth.data.official import download
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.data.official.fetching import fetch
from pacsmooth.runtime.errors import InputError

RANDOM = np.random.default_rng(0)
DIGITS = RANDOM.integers(0, 256, (5, 1, 28, 28), dtype=np.uint8)
PHOTOS = RANDOM.integers(0, 256, (12, 3, 32, 32), dtype=np.uint8)
LABELS = RANDOM.integers(0, 10, 12, dtype=np.uint8)


class Mirror(http.server.BaseHTTPRequestHandler):
    """Serves `server.files`, misbehaving as the URL's first folder says."""

    def do_GET(self):
        _, behaviour, name = self.path.split("/")
        if behaviour == "forbidden":
            self.send_error(403)
            return
        content = b"<html>Sign in</html>" if behaviour == "wrong" else self.server.files[name]
        self.send_response(200)
        if behaviour != "unsized":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:-20] if behaviour in ("cut", "unsized") else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def amend(monkeypatch):
    """Takes away the real mirrors, and gives a function that changes an entry of the catalog."""

    def amend(name, **changes):
        monkeypatch.setitem(CATALOG, name, replace(CATALOG[name], **changes))

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(download, "sleep", lambda seconds: None)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in CATALOG:
            amend(name, mirrors=(f"http://127.0.0.1:{closed.getsockname()[1]}/",))
        yield amend


@pytest.fixture
def serve(amend):
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def serve(name, files, *behaviours):
            server.files = files
            amend(name, mirrors=tuple(f"http://127.0.0.1:{server.server_port}/{b}/" for b in behaviours))

        yield serve
        server.shutdown()


def checksums(files):
    return {name: f"md5:{hashlib.md5(content).hexdigest()}" for name, content in files.items()}


def put(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def files_under(folder):
    return {path.name for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def mnist(amend, idx_bytes):
    """The gzipped files of a tiny set that the catalog takes for MNIST."""
    arrays = DIGITS[:3, 0], LABELS[:3], DIGITS[3:, 0], LABELS[3:5]
    files = dict(zip(CATALOG["mnist"].checksums, map(idx_bytes, arrays), strict=True))
    amend("mnist", checksums=checksums(files))
    return {f"{name}.gz": gzip.compress(content) for name, content in files.items()}


def assert_holds(dataset, images):
    assert len(dataset.test) == 2
    np.testing.assert_array_equal(np.concatenate([dataset.train.images, dataset.test.images]), images)
    np.testing.assert_array_equal([*dataset.train.labels, *dataset.test.labels], LABELS[: len(images)])


@pytest.mark.parametrize("place", ["mnist", "", "MNIST/raw", "mnist/MNIST/raw"])
@pytest.mark.parametrize("packed", [True, False])
def test_data_dir_comes_first(tmp_path, mnist, place, packed):
    unpacked = {name.removesuffix(".gz"): gzip.decompress(content) for name, content in mnist.items()}
    put(tmp_path / "data" / place, mnist if packed else unpacked)
    assert_holds(fetch("mnist", tmp_path / "data", tmp_path / "out"), DIGITS)
    assert {path.name for path in (tmp_path / "out").iterdir()} == set(DATASET_FILES)


def test_a_later_mirror_is_tried_and_the_download_kept(tmp_path, mnist, serve):
    serve("mnist", mnist, "forbidden", "wrong", "good")
    assert_holds(fetch("mnist", tmp_path / "data", tmp_path / "out"), DIGITS)
    assert files_under(tmp_path / "data/mnist") == set(mnist)


def test_data_dir_need_not_be_writable(tmp_path, mnist, serve):
    serve("mnist", mnist, "good")
    (tmp_path / "file").touch()  # Unlike permissions, this stops root too.
    assert_holds(fetch("mnist", tmp_path / "file/data", tmp_path / "out"), DIGITS)
    assert files_under(tmp_path) == {"file", *DATASET_FILES}


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        (None, "no connection"),
        ("forbidden", "HTTP 403"),
        ("unsized", "wrong checksum"),
        ("wrong", "wrong checksum"),
    ],
)
def test_download_failures(tmp_path, mnist, serve, behaviour, cause):
    if behaviour:
        serve("mnist", mnist, behaviour)
    with pytest.raises(InputError, match=cause) as refusal:
        fetch("mnist", tmp_path / "data", tmp_path / "out")
    assert all(text in str(refusal.value) for text in (*mnist, str(tmp_path / "data/mnist")))
    assert not files_under(tmp_path)


def test_what_arrived_is_kept_in_data_dir_for_the_next_run(tmp_path, mnist, serve):
    serve("mnist", mnist, "cut")
    with pytest.raises(InputError, match=r"(?s)truncated after.*run again, which resumes"):
        fetch("mnist", tmp_path / "data", tmp_path / "out")
    (piece,) = (tmp_path / "data/mnist").iterdir()
    assert piece.read_bytes() == mnist["train-images-idx3-ubyte.gz"][:-20]

    put(tmp_path / "out/.partial-left", {"train-images-idx3-ubyte.gz": b"from a killed run"})
    serve("mnist", mnist, "good")
    assert_holds(fetch("mnist", tmp_path / "data", tmp_path / "out"), DIGITS)
    assert files_under(tmp_path / "data") == set(mnist)


def test_no_resuming_is_promised_where_nothing_is_kept(tmp_path, mnist, serve):
    serve("mnist", mnist, "cut")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="truncated after") as refusal:
        fetch("mnist", tmp_path / "file/data", tmp_path / "out")
    assert "resumes" not in str(refusal.value)


def test_a_silent_mirror_times_out(tmp_path, amend, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        amend("mnist", mirrors=(f"http://127.0.0.1:{silent.getsockname()[1]}/",))
        with pytest.raises(InputError, match="timed out"):
            fetch("mnist", tmp_path / "data", tmp_path / "out")


def test_an_endless_download_stops(tmp_path, mnist, serve, monkeypatch):
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 100)
    serve("mnist", mnist, "good")
    with pytest.raises(InputError, match="far larger"):
        fetch("mnist", tmp_path / "data", tmp_path / "out")


@pytest.mark.parametrize("spoil", [lambda content: content[:-9], lambda _: gzip.compress(b"other")])
def test_a_wrong_local_file_is_named_and_kept(tmp_path, mnist, spoil):
    name = "t10k-images-idx3-ubyte.gz"
    put(tmp_path / "data/mnist", mnist | {name: spoil(mnist[name])})
    with pytest.raises(InputError, match=f"{name} is truncated or is not MNIST's"):
        fetch("mnist", tmp_path / "data", tmp_path / "out")
    assert files_under(tmp_path) == set(mnist)


def test_another_set_directly_in_data_dir_does_not_block_a_download(tmp_path, mnist, serve):
    serve("mnist", mnist, "good")
    put(tmp_path / "data", dict.fromkeys(mnist, b"fashion"))
    assert_holds(fetch("mnist", tmp_path / "data", tmp_path / "out"), DIGITS)


def python2_batch(images, labels):
    """Python 2 pickled raw bytes as strings, which Python 3 cannot write."""

    def text(content):
        return pickle.BINSTRING + struct.pack("<i", len(content)) + content

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|") + b"NNNK\0K\0K\0tb"
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    array = empty + b"(K\1K\2M\0\x0c\x86" + dtype + b"\x89" + text(images.tobytes()) + b"tb"
    numbers = b"](" + b"".join(pickle.BININT1 + bytes([label]) for label in labels) + b"e"
    return b"\x80\2}(" + text(b"data") + array + text(b"labels") + numbers + b"u."


def cifar_files(tmp_path, version):
    """A tiny CIFAR-10's unpacked folder and archive, and the checksums of both."""
    files = {}
    for name, images, labels in zip(
        cifar_batches.BATCHES, np.split(PHOTOS, 6), np.split(LABELS, 6), strict=True
    ):
        if version == "binary":
            files[f"{name}.bin"] = np.column_stack([labels, images.reshape(2, -1)]).tobytes()
        else:
            files[name] = python2_batch(images, labels)
    folder = tmp_path / "made" / ("cifar-10-batches-bin" if version == "binary" else "cifar-10-batches-py")
    put(folder, files | {"readme.html": b""})
    archive = Path(
        shutil.make_archive(folder.with_name(f"cifar-10-{version}"), "gztar", folder.parent, folder.name)
    )
    return folder, archive, checksums(files | {archive.name: archive.read_bytes()})


@pytest.mark.parametrize("version", ["binary", "python"])
@pytest.mark.parametrize("packed", [True, False])
def test_cifar_in_data_dir(tmp_path, amend, version, packed):
    folder, archive, sums = cifar_files(tmp_path, version)
    assert set(sums) <= set(CATALOG["cifar10"].checksums)
    (tmp_path / "data").mkdir()
    shutil.move(archive if packed else folder, tmp_path / "data")
    with pytest.raises(InputError, match="checksum is wrong"):
        fetch("cifar10", tmp_path / "data", tmp_path / "out")
    amend("cifar10", checksums=sums)
    assert_holds(fetch("cifar10", tmp_path / "data", tmp_path / "out"), PHOTOS)


def test_cifar_download(tmp_path, amend, serve):
    _, archive, sums = cifar_files(tmp_path, "binary")
    amend("cifar10", checksums=sums)
    serve("cifar10", {archive.name: archive.read_bytes()}, "good")
    assert_holds(fetch("cifar10", tmp_path / "data", tmp_path / "out"), PHOTOS)


ROWS = PHOTOS.reshape(12, -1)


def pickled(rows=ROWS, labels=None):
    return pickle.dumps({b"data": rows, b"labels": LABELS.tolist() if labels is None else labels}, protocol=4)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_cifar_batch_in_either_memory_order(order):
    batch = cifar_batches.read_batch("data_batch_1", pickled(np.asarray(ROWS, order=order)))
    np.testing.assert_array_equal(batch.images, PHOTOS, strict=True)
    np.testing.assert_array_equal(batch.labels, LABELS)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("batch", pickled(ROWS.view(np.int8)), "not uint8"),
        ("batch", pickled(ROWS.T), r"shape \(3072, 12\)"),
        ("batch", pickled(PHOTOS.transpose(0, 2, 3, 1)), r"shape \(12, 32, 32, 3\)"),
        ("batch", pickled(ROWS.astype(object)), "not a plain NumPy array"),
        ("batch", pickled(labels=[1]), "12 images and 1 labels"),
        ("batch", pickled(labels=[10] * 12), "from 0 to 9"),
        ("batch", pickled(labels=["cat"] * 12), "from 0 to 9"),
        ("batch", pickle.dumps({b"data": ROWS}, protocol=4), "a list 'labels'"),
        ("batch", pickled()[:-100], "truncated"),
        ("batch", b"", "Ran out of input"),
        ("batch.bin", bytes(3072), "not whole records"),
        ("batch.bin", b"\x0a" + bytes(3072), "from 0 to 9"),
        ("batch.bin", b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cifar_batch_of_another_form_is_refused(name, content, cause):
    with pytest.raises(InputError, match=f"{name} is not a CIFAR-10 batch: .*{cause}.*Replace it"):
        cifar_batches.read_batch(name, content)


def test_a_cifar_batch_cannot_run_code(tmp_path):
    with pytest.raises(InputError, match=r"asks to run os\.mkdir"):
        cifar_batches.read_batch("data_batch_1", f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    assert not (tmp_path / "ran").exists()


def test_unknown_name(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'cifar10'"):
        fetch("cifar-10", tmp_path, tmp_path)


def test_real_mnist(shared_data, tmp_path):
    dataset = fetch("mnist", shared_data, tmp_path)
    assert (dataset.train.images.shape, len(dataset.test)) == ((60_000, 1, 28, 28), 10_000)
    assert dataset.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert dataset.train.images.mean() / 255 == pytest.approx(0.1307, abs=1e-4)


def test_debians_fashion_mnist(tmp_path):
    if not Path(CATALOG["fashion_mnist"].system_folders[0]).is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    dataset = fetch("fashion_mnist", tmp_path / "data", tmp_path / "out")
    assert np.bincount(dataset.train.labels).tolist() == [6000] * 10
    assert dataset.classes[dataset.train.labels[0]] == "Ankle boot"
