"""`Dataset`: named fields of rows, the readers that make one, and the store that suits its size."""

import copy
import hashlib
import json
from collections.abc import Generator, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, Self, Unpack, overload

import numpy as np
import pytensor
from numpy.typing import ArrayLike

from framework._support.arguments import count
from framework._support.extras import require
from framework._support.files import PathLike
from framework.datasets.schema import Like, Schema, check_schema, schema_of, with_class_numbers, with_frames_in_order
from framework.datasets.sources.array_files import read_hdf5, read_idx, read_npy, read_npz
from framework.datasets.sources.columns import Column, Columns, by_name
from framework.datasets.sources.files import memory_budget
from framework.datasets.sources.images import Images
from framework.datasets.sources.objects import Items, Names, class_names, has_items
from framework.datasets.sources.sequences import Padded, Truncate
from framework.datasets.sources.source import Batch, Field, Source, Subset, field_of, row_numbers
from framework.datasets.sources.stream import Batches, Stream
from framework.datasets.splits import fold_numbers, split_rows
from framework.datasets.stores.memory import MemoryStore
from framework.datasets.stores.online import OnlineStore
from framework.datasets.stores.order import Epoch, Window
from framework.datasets.stores.storage import Storage, crc32s, pieces
from framework.datasets.tables.options import TableOptions, Target, expected_names
from framework.engine import Shared, place

Paths = PathLike | Mapping[str, PathLike]


