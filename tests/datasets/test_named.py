import functools
import gzip
import hashlib
import http.server
import pickle
import struct
import tarfile
import threading
import types

import numpy as np
import pytest

from framework.datasets import cifar10, fashion_mnist, mnist, named

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), dtype="uint8")
LABELS = np.array([3, 1, 4, 1, 5], "uint8")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves small stand-ins on loopback. Every named dataset's address and checksums are pointed at it."""
    folder = tmp_path / "served/fashion-mnist"
    folder.mkdir(parents=True)
    files = {}
    for name, array in zip(named._MNIST.files, [IMAGES[:3], LABELS[:3], IMAGES[3:], LABELS[3:]], strict=True):
        content = gzip.compress(struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes())
        (folder / name).write_bytes(content)
        files[name] = hashlib.sha256(content).hexdigest()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.server.drops:
                self.server.drops -= 1
            else:
                super().do_GET()

        def log_request(self, *args):
            self.server.requests.append(self.path)

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        server.folder, server.requests, server.url = folder, [], f"http://127.0.0.1:{server.server_port}"
        server.drops = 0
        for name in ("_MNIST", "_FASHION"):
            monkeypatch.setattr(named, name, getattr(named, name)._replace(url=server.url, files=files))
        monkeypatch.setattr(named, "_CIFAR", named._CIFAR._replace(url=server.url))
        monkeypatch.setattr(named, "_INSTALLED", tmp_path / "nothing")
        monkeypatch.setenv("FRAMEWORK_DATA", str(tmp_path / "cache"))
        monkeypatch.setattr("pooch.core.time", types.SimpleNamespace(sleep=lambda seconds: None))
        monkeypatch.setenv("no_proxy", "*")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def check(train, test):
    np.testing.assert_array_equal(train["x"], IMAGES[:3, ..., None], strict=True)
    np.testing.assert_array_equal(test["y"], np.array([1, 5], "int64"), strict=True)


def test_a_download_fills_the_cache_once_and_mends_it(server, tmp_path):
    check(*mnist())
    check(*mnist(download=False))
    assert len(server.requests) == 4
    (tmp_path / "cache/mnist/t10k-labels-idx1-ubyte.gz").write_bytes(b"damaged")
    check(*mnist())
    assert server.requests[4:] == ["/t10k-labels-idx1-ubyte.gz"]


def test_a_folder_or_debians_package_needs_no_download(server, monkeypatch):
    monkeypatch.setattr(named, "_INSTALLED", server.folder.parent)
    check(*fashion_mnist())
    for path in list(server.folder.iterdir()):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    train, test = fashion_mnist(server.folder)
    check(train, test)
    assert (train.schema["classes"][9], server.requests) == ("Ankle boot", [])


def test_a_dropped_connection_is_tried_again(server):
    server.drops = 2
    check(*mnist())
    assert server.drops == 0


def test_a_mirror_may_be_a_folder_on_disk(server):
    check(*mnist(mirror=server.folder.as_uri()))
    assert server.requests == []


def test_a_wrong_download_is_not_kept(server, tmp_path):
    path = server.folder / "train-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(FileNotFoundError, match="SHA256"):
        mnist()
    assert not list((tmp_path / "cache/mnist").iterdir())


def test_with_nothing_to_read_the_error_says_what_to_do(server, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"404.*dataset-fashion-mnist.*mirror=.*pass the folder"):
        fashion_mnist(mirror=f"{server.url}/elsewhere/")
    with pytest.raises(FileNotFoundError, match="download=False"):
        cifar10(download=False)
    with pytest.raises(FileNotFoundError, match="holds none of train-images"):
        mnist(tmp_path)
    assert server.requests == ["/elsewhere/train-images-idx3-ubyte.gz"] * 3


def test_cifar_in_each_of_its_forms(server, tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (6, 2, 32, 32, 3), dtype="uint8")
    binary, python = tmp_path / "a/cifar-10-batches-bin", tmp_path / "b/cifar-10-batches-py"
    binary.mkdir(parents=True)
    python.mkdir(parents=True)
    for number, name in enumerate([f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]):
        planes = np.concatenate([images[number, ..., colour].reshape(2, -1) for colour in range(3)], axis=1)
        (binary / f"{name}.bin").write_bytes(b"".join(bytes([number]) + row.tobytes() for row in planes))
        (python / name).write_bytes(pickle.dumps({"data": planes, "labels": [number] * 2}, 2))
    archive = server.folder / "cifar-10-binary.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(binary, binary.name)
    files = {archive.name: hashlib.sha256(archive.read_bytes()).hexdigest()}
    monkeypatch.setattr(named, "_CIFAR", named._CIFAR._replace(files=files))
    for train, test in [cifar10(), cifar10(binary.parent), cifar10(python)]:
        np.testing.assert_array_equal(train["x"], images[:5].reshape(10, 32, 32, 3), strict=True)
        assert (train["y"].tolist(), test["y"].tolist()) == ([0, 0, 1, 1, 2, 2, 3, 3, 4, 4], [5, 5])
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(ValueError, match="as CIFAR-10"):
        cifar10(server.folder)
