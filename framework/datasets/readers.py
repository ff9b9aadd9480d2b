"""`Dataset.from_csv` and its siblings. Each makes a source for the same two stores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from framework._support.files import PathLike
from framework.datasets.array_files import Names, read_hdf5, read_idx, read_npy, read_npz
from framework.datasets.images import Images
from framework.datasets.objects import Batches, Examples
from framework.datasets.schema import schema_of, with_class_numbers
from framework.datasets.sequences import Padded, Truncate
from framework.datasets.source import by_name
from framework.datasets.stream import Stream
from framework.datasets.tables.csv_file import CsvFile
from framework.datasets.tables.encoding import TableOptions, Target, encode_table, expected_names
from framework.datasets.tables.table import Frame, Parquet, Table

Paths = PathLike | Mapping[str, PathLike]


class Readers:
    if TYPE_CHECKING:

        def __init__(self, x: Any, *, mem_size: float | None = None, like: Any = None) -> None: ...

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
        """A table in a text file, gzipped or not: "y" is the `target` column and "x" holds the others.

        Text labels become class numbers, named in `schema["classes"]`, and other columns of text become one-hot
        columns of "x". The first five options are worked out from the file, and an error names any that cannot be.

        Args:
            target: A column's name in any letter case, or a list of numeric columns.
            delimiter: What separates cells.
            decimal: The decimal mark.
            encoding: The text encoding.
            header_line: The header's line, counted from 1.
            names: The columns' names, for a file with no header; with `header_line`, in place of the header's.
            like: A dataset or a trained model whose column order, classes and categories this table takes. The
                target may then be absent.
            categorical: Columns to take as categories whatever they hold.
            drop: Columns to leave out.
            separate: Columns that become fields of their own (weights, ids for an embedding) and not part of "x".
            missing: What a missing input becomes: a number or its column's "mean". "drop" leaves out its row.
            unknown: With "ignore", a category that `like` never saw gets all zeros in "x".
            dtype: Of the floats.
            mem_size: As for `Dataset`. A larger table is encoded into a temporary file.
        """
        table = CsvFile(
            path,
            expected_names(target, options),
            delimiter=delimiter,
            decimal=decimal,
            encoding=encoding,
            header_line=header_line,
            names=names,
        )
        return cls._from_table(table, target, options)

    @classmethod
    def from_parquet(cls, path: PathLike, target: Target = None, **options: Unpack[TableOptions]) -> Self:
        """A Parquet file, with the options of `from_csv`. A column of equally long lists gives that many numbers."""
        return cls._from_table(Parquet(path), target, options)

    @classmethod
    def from_frame(cls, frame: Any, target: Target = None, **options: Unpack[TableOptions]) -> Self:
        """A pandas DataFrame or an Arrow table, with the options of `from_csv`. The index is not used."""
        return cls._from_table(Frame(frame), target, options)

    @classmethod
    def from_npy(cls, x: Paths, y: PathLike | None = None, *, like: Any = None, mem_size: float | None = None) -> Self:
        """One .npy file for each field, mapped into memory: `x` and `y`, or a dict of field names and paths."""
        return cls({name: read_npy(path) for name, path in by_name(x, y).items()}, mem_size=mem_size, like=like)

    @classmethod
    def from_idx(cls, x: Paths, y: PathLike | None = None, *, mem_size: float | None = None) -> Self:
        """One file in MNIST's format for each field, gzipped or not, named as for `from_npy`."""
        return cls({name: read_idx(path, mem_size) for name, path in by_name(x, y).items()}, mem_size=mem_size)

    @classmethod
    def from_npz(cls, path: PathLike, names: Names = None, *, like: Any = None, mem_size: float | None = None) -> Self:
        """The arrays of a .npz file: all, those in the list `names`, or `names={"x": "images", ...}` renamed."""
        return cls(read_npz(path, names, mem_size), mem_size=mem_size, like=like)

    @classmethod
    def from_hdf5(cls, path: PathLike, names: Names = None, *, like: Any = None, mem_size: float | None = None) -> Self:
        """The arrays of an HDF5 file, chosen as for `from_npz`: `names={"x": "train/images", "y": "train/labels"}`."""
        return cls(read_hdf5(path, names), mem_size=mem_size, like=like)

    @classmethod
    def from_images(
        cls,
        folder: PathLike,
        *,
        size: tuple[int, int] | None = None,
        mode: Literal["RGB", "RGBA", "L"] | None = None,
        like: Any = None,
        mem_size: float | None = None,
    ) -> Self:
        """uint8 images, channels last, in the order of their paths. Each subfolder is a class; with none, no "y".

        Args:
            size: (height, width) to resize to. Without it, all must have one size.
            mode: "RGB" by default; "L" is grey.
            like: A dataset or a trained model whose classes, size and mode to take.
        """
        images = Images(folder, size, mode, schema_of(like))
        return cls(images, mem_size=mem_size, like=images.schema)

    @classmethod
    def from_sequences(
        cls,
        x: Any,
        y: Any = None,
        *,
        length: int | None = None,
        truncate: Truncate = None,
        pad: float = 0,
        like: Any = None,
        mem_size: float | None = None,
    ) -> Self:
        """Sequences of unequal length, padded at the end, with a field "mask" that is 1 for real steps.

        `x` holds the sequences, or is a dict whose first field does. Any other field with a value for each step is
        padded with 0.

        Args:
            length: The steps to pad to; by default the longest sequence's.
            truncate: Whether a longer sequence loses its "start" or its "end". By default it is an error.
            pad: The value of the first field's padding.

        >>> from framework.datasets import Dataset
        >>> Dataset.from_sequences([[5, 6, 7], [8]], [0, 1])[1]
        {'x': array([8, 0, 0]), 'y': np.int64(1), 'mask': array([1., 0., 0.], dtype=float32)}
        """
        fields, schema = with_class_numbers(by_name(x, y), schema_of(like))
        return cls(Padded(fields, length, truncate, pad), mem_size=mem_size, like=schema)

    @classmethod
    def from_rows(cls, source: Any, names: Sequence[str] | None = None, *, mem_size: float | None = None) -> Self:
        """An object with a length and either `[i]` for one example or `get_batch(i)` for one batch.

        PyTorch and Hugging Face datasets are such objects. Each item is a dict, an array or a tuple; `names` picks
        a dict's keys or names a tuple's parts, which are "x" and "y" by default.
        """
        return cls((Batches if hasattr(source, "get_batch") else Examples)(source, names), mem_size=mem_size)

    @classmethod
    def from_stream(
        cls,
        batches: Iterable[Any] | Callable[[], Iterable[Any]],
        names: Sequence[str] | None = None,
        *,
        varying: Sequence[str] = (),
        repeatable: bool = False,
        mem_size: float | None = None,
    ) -> Self:
        """Batches with no length: an iterable, or a function that gives a new one for each pass.

        They are used as they come, so a Trainer's `batch_size` and `shuffle` do not apply.

        Args:
            names: As for `from_rows`.
            varying: Fields whose second axis (time) differs from batch to batch. Each shape is compiled once.
            repeatable: A promise that every pass gives the same batches, so that a run can resume exactly.
        """
        return cls(Stream(batches, names, varying, repeatable), mem_size=mem_size)

    @classmethod
    def _from_table(cls, table: Table, target: Target, options: TableOptions) -> Self:
        fields, schema = encode_table(table, target, options)
        return cls(fields, mem_size=options.get("mem_size"), like=schema)