class Dataset:
    """Named fields with one row per example.

    A field is anything with a length and rows: an array, a memory map, an HDF5 dataset. Fields keep their dtypes.

    Args:
        x: The field "x", or a dict of fields by name. Alone, it may also be what `from_rows` or `from_stream` takes.
        y: The field "y". Text labels become class numbers, which `schema["classes"]` names.
        mem_size: Data of up to this many bytes goes in a `MemoryStore`, and more in an `OnlineStore` that keeps to
            this budget. By default, a quarter of the device's free memory.
        static: Arrays with no row per example, such as a lookup table. Every batch gets them whole.
        like: A dataset or a trained model whose `schema` to take, so that text labels get the same numbers as there,
            and a frame's columns the same order.

    >>> data = Dataset(np.zeros((100, 4), "float32"), np.arange(100) % 2)
    >>> data
    Dataset(100 rows; x: float32 (4,), y: int64 ())
    >>> data[:3]["y"]
    array([0, 1, 0])
    """

    def __init__(
        self,
        x: Column,
        y: Column = None,
        *,
        mem_size: float | None = None,
        static: Mapping[str, ArrayLike] | None = None,
        like: Like = None,
    ) -> None:
        memory_budget(mem_size)  # A bad value is refused now, and not when the store is made.
        source, self.schema = _source(x, y, schema_of(like))
        if source.size == 0 or not source.fields:
            raise ValueError(f"The dataset is empty: it has 0 rows of the fields {list(source.fields)}.")
        if strange := [name for name in source.fields if not isinstance(name, str)]:
            raise TypeError(f"Fields are named by strings, not by {strange[0]!r}.")
        if twice := [name for name in static or {} if name in source.fields]:
            raise ValueError(f"{twice[0]!r} names both a field and a static array. Rename one.")
        self.static = {name: _static(name, np.asarray(values)) for name, values in (static or {}).items()}
        self._static_crcs = _crcs_of(self.static)
        self.storage = Storage(source, self.static, mem_size)

    @classmethod
    def from_csv(
        cls,
        path: PathLike,
        target: Target = None,
        *,
        delimiter: str | None = None,
        decimal: Literal[".", ","] | None = None,
        encoding: str | None = None,
        header_line: int | None = None,
        names: Sequence[str] | None = None,
        **options: Unpack[TableOptions],
    ) -> Self:
        r"""Read a table from a text file.

        Text labels become class numbers, named in `schema["classes"]`, and other columns of text become one-hot
        columns of "x". The delimiter, decimal mark, encoding and header are worked out from the file unless given.

        Args:
            path: The file, plain or compressed by gzip, bzip2 or xz.
            target: A column's name in any letter case, or a list of numeric columns.
            delimiter: The character that separates cells. " " stands for any run of spaces and tabs.
            decimal: The decimal mark.
            encoding: The text encoding. Without it, a file that is not Unicode is read as cp1252, with a warning.
            header_line: The header's line, counted from 1.
            names: The columns' names, for a file with no header; with `header_line`, in place of the header's.
            options: Any of these.
                like: A dataset or a trained model whose column order, classes and categories this table takes. The
                    target may then be absent.
                categorical: Columns to take as categories whatever they hold.
                drop: Columns to leave out.
                separate: Columns that become fields of their own (weights, ids) and not part of "x".
                dates: Columns of dates with their formats, such as {"day": "%d/%m/%Y"}. ISO dates need none.
                skip: The lines to leave out, counted from 1; for a frame or Parquet, the rows, counted from 0.
                missing: What a missing input becomes: a number or its column's "mean". "drop" leaves out its row.
                    "flag" is "mean", with a further column at the end of "x" that is 1 where a number was missing.
                unknown: With "ignore" or "warn", a category that `like` never saw gets all zeros in "x".
                max_categories: Take any text among the inputs for categories, and keep only so many of a column's.
                dtype: The dtype of the floats, "float32" or "float64".
                mem_size: As for `Dataset`. A larger table is encoded into a temporary file.

        Returns:
            A dataset with the `target` column in "y" and the others in "x".

        >>> import pathlib, tempfile
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (folder / "fruit.csv").write_text("weight;fruit\n180,5;apple\n70,25;lime\n")
        >>> data = Dataset.from_csv(folder / "fruit.csv", target="fruit")
        >>> data["x"].tolist(), data.schema["classes"]
        ([[180.5], [70.25]], ['apple', 'lime'])
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables import csv_file, encoder

        expected = expected_names(target, options)
        table = csv_file.CsvFile(path, expected, delimiter, decimal, encoding, header_line, names)
        fields, schema = encoder.encode_table(table, target, options)
        return cls(fields, mem_size=options.get("mem_size"), like=schema)

    @classmethod
    def from_jsonl(
        cls, path: PathLike, target: Target = None, *, encoding: str | None = None, **options: Unpack[TableOptions]
    ) -> Self:
        r"""Read a table from a file with a JSON object on each line. A key that a line lacks is a missing cell.

        Args:
            path: The file, plain or compressed by gzip, bzip2 or xz.
            target: A column's name in any letter case, or a list of numeric columns.
            encoding: As for `from_csv`.
            options: As for `from_csv`.

        Returns:
            A dataset with the `target` column in "y" and the others in "x".

        >>> import pathlib, tempfile
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (folder / "points.jsonl").write_text('{"point": [1, 2], "label": "up"}\n')
        >>> Dataset.from_jsonl(folder / "points.jsonl", target="label")
        Dataset(1 rows; x: float32 (2,), y: int64 ())
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables import encoder, json_lines

        fields, schema = encoder.encode_table(json_lines.JsonLines(path, encoding), target, options)
        return cls(fields, mem_size=options.get("mem_size"), like=schema)

    @classmethod
    def from_parquet(cls, path: PathLike, target: Target = None, **options: Unpack[TableOptions]) -> Self:
        """Read a table from Parquet. A column of equally long lists gives that many numbers.

        Args:
            path: A file, or a folder of them. A subfolder such as `site=east` gives its rows that column.
            target: A column's name in any letter case, or a list of numeric columns.
            options: As for `from_csv`.

        Returns:
            A dataset with the `target` column in "y" and the others in "x".

        >>> import pathlib, tempfile
        >>> import pandas as pd
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> pd.DataFrame({"point": [[1, 2], [3, 4]], "label": [0, 1]}).to_parquet(folder / "points.parquet")
        >>> Dataset.from_parquet(folder / "points.parquet", target="label")
        Dataset(2 rows; x: float32 (2,), y: int64 ())
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables import encoder, parquet

        fields, schema = encoder.encode_table(parquet.Parquet(path), target, options)
        return cls(fields, mem_size=options.get("mem_size"), like=schema)

    @classmethod
    def from_frame(cls, frame: object, target: Target = None, **options: Unpack[TableOptions]) -> Self:
        """Read a table that is in memory.

        Args:
            frame: A pandas DataFrame, whose index is not used, or any table with Arrow's stream interface.
            target: A column's name in any letter case, or a list of numeric columns.
            options: As for `from_csv`.

        Returns:
            A dataset with the `target` column in "y" and the others in "x".

        >>> import pandas as pd
        >>> frame = pd.DataFrame({"colour": ["red", "green"], "price": [1.5, 2.5]})
        >>> Dataset.from_frame(frame, target="price")["x"].tolist()
        [[0.0, 1.0], [1.0, 0.0]]
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables import encoder, table

        fields, schema = encoder.encode_table(table.Frame(frame), target, options)
        return cls(fields, mem_size=options.get("mem_size"), like=schema)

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

        Args:
            path: The file.
            names: A list of the arrays to take, or a dict of field names and arrays. By default, all.
            like: As for `Dataset`.
            mem_size: As for `Dataset`.

        Returns:
            A dataset with a field for each array.

        >>> import pathlib, tempfile
        >>> import h5py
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
        like: Like = None,
        mem_size: float | None = None,
    ) -> Self:
        """Read a folder of images, in the order of their paths.

        Args:
            folder: Holds a subfolder for each class, or only images.
            size: (height, width) to resize to. Without it, all must have one size.
            mode: "RGB" by default; "L" is grey.
            background: The grey that shows through transparent pixels, from 0 to 255. By default, white.
            like: A dataset or a trained model whose classes, size, mode and background to take.
            mem_size: As for `Dataset`.

        Returns:
            A dataset with uint8 images, channels last, in "x". With subfolders it has their class numbers in "y".

        >>> import pathlib, tempfile
        >>> from PIL import Image
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> (folder / "pets/cat").mkdir(parents=True)
        >>> Image.new("RGB", (40, 30)).save(folder / "pets/cat/1.png")
        >>> Dataset.from_images(folder / "pets", size=(8, 8))
        Dataset(1 rows; x: uint8 (8, 8, 3), y: int64 ())
        """
        images = Images(folder, size, mode, background, schema_of(like))
        return cls(images, mem_size=mem_size, like=images.schema)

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

        >>> Dataset.from_sequences([[5, 6, 7], [8]], [0, 1])[1]
        {'x': array([8, 0, 0]), 'y': np.int64(1), 'mask': array([1., 0., 0.], dtype=float32)}
        """
        fields, schema = with_class_numbers(by_name(x, y), schema_of(like))
        return cls(Padded(fields, length, truncate, pad), mem_size=mem_size, like=schema)

    @classmethod
    def from_rows(cls, source: object, names: Names = None, *, mem_size: float | None = None) -> Self:
        """Read another library's dataset, such as PyTorch's or Hugging Face's.

        Args:
            source: An object with a length and either `[i]` for one example or `get_batch(i)` for one batch. Each
                is a dict, a tuple or an array. An iterable of examples, or a function that gives one for each pass,
                becomes a stream that a Trainer batches and shuffles.
            names: Picks a dict's keys or names a tuple's parts, which are "x" and "y" by default. A dict of
                field names and keys renames them.
            mem_size: As for `Dataset`.

        Returns:
            A dataset whose fields have the dtypes and shapes of the first example.

        >>> Dataset.from_rows([([0.5, 1.5], 0), ([2.5, 3.5], 1)], names=["point", "label"])
        Dataset(2 rows; point: float64 (2,), label: int64 ())
        """
        schema = _with_class_names(None, source, names)
        if has_items(source):
            return cls(Items(source, names), mem_size=mem_size, like=schema)
        if not (isinstance(source, Iterable) or callable(source)):
            raise TypeError(f"from_rows takes examples by number or in turn, but a {type(source).__name__} gives none.")
        if getattr(source, "batch_sampler", None) is not None:
            raise TypeError("A DataLoader gives batches. Pass it to Dataset.from_stream, or its dataset to from_rows.")
        return cls(Stream(source, names, (), repeatable=False, single=True), mem_size=mem_size, like=schema)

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

        >>> Dataset.from_stream(lambda: ((np.zeros((8, 3)), np.arange(8)) for _ in range(10)))
        Dataset(a stream; x: float64 (3,), y: int64 ())
        """
        return cls(Stream(batches, names, varying, repeatable), mem_size=mem_size)

    @property
    def fields(self) -> dict[str, Field]:
        """The dtype and the shape of one row, for each field.

        >>> Dataset(np.zeros((5, 3))).fields
        {'x': Field(dtype='float64', shape=(3,))}
        """
        return dict(self.storage.source.fields)

    @property
    def size(self) -> int | None:
        """The number of rows, or None for a stream.

        >>> Dataset(np.zeros((5, 3))).size
        5
        """
        return self.storage.source.size

    @property
    def store(self) -> MemoryStore | OnlineStore:
        """Where the rows are kept for training. `mem_size` chooses it on first use.

        >>> type(Dataset(np.zeros((5, 3)), mem_size=100).store).__name__
        'OnlineStore'
        """
        return self.storage.store

    @property
    def resumes_exactly(self) -> bool:
        """Whether a run resumed in mid-epoch gets the batches that it would have got.

        >>> Dataset(np.zeros(5)).resumes_exactly, Dataset.from_stream([np.zeros(5)]).resumes_exactly
        (True, False)
        """
        return self.size is not None or self.storage.source.repeatable

    @property
    def is_on_device(self) -> bool:
        """Whether every window of every epoch takes its rows from the same arrays, which stay on the device."""
        return isinstance(self.store, MemoryStore)

    @property
    def own_batch_size(self) -> int | None:
        """For a stream of ready batches, the rows in its first. Otherwise None: the Trainer's `batch_size` applies."""
        source = self.storage.source
        return source.batch_rows if isinstance(source, Stream) and not source.single else None

    def rows_per_epoch(self, batch_size: int) -> int:
        """Count the rows in an epoch. For data from `together`, those of all the datasets count, repeats too.

        Args:
            batch_size: The rows in a batch.
        """
        return len(self)

    def window_of(self, batch: Batch) -> Window:
        """Make a window of one batch.

        Args:
            batch: Arrays for some or all of this dataset's fields.
        """
        lengths = {name: len(values) if values.ndim else 0 for name, values in batch.items()}
        if len(set(lengths.values())) > 1 or 0 in lengths.values():
            raise ValueError(
                f"Each field of a batch needs the same number of rows, 1 or more, but they have {lengths}."
            )
        rows = np.arange(max(lengths.values()))[None]
        return Window(batch, rows, rows)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_source" in state:  # A pickle of release 0.1.0.
            parent, static = state.pop("_parent"), state["static"]
            storage = Storage(state.pop("_source"), static, state.pop("_mem_size"), parent and parent.storage)
            if "store" in state:  # It holds the values that replace() gave.
                storage.store = state.pop("store")
            state |= {"storage": storage, "_static_crcs": _crcs_of(static)}
        vars(self).update(state)

    def __len__(self) -> int:
        if self.size is None:
            raise TypeError("A stream has no length and no row numbers: its batches can only be read in turn.")
        return self.size

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}: {dtype} {shape}" for name, (dtype, shape) in self.fields.items())
        return f"Dataset({'a stream' if self.size is None else f'{self.size} rows'}; {fields})"

    @overload
    def __getitem__(self, key: str) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: int | slice | Sequence[int] | np.ndarray) -> Batch: ...
    def __getitem__(self, key: Any) -> np.ndarray | Batch:
        """A copy of one whole field (`data["y"]`), or of every field of some rows (`data[:5]`)."""
        if isinstance(key, str) and key not in self.fields:
            raise KeyError(f"The dataset has no field {key!r}. Its fields are: {', '.join(self.fields)}.")
        size, source = len(self), self.storage.current()
        if isinstance(key, str):
            source = source.narrowed(key)
            return np.concatenate([source.read(rows)[key] for rows in pieces(source)])
        if isinstance(key, Integral):
            row = int(key) + size if -size <= int(key) < 0 else int(key)
            return {name: values[0] for name, values in self[[row]].items()}
        return {name: np.array(values) for name, values in source.take(row_numbers(key, size)).items()}

    def subset(self, rows: slice | Sequence[int] | np.ndarray) -> "Dataset":
        """Pick some rows. Nothing is copied.

        Args:
            rows: A slice, row numbers or a boolean mask.

        Returns:
            The dataset of those rows, in that order.

        >>> Dataset(np.arange(10, 20)).subset([3, 0])["x"]
        array([13, 10])
        """
        index, whole = row_numbers(rows, len(self)), self.storage
        if not index.size:
            raise ValueError(f"The subset is empty: it picks none of the dataset's {len(self)} rows.")
        assert isinstance(whole.source, Source)
        part = copy.copy(self)
        part.storage = Storage(Subset(whole.source, index), whole.static, whole.mem_size, parent=whole)
        return part

    def split(
        self, *held_out: float, seed: int | None = 0, stratify: str | None = None, groups: str | ArrayLike | None = None
    ) -> tuple["Dataset", ...]:
        """Hold out parts of the data. Nothing is copied.

        Args:
            held_out: The size of each part: a fraction, or a number of rows.
            seed: Chooses the rows. With None the parts are the last rows, as a time series needs.
            stratify: A field of labels whose classes keep their proportions in every part.
            groups: A field, or an array with a value for each row. Rows with the same value stay in one part, so
                sizes and proportions are only as near as whole groups allow.

        Returns:
            The remaining rows, and then each held-out part.

        >>> data = Dataset(np.zeros((100, 4)), np.arange(100) % 2)
        >>> [len(part) for part in data.split(0.2, 10, stratify="y")]
        [70, 20, 10]
        """
        labels = None if stratify is None else self[stratify]
        groups = self[groups] if isinstance(groups, str) else groups
        return tuple(self.subset(rows) for rows in split_rows(len(self), held_out, seed, labels, groups))

    def folds(
        self, k: int, *, seed: int | None = 0, stratify: str | None = None, groups: str | ArrayLike | None = None
    ) -> list[tuple["Dataset", "Dataset"]]:
        """Divide the data for cross-validation. Nothing is copied.

        Args:
            k: The number of folds.
            seed: Chooses the rows. With None each fold is a run of neighbouring rows.
            stratify: A field of labels whose classes keep their proportions in every fold.
            groups: A field, or an array with a value for each row. Rows with the same value stay in one fold.

        Returns:
            `k` pairs `(train, valid)`. Every row is in one `valid`, and in the `train` of all the other pairs.

        >>> [valid["x"].tolist() for train, valid in Dataset(np.arange(5)).folds(2, seed=None)]
        [[0, 1, 2], [3, 4]]
        """
        labels = None if stratify is None else self[stratify]
        groups = self[groups] if isinstance(groups, str) else groups
        numbers = fold_numbers(len(self), k, seed, labels, groups)
        return [(self.subset(numbers != fold), self.subset(numbers == fold)) for fold in range(k)]

    def batches(self, batch_size: int) -> int | None:
        """Count the batches in an epoch.

        Args:
            batch_size: The rows in a batch.

        Returns:
            Their number, the short last one included; None for a stream.

        >>> Dataset(np.zeros(10)).batches(4)
        3
        """
        return None if self.size is None else -(-self.size // batch_size)

    def windows(
        self, batch_size: int, *, seed: int | None, epoch: int = 0, start: int = 0, share: tuple[int, int] = (0, 1)
    ) -> Generator[Window, None, None]:
        """Give one epoch's batches, as a Trainer gets them.

        Args:
            batch_size: The rows in a batch.
            seed: With `epoch`, decides the order. With None the rows come as they are stored.
            epoch: The epoch's number, counted from 0.
            start: The number of the first batch to give.
            share: `(rank, count)`: give only that process's part of each batch that divides by `count`.

        Returns:
            A generator of windows, each of equally long batches. Close it if you leave it early.

        >>> [window.rows.tolist() for window in Dataset(np.zeros(5)).windows(2, seed=None)]
        [[[0, 1], [2, 3]], [[4]]]
        """
        if start < 0 or not 0 <= share[0] < share[1]:
            raise ValueError(f"start must be 0 or more and share a rank below a count, not {start} and {share}.")
        return self.store.feed.windows(Epoch(count(batch_size, "batch_size"), seed, epoch, start, *share))

    def shuffling(self, batch_size: int) -> str:
        """Say how an epoch is shuffled. Two runs that agree on this and on the seed see the same batches.

        Args:
            batch_size: The rows in a batch.

        Returns:
            "exact", "none" for a stream of batches, or a phrase with the sizes of a partial shuffle.

        >>> Dataset(np.zeros(10)).shuffling(4)
        'exact'
        """
        return self.store.feed.shuffling(batch_size)

    def fingerprint(self) -> str:
        """Hash the size, the fields and a sample of 64 rows as first given. `checksum` reads every row.

        Returns:
            32 hexadecimal digits, which are the same in either store.

        >>> Dataset(np.arange(5)).fingerprint() == Dataset(np.arange(5), mem_size=0).fingerprint()
        True
        """
        layout, source = json.dumps([self.size, sorted(self.fields.items())]).encode(), self.storage.source
        sample = b"" if isinstance(source, Stream) else source.identity()
        return hashlib.sha256(layout + sample).hexdigest()[:32]

    def checksum(self) -> str:
        """Hash all the rows and static arrays as first given. The rows are read at the first call only.

        Images count by their names, file sizes and labels. Streams and other libraries' objects, which may be slow
        or random, count only by their size and fields.

        Returns:
            32 hexadecimal digits, which are the same in either store.

        >>> x = np.zeros((1000, 4))
        >>> Dataset(x, np.arange(1000) == 500).checksum() == Dataset(x, np.arange(1000) == 501).checksum()
        False
        """
        summary = json.dumps([self.size, self.fields, self.storage.crcs, self._static_crcs], sort_keys=True)
        return hashlib.sha256(summary.encode()).hexdigest()[:32]


def _static(name: str, array: np.ndarray) -> Shared:
    array = array.astype(field_of(name, array).dtype)
    return pytensor.shared(place(array), name=name, borrow=True, shape=array.shape)


def _crcs_of(static: dict[str, Shared]) -> dict[str, int]:
    return crc32s([{name: array.get_value(borrow=True) for name, array in static.items()}])


def _source(x: Column, y: Column, schema: Schema | None) -> tuple[Source | Stream, Schema | None]:
    """The source that the arguments of `Dataset` stand for, and the schema with any classes of text labels."""
    if isinstance(x, Source | Stream):
        return x, schema
    if hasattr(x, "iloc") and hasattr(x, "columns") and isinstance(y, str):
        raise TypeError(f"To take the column {y!r} as the target, use Dataset.from_frame(frame, target={y!r}).")
    is_field = hasattr(x, "__array__") or hasattr(x, "dtype") or isinstance(x, str | bytes | range | Mapping)
    is_list_of_rows = isinstance(x, list | tuple) and not (x and isinstance(x[0], Mapping))
    if y is None and not (is_field or is_list_of_rows):
        if has_items(x):
            return Items(x, None), _with_class_names(schema, x, None)
        if isinstance(x, Iterable) or callable(x):
            return Stream(x, None, (), repeatable=False, single=None), _with_class_names(schema, x, None)
    fields, frames = with_frames_in_order(by_name(x, y), schema)
    fields, schema = with_class_numbers(fields, schema)
    return Columns(fields), (schema or {}) | frames if frames else schema


def _with_class_names(like: Schema | None, source: object, names: Names) -> Schema | None:
    """`like`, or else a schema with the names that another library's dataset has for its classes."""
    if not (classes := class_names(source, names)):
        return like
    check_schema({"classes": classes}, like, "This dataset")
    return (like or {}) | {"classes": classes}
