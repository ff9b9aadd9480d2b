"""Well-known datasets, the old pickled splits, and a toy."""

import os
import sys
import tarfile
import urllib.request
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from framework._support.files import PathLike, cache_folder
from framework.datasets.dataset import Dataset
from framework.datasets.sources.array_files import read_idx
from framework.datasets.sources.files import opened
from framework.weights import read_pickle


class _Published(NamedTuple):
    name: str
    url: str
    files: dict[str, str]  # Each name with its SHA-256.
    classes: tuple[str, ...]
    debian_package: str | None = None


_RETRIES = 2
_INSTALLED = Path("/usr/share/datasets")
_MNIST = _Published(
    "mnist",
    "https://ossci-datasets.s3.amazonaws.com/mnist",
    {
        "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    },
    tuple("0123456789"),
)
_FASHION = _Published(
    "fashion-mnist",
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
    {
        "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    },
    ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    "dataset-fashion-mnist",
)
_CIFAR = _Published(
    "cifar-10",
    "https://www.cs.toronto.edu/~kriz",
    {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
)
_CIFAR_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_CIFAR_RECORD = 1 + 3 * 32 * 32


def mnist(
    folder: PathLike | None = None, *, download: bool = True, mirror: str | None = None, mem_size: float | None = None
) -> tuple[Dataset, Dataset]:
    """MNIST: handwritten digits of shape (28, 28, 1) (LeCun, Cortes and Burges).

    Args:
        folder: Holds the four IDX files, gzipped or not. Without it they come from the cache.
        download: Whether a missing or damaged file may be downloaded into the cache.
        mirror: The address of a folder to download from in place of the usual one.
        mem_size: As for `Dataset`.

    Returns:
        `(train, test)`, with uint8 images in "x" and int64 labels, 0 to 9, in "y".

    A folder of one blank image stands in here for the real files, which `mnist()` would download:

    >>> import pathlib, tempfile
    >>> import struct
    >>> folder = pathlib.Path(tempfile.mkdtemp())
    >>> image = struct.pack(">4I", 0x803, 1, 28, 28) + bytes(784)
    >>> for part in ("train", "t10k"):
    ...     _ = (folder / f"{part}-images-idx3-ubyte").write_bytes(image)
    ...     _ = (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2IB", 0x801, 1, 9))
    >>> train, test = mnist(folder)
    >>> train
    Dataset(1 rows; x: uint8 (28, 28, 1), y: int64 ())
    """
    return _idx_pair(_MNIST, _folder(_MNIST, folder, download, mirror), mem_size)


def fashion_mnist(
    folder: PathLike | None = None, *, download: bool = True, mirror: str | None = None, mem_size: float | None = None
) -> tuple[Dataset, Dataset]:
    """Fashion-MNIST: clothes of shape (28, 28, 1) (Xiao, Rasul and Vollgraf, 2017).

    Args:
        folder: Holds the four IDX files, gzipped or not. Without it they come from Debian's package
            dataset-fashion-mnist if that is installed, and else from the cache.
        download: Whether a missing or damaged file may be downloaded into the cache.
        mirror: The address of a folder to download from in place of the usual one.
        mem_size: As for `Dataset`.

    Returns:
        `(train, test)`, with uint8 images in "x" and int64 labels, 0 to 9, in "y".

    A folder of one blank image stands in here for the real files, which `fashion_mnist()` would download:

    >>> import pathlib, tempfile
    >>> import struct
    >>> folder = pathlib.Path(tempfile.mkdtemp())
    >>> image = struct.pack(">4I", 0x803, 1, 28, 28) + bytes(784)
    >>> for part in ("train", "t10k"):
    ...     _ = (folder / f"{part}-images-idx3-ubyte").write_bytes(image)
    ...     _ = (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2IB", 0x801, 1, 9))
    >>> train, test = fashion_mnist(folder)
    >>> train.schema["classes"][train["y"][0]]
    'Ankle boot'
    """
    return _idx_pair(_FASHION, _folder(_FASHION, folder, download, mirror), mem_size)


def cifar10(
    folder: PathLike | None = None, *, download: bool = True, mirror: str | None = None, mem_size: float | None = None
) -> tuple[Dataset, Dataset]:
    """CIFAR-10: photographs of shape (32, 32, 3) (Krizhevsky, 2009).

    Args:
        folder: Holds cifar-10-binary.tar.gz, or the unpacked files of the binary or the Python version. Without it
            the archive comes from the cache.
        download: Whether a missing or damaged file may be downloaded into the cache.
        mirror: The address of a folder to download from in place of the usual one.
        mem_size: As for `Dataset`.

    Returns:
        `(train, test)`, with uint8 images in "x" and int64 labels, 0 to 9, in "y".

    A folder with one blank image in each batch stands in here for the real archive, which `cifar10()` would download:

    >>> import pathlib, tempfile
    >>> folder = pathlib.Path(tempfile.mkdtemp())
    >>> for name in ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]:
    ...     _ = (folder / f"{name}.bin").write_bytes(bytes(3073))
    >>> train, test = cifar10(folder)
    >>> train
    Dataset(5 rows; x: uint8 (32, 32, 3), y: int64 ())
    """
    *train, test = _cifar_batches(_folder(_CIFAR, folder, download, mirror))
    return _cifar_part(np.concatenate(train), mem_size), _cifar_part(test, mem_size)


def pickled_splits(path: PathLike, *, mem_size: float | None = None) -> tuple[Dataset, ...]:
    """The splits in a pickle such as mnist.pkl.gz. No code in the file is run.

    Args:
        path: A pickle, gzipped or not, of `(train, valid, test)`, where each is `(x, y)`.
        mem_size: As for `Dataset`.

    Returns:
        A dataset for each split.

    >>> import pathlib, tempfile
    >>> import pickle
    >>> folder = pathlib.Path(tempfile.mkdtemp())
    >>> _ = (folder / "splits.pkl").write_bytes(pickle.dumps([(np.ones((n, 4)), np.ones(n)) for n in (6, 3, 2)]))
    >>> [len(part) for part in pickled_splits(folder / "splits.pkl")]
    [6, 3, 2]
    """
    parts = read_pickle(Path(path).expanduser())
    if not (isinstance(parts, list | tuple) and parts and all(_is_pair(part) for part in parts)):
        raise ValueError(f"{path} does not hold (train, valid, test) with a pair (x, y) for each.")
    return tuple(Dataset(x, y, mem_size=mem_size) for x, y in parts)


def spirals(rows: int = 600, *, classes: int = 3, noise: float = 0.03, seed: int = 0) -> Dataset:
    """A toy that no straight line separates: points in the plane, on one spiral arm for each class.

    Args:
        rows: The number of points.
        classes: The number of arms.
        noise: The standard deviation of the Gaussian noise on each coordinate.
        seed: Decides the points.

    Returns:
        A dataset with the points in "x" and their arms in "y".

    >>> spirals(90)
    Dataset(90 rows; x: float32 (2,), y: int64 ())
    """
    if classes < 1:
        raise ValueError(f"spirals needs at least one class, not {classes}.")
    rng = np.random.default_rng(seed)
    y, radius = np.arange(rows) % classes, rng.uniform(0.15, 1, rows)
    angle = 2 * np.pi * (y / classes + 0.75 * radius)
    x = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1) + rng.normal(0, noise, (rows, 2))
    return Dataset(x.astype("float32"), y)


def _is_pair(part: object) -> bool:
    return isinstance(part, list | tuple) and len(part) == 2 and all(isinstance(a, np.ndarray | list) for a in part)


def _labelled(published: _Published, x: np.ndarray, y: np.ndarray, mem_size: float | None) -> Dataset:
    return Dataset(x, y.astype(np.int64), mem_size=mem_size, like={"classes": list(published.classes)})


def _folder(published: _Published, folder: PathLike | None, download: bool, mirror: str | None) -> Path:
    """The folder that holds the files: the caller's, Debian's or the cache's."""
    if folder is not None:
        return Path(folder).expanduser()
    installed = _INSTALLED / published.name
    if published.debian_package and all((installed / name).is_file() for name in published.files):
        return installed
    return _cached(published, download, mirror)


def _cached(published: _Published, download: bool, mirror: str | None) -> Path:
    """The cache's folder for this dataset, once pooch has downloaded whatever is missing or fails its SHA-256."""
    import pooch  # It takes a tenth of a second to import, and most programs download nothing.

    def downloader(url: str, path: str, cache: pooch.Pooch) -> None:
        if not download:
            raise OSError("download=False")
        if url.startswith("file:"):  # The one kind of address that pooch does not take.
            urllib.request.urlretrieve(url, path)
        else:
            pooch.downloaders.choose_downloader(url, progressbar=sys.stderr.isatty())(url, path, cache)

    folder = Path(os.environ.get("FRAMEWORK_DATA") or cache_folder("datasets")).expanduser() / published.name
    base = (mirror or published.url).rstrip("/") + "/"
    cache = pooch.Pooch(folder, base, published.files, retry_if_failed=_RETRIES)
    for name in published.files:
        try:
            cache.fetch(name, downloader=downloader)
        except (OSError, ValueError) as error:
            package = f"install Debian's {published.debian_package}, " if published.debian_package else ""
            raise FileNotFoundError(
                f"{folder} has no intact {name}, and it was not downloaded from {base}{name} ({error}). Either "
                f"{package}pass another address as mirror=, or get {', '.join(published.files)} yourself and pass "
                "the folder that holds them."
            ) from error
    return folder


def _idx_pair(published: _Published, folder: Path, mem_size: float | None) -> tuple[Dataset, Dataset]:
    plain = [name.removesuffix(".gz") for name in published.files]
    paths = [_first_file(folder, [f"{name}.gz", name, name.replace("-idx", ".idx")]) for name in plain]
    x, y, x_test, y_test = (read_idx(path, mem_size) for path in paths)
    return _labelled(published, x[..., None], y, mem_size), _labelled(published, x_test[..., None], y_test, mem_size)


def _first_file(folder: Path, names: list[str]) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(f"{folder} holds none of {', '.join(names)}. Pass the folder that does, or no folder.")


def _cifar_part(records: np.ndarray, mem_size: float | None) -> Dataset:
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
    return _labelled(_CIFAR, images, records[:, 0], mem_size)


def _cifar_batches(folder: Path) -> list[np.ndarray]:
    """The six batches, each a matrix whose rows are a label and then the red, green and blue planes."""
    [archive] = _CIFAR.files
    layouts = ["{}.bin", "{}", "cifar-10-batches-bin/{}.bin", "cifar-10-batches-py/{}"]
    paths = [_first_file(folder, [archive, *(layout.format(name) for layout in layouts)]) for name in _CIFAR_BATCHES]
    if paths[0].name != archive:
        return [_cifar_file(path) for path in paths]
    with opened(paths[0], "CIFAR-10", tarfile.TarError) as file, tarfile.open(mode="r|", fileobj=file) as tar:
        members = (member for member in tar if Path(member.name).stem in _CIFAR_BATCHES and member.isfile())
        found = {Path(member.name).stem: _cifar_records(tar.extractfile(member)) for member in members}
        if missing := [name for name in _CIFAR_BATCHES if name not in found]:
            raise ValueError(f"it lacks {missing[0]}.bin.")
    return [found[name] for name in _CIFAR_BATCHES]


def _cifar_file(path: Path) -> np.ndarray:
    if path.suffix == ".bin":
        with opened(path, "CIFAR-10") as file:
            return _cifar_records(file)
    batch = read_pickle(path)
    if not (isinstance(batch, dict) and np.shape(batch.get("data", ())) == (len(batch.get("labels", ())), 3072)):
        raise ValueError(f"Cannot read {path} as CIFAR-10: it lacks 'labels' and 'data' of 3072 values for each.")
    return np.column_stack([np.asarray(batch["labels"], np.uint8), batch["data"]])


def _cifar_records(file: IO[bytes] | None) -> np.ndarray:
    content = file.read(10_000 * _CIFAR_RECORD + 1) if file else b""
    if not content or len(content) % _CIFAR_RECORD:
        raise ValueError(f"a batch is up to 10000 records of {_CIFAR_RECORD} bytes, but one has {len(content)} bytes.")
    return np.frombuffer(content, np.uint8).reshape(-1, _CIFAR_RECORD)
