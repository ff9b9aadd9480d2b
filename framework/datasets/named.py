"""Well-known datasets, the old pickled splits, and a toy."""

import tarfile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from framework._support.files import PathLike
from framework.datasets.array_files import read_idx, reading
from framework.datasets.dataset import Dataset
from framework.datasets.download import Remote, data_folder, fetch, is_intact
from framework.weights.pickles import read_pickle


class _Published(NamedTuple):
    name: str
    url: str
    files: tuple[Remote, ...]
    classes: tuple[str, ...]
    debian_package: str | None = None


_INSTALLED = Path("/usr/share/datasets")
_MNIST = _Published(
    "mnist",
    "https://ossci-datasets.s3.amazonaws.com/mnist",
    (
        Remote(
            "train-images-idx3-ubyte.gz", 9912422, "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
        ),
        Remote("train-labels-idx1-ubyte.gz", 28881, "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"),
        Remote(
            "t10k-images-idx3-ubyte.gz", 1648877, "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
        ),
        Remote("t10k-labels-idx1-ubyte.gz", 4542, "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"),
    ),
    tuple("0123456789"),
)
_FASHION = _Published(
    "fashion-mnist",
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
    (
        Remote(
            "train-images-idx3-ubyte.gz", 26421880, "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
        ),
        Remote("train-labels-idx1-ubyte.gz", 29515, "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"),
        Remote(
            "t10k-images-idx3-ubyte.gz", 4422102, "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
        ),
        Remote("t10k-labels-idx1-ubyte.gz", 5148, "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"),
    ),
    ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    "dataset-fashion-mnist",
)
_CIFAR = _Published(
    "cifar-10",
    "https://www.cs.toronto.edu/~kriz",
    (Remote("cifar-10-binary.tar.gz", 170052171, "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"),),
    ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
)
_CIFAR_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_CIFAR_RECORD = 1 + 3 * 32 * 32


def mnist(
    folder: PathLike | None = None, *, download: bool = True, mirror: str | None = None, mem_size: float | None = None
) -> tuple[Dataset, Dataset]:
    """MNIST's `(train, test)`: uint8 images of shape (28, 28, 1) and labels 0 to 9 (LeCun, Cortes and Burges).

    Args:
        folder: Holds the four IDX files, gzipped or not. Without it they come from the cache.
        download: Whether a missing file may be downloaded into the cache.
        mirror: The address of a folder to download from in place of the usual one.
    """
    return _idx_pair(_MNIST, folder, download, mirror, mem_size)


def fashion_mnist(
    folder: PathLike | None = None, *, download: bool = True, mirror: str | None = None, mem_size: float | None = None
) -> tuple[Dataset, Dataset]:
    """Fashion-MNIST's `(train, test)` (Xiao, Rasul and Vollgraf, 2017), laid out and found as `mnist` is.

    Debian's package dataset-fashion-mnist is used if it is installed.
    """
    return _idx_pair(_FASHION, folder, download, mirror, mem_size)


def cifar10(
    folder: PathLike | None = None, *, download: bool = True, mirror: str | None = None, mem_size: float | None = None
) -> tuple[Dataset, Dataset]:
    """CIFAR-10's `(train, test)`: uint8 images of shape (32, 32, 3) (Krizhevsky, 2009), found as `mnist` is.

    `folder` holds cifar-10-binary.tar.gz, or the unpacked files of the binary or the Python version.
    """
    batches = _cifar_batches(_cached(_CIFAR, download, mirror) if folder is None else Path(folder).expanduser())
    train, test = (
        _labelled(_CIFAR, part[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy(), part[:, 0], mem_size)
        for part in (np.concatenate(batches[:-1]), batches[-1])
    )
    return train, test


def pickled_splits(path: PathLike, *, mem_size: float | None = None) -> tuple[Dataset, ...]:
    """The `(train, valid, test)` of a file such as mnist.pkl.gz, where each is `(x, y)`. No code in it is run."""
    parts = read_pickle(path)
    if not (isinstance(parts, list | tuple) and parts and all(_is_pair(part) for part in parts)):
        raise ValueError(f"{path} does not hold (train, valid, test) with a pair (x, y) for each.")
    return tuple(Dataset(x, y, mem_size=mem_size) for x, y in parts)


def spirals(rows: int = 600, *, classes: int = 3, noise: float = 0.03, seed: int = 0) -> Dataset:
    """A toy that no straight line separates: points in the plane, on one spiral arm for each class.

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


def _cached(published: _Published, download: bool, mirror: str | None) -> Path:
    folder = data_folder() / published.name
    for remote in published.files:
        if is_intact(folder / remote.name, remote):
            continue
        url = f"{(mirror or published.url).rstrip('/')}/{remote.name}"
        try:
            if not download:
                raise OSError("download=False")
            fetch(url, folder / remote.name, remote)
        except OSError as error:
            package = f"install Debian's {published.debian_package}, " if published.debian_package else ""
            raise FileNotFoundError(
                f"{folder} has no intact {remote.name}, and it was not downloaded from {url} ({error}). Either "
                f"{package}pass another address as mirror=, or get {', '.join(r.name for r in published.files)} "
                "yourself and pass the folder that holds them."
            ) from error
    return folder


def _idx_pair(
    published: _Published, folder: PathLike | None, download: bool, mirror: str | None, mem_size: float | None
) -> tuple[Dataset, Dataset]:
    if folder is None:
        installed = _INSTALLED / published.name
        found = published.debian_package and all((installed / file.name).is_file() for file in published.files)
        folder = installed if found else _cached(published, download, mirror)
    paths = []
    for file in published.files:
        plain = file.name.removesuffix(".gz")
        paths.append(_first_file(Path(folder).expanduser(), [file.name, plain, plain.replace("-idx", ".idx")]))
    x, y, x_test, y_test = (read_idx(path, mem_size) for path in paths)
    return _labelled(published, x[..., None], y, mem_size), _labelled(published, x_test[..., None], y_test, mem_size)


def _first_file(folder: Path, names: list[str]) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(
        f"{folder} holds none of {', '.join(names)}. Pass the folder that does, or none to use the cache."
    )


def _cifar_batches(folder: Path) -> list[np.ndarray]:
    """The six batches, each a matrix whose rows are a label and then the red, green and blue planes."""
    archive = _CIFAR.files[0].name
    layouts = ["{}.bin", "{}", "cifar-10-batches-bin/{}.bin", "cifar-10-batches-py/{}"]
    paths = [_first_file(folder, [archive, *(layout.format(name) for layout in layouts)]) for name in _CIFAR_BATCHES]
    if paths[0].name != archive:
        return [_cifar_file(path) for path in paths]
    found = {}
    with reading(paths[0], "CIFAR-10"):
        try:
            with tarfile.open(paths[0], "r|gz") as tar:
                for member in tar:
                    if (name := Path(member.name).stem) in _CIFAR_BATCHES and member.isfile():
                        found[name] = _cifar_records(tar.extractfile(member))
        except tarfile.TarError as error:
            raise ValueError(error) from error
        if missing := [name for name in _CIFAR_BATCHES if name not in found]:
            raise ValueError(f"it lacks {missing[0]}.bin.")
    return [found[name] for name in _CIFAR_BATCHES]


def _cifar_file(path: Path) -> np.ndarray:
    if path.suffix == ".bin":
        with reading(path, "CIFAR-10"), path.open("rb") as file:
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
