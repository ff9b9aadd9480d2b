"""The readers of arrays, pictures, sequences and other libraries' datasets, which `Dataset` inherits."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from framework._support.files import PathLike
from framework.datasets.schema import Like, schema_of, with_class_numbers
from framework.datasets.sources.array_files import read_idx, read_npy, read_npz
from framework.datasets.sources.choosing import examples_of
from framework.datasets.sources.columns import Column, by_name
from framework.datasets.sources.hdf5 import read_hdf5
from framework.datasets.sources.images import Images
from framework.datasets.sources.objects import Names
from framework.datasets.sources.sequences import Padded, Truncate
from framework.datasets.sources.series import Series, SeriesWindows
from framework.datasets.sources.stream import Batches, Stream

Paths = PathLike | Mapping[str, PathLike]


class Readers(ABC):
    """Each reader opens a source and makes a dataset of it."""

    @abstractmethod
    def __init__(self, x: Any, *, mem_size: float | None, like: Like = None) -> None: ...

    @classmethod
    def from_npy(cls, x: Paths, y: PathLike | None = None, *, like: Like = None, mem_size: float | None = None) -> Self:
        """Map .npy files into memory.

        Args:
            x: The file of the field "x", or a dict of field names and files.
            y: The file of the field "y".
            like: As for `Dataset`.
            mem_size: As for `Dataset`.

        Returns:
            A dataset with a field for each file.

        >>> import pathlib, tempfile
        >>> import numpy as np
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> np.save(folder / "x.npy", np.zeros((5, 3), "float32"))
        >>> Dataset.from_npy(folder / "x.npy")
        Dataset(5 rows; x: float32 (3,))
        """
        fields = {name: read_npy(path, mem_size) for name, path in by_name(x, y).items()}
        return cls(fields, mem_size=mem_size, like=like)

    @classmethod
    def from_idx(cls, x: Paths, y: PathLike | None = None, *, mem_size: float | None = None) -> Self:
        """Read files in MNIST's format, compressed or not.

        Args:
            x: The file of the field "x", or a dict of field names and files.
            y: The file of the field "y".
            mem_size: As for `Dataset`.

        Returns:
            A dataset with a field for each file.

        >>> import pathlib, tempfile
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (folder / "labels.idx").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 9]))
        >>> Dataset.from_idx({"y": folder / "labels.idx"})["y"]
        array([7, 9], dtype=uint8)
        """
        return cls({name: read_idx(path, mem_size) for name, path in by_name(x, y).items()}, mem_size=mem_size)

    @classmethod
    def from_npz(cls, path: PathLike, names: Names = None, *, like: Like = None, mem_size: float | None = None) -> Self:
        """Read the arrays of a .npz file.

        Args:
            path: The file.
            names: A list of the arrays to take, or a dict of field names and arrays. By default, all.
            like: As for `Dataset`.
            mem_size: As for `Dataset`. A larger array is unpacked into a temporary file.

        Returns:
            A dataset with a field for each array.

        >>> import pathlib, tempfile
        >>> import numpy as np
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> np.savez(folder / "data.npz", images=np.zeros((5, 3), "uint8"), labels=np.arange(5))
        >>> Dataset.from_npz(folder / "data.npz", {"x": "images", "y": "labels"})
        Dataset(5 rows; x: uint8 (3,), y: int64 ())
        """
        return cls(read_npz(path, names, mem_size), mem_size=mem_size, like=like)

    @classmethod
    def from_hdf5(
        cls, path: PathLike, names: Names = None, *, like: Like = None, mem_size: float | None = None
    ) -> Self:
        """Open the arrays of an HDF5 file. Their rows are read when they are needed.

        netCDF's packed numbers are unpacked, and its gaps become NaN.

        Args:
            path: The file.
            names: A list of the arrays to take, or a dict of field names and arrays. By default, all.
            like: As for `Dataset`.
            mem_size: As for `Dataset`.

        Returns:
            A dataset with a field for each array.

        >>> import pathlib, tempfile
        >>> import h5py
        >>> import numpy as np
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> with h5py.File(folder / "data.h5", "w") as file:
        ...     file["train/images"] = np.zeros((5, 3), "uint8")
        >>> Dataset.from_hdf5(folder / "data.h5", {"x": "train/images"})
        Dataset(5 rows; x: uint8 (3,))
        """
        return cls(read_hdf5(path, names), mem_size=mem_size, like=like)

    @classmethod
    def from_images(
        cls,
        folder: PathLike,
        *,
        size: tuple[int, int] | None = None,
        mode: Literal["RGB", "RGBA", "L"] | None = None,
        background: int | None = None,
        frame: int | None = None,
        like: Like = None,
        mem_size: float | None = None,
    ) -> Self:
        """Read a folder of images, in the order of their paths.

        Args:
            folder: Holds a subfolder for each class, or only images.
            size: (height, width) to resize to. Without it, all must have one size.
            mode: "RGB" by default; "L" is grey.
            background: The grey that shows through transparent pixels, from 0 to 255. By default, white.
            frame: Which to take, counted from 0, of a file with several frames. By default such a file is refused.
            like: A dataset or a trained model whose classes, size, mode, background and frame to take.
            mem_size: As for `Dataset`.

        Returns:
            A dataset with uint8 images, channels last, in "x". With subfolders it has their class numbers in "y".

        >>> import pathlib, tempfile
        >>> from PIL import Image
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> (folder / "pets/cat").mkdir(parents=True)
        >>> Image.new("RGB", (40, 30)).save(folder / "pets/cat/1.png")
        >>> Dataset.from_images(folder / "pets", size=(8, 8))
        Dataset(1 rows; x: uint8 (8, 8, 3), y: int64 ())
        """
        images = Images(folder, size=size, mode=mode, background=background, frame=frame, like=schema_of(like))
        return cls(images, mem_size=mem_size)

    @classmethod
    def from_sequences(
        cls,
        x: Column,
        y: Column = None,
        *,
        length: int | None = None,
        truncate: Truncate = None,
        pad: float = 0,
        like: Like = None,
        mem_size: float | None = None,
    ) -> Self:
        """Pad sequences of unequal length at the end.

        Args:
            x: The sequences, or a dict of fields whose first holds them.
            y: The field "y". It, or any other field, is padded with 0 if it has a value for each step.
            length: The steps to pad to; by default the longest sequence's.
            truncate: Whether a longer sequence loses its "start" or its "end". By default it is an error.
            pad: The value of the first field's padding.
            like: As for `Dataset`.
            mem_size: As for `Dataset`.

        Returns:
            A dataset with these fields, and a field "mask" that is 1 for real steps.

        >>> import numpy as np
        >>> from framework import Dataset
        >>> Dataset.from_sequences([[5, 6, 7], [8]], [0, 1])[1]
        {'x': array([8, 0, 0]), 'y': np.int64(1), 'mask': array([1., 0., 0.], dtype=float32)}
        """
        fields, schema = with_class_numbers(by_name(x, y), schema_of(like))
        return cls(Padded(fields, length, truncate, pad), mem_size=mem_size, like=schema)

    @classmethod
    def from_series(
        cls,
        series: Series,
        lookback: int,
        horizon: int,
        *,
        past: Series | None = None,
        known: Series | None = None,
        static: ArrayLike | None = None,
        starts: ArrayLike | None = None,
        partial: bool = False,
        mem_size: float | None = None,
    ) -> Self:
        """Slide a window over time series. Windows are gathered as they are needed, and are split in time order.

        Args:
            series: An array with time on its first axis, or a list of them. NaN is a gap.
            lookback: The steps before a window's origin, which are the field "x".
            horizon: The steps from its origin on, which are the field "y".
            past: Covariates with a value for each step, given as `series` is. The field "past" has their `lookback`.
            known: Covariates that are known in advance. The field "known" has their `lookback + horizon` steps.
            static: An entry for each series, for the field "static".
            starts: The number of each series' first step, on a clock that all share. By default, all end together.
            partial: Whether to keep the windows that have gaps or reach past their series, so that every step but the
                first is an origin. What is missing is 0, as are its marks in "observed" for "x" and "weights" for "y".
            mem_size: As for `Dataset`.

        Returns:
            A dataset of windows, by series and then by time. The field "series" has the number of each one's series.

        >>> from framework import Dataset
        >>> windows = Dataset.from_series([[1, 2, 3, 4], [7, 8, 9]], lookback=2, horizon=1)
        >>> windows["x"].tolist(), windows["y"].tolist()
        ([[1, 2], [2, 3], [7, 8]], [[3], [4], [9]])
        """
        windows = SeriesWindows(
            series, lookback, horizon, past=past, known=known, static=static, starts=starts, partial=partial
        )
        return cls(windows, mem_size=mem_size)

    @classmethod
    def from_rows(
        cls, source: object, names: Names = None, *, repeatable: bool = False, mem_size: float | None = None
    ) -> Self:
        """Read another library's dataset, such as PyTorch's or Hugging Face's.

        Args:
            source: An object with a length and either `[i]` for one example or `get_batch(i)` for one batch. Each
                is a dict, a tuple or an array. An iterable of examples, or a function that gives one for each pass,
                becomes a stream that a Trainer batches and shuffles.
            names: Picks a dict's keys or names a tuple's parts, which are "x" and "y" by default. A dict of
                field names and keys renames them.
            repeatable: A promise that each example is the same at every reading. The rows may then be kept in a
                `MemoryStore`, which is far faster. Otherwise they are read in each epoch, in case the object augments
                them. A list needs no promise.
            mem_size: As for `Dataset`.

        Returns:
            A dataset whose fields have the dtypes and shapes of the first example.

        >>> from framework import Dataset
        >>> Dataset.from_rows([([0.5, 1.5], 0), ([2.5, 3.5], 1)], names=["point", "label"])
        Dataset(2 rows; point: float64 (2,), label: int64 ())
        """
        return cls(examples_of(source, names, repeatable), mem_size=mem_size)

    @classmethod
    def from_stream(
        cls,
        batches: Batches,
        names: Names = None,
        *,
        varying: Sequence[str] = (),
        repeatable: bool = False,
        mem_size: float | None = None,
    ) -> Self:
        """Use batches as they come. A Trainer's `batch_size` and `shuffle` do not apply to them.

        Args:
            batches: An iterable of batches, or a function that gives a new one for each pass.
            names: As for `from_rows`.
            varying: Fields whose second axis (time) differs from batch to batch. Each shape is compiled once.
            repeatable: A promise that every pass gives the same batches, so that a run can resume exactly.
            mem_size: The bytes that batches read ahead may take.

        Returns:
            A dataset with no length and no row numbers.

        >>> import numpy as np
        >>> from framework import Dataset
        >>> Dataset.from_stream(lambda: ((np.zeros((8, 3)), np.arange(8)) for _ in range(10)))
        Dataset(a stream; x: float64 (3,), y: int64 ())
        """
        return cls(Stream(batches, names, varying=varying, repeatable=repeatable), mem_size=mem_size)
