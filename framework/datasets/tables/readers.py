"""The readers of tables, which `Dataset` inherits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from framework._support.extras import require
from framework._support.files import PathLike
from framework.datasets.schema import Like, Schema, schema_of
from framework.datasets.tables.options import SETTLED_BY_LIKE, TableOptions, Target, check_options, expected_names
from framework.errors import TableError

if TYPE_CHECKING:
    import pyarrow as pa
    from scipy import sparse

    from framework.datasets.tables.files import Examples
    from framework.datasets.tables.formats.held import HeldTable
    from framework.datasets.tables.inputs import TableInputs
    from framework.datasets.tables.table import Table

Decimal = Literal[".", ","] | None


class TableReaders(ABC):
    """Each reader opens a table and makes a dataset of it. pyarrow is imported only then."""

    @abstractmethod
    def __init__(self, x: Any, *, mem_size: float | None, like: Like = None) -> None: ...

    @classmethod
    def from_csv(
        cls,
        path: PathLike,
        target: Target = None,
        *,
        delimiter: str | None = None,
        decimal: Decimal = None,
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
            encoding: The text encoding. Most files that are not Unicode need it, such as "cp1252".
            header_line: The header's line, counted from 1.
            names: The columns' names, for a file with no header; with `header_line`, in place of the header's.
            options: Any of these.
                like: A dataset or a trained model whose column order, classes and categories this table takes. The
                    target may then be absent.
                categorical: Columns to take as categories whatever they hold.
                text: Columns of free text, which become the TF-IDF of their words and pairs of words.
                drop: Columns to leave out.
                separate: Columns that become fields of their own (weights, ids) and not part of "x".
                dates: Columns of dates with their formats, such as {"day": "%d/%m/%Y"}. ISO dates need none.
                skip: The lines to leave out, counted from 1; for a frame or Parquet, the rows, counted from 0.
                missing: What a missing input becomes: a number or its column's "mean". "drop" leaves out its row.
                    "flag" is "mean", with a further column at the end of "x" that is 1 where a number was missing.
                unknown: With "ignore", a category that `like` never saw gets all zeros in "x".
                max_categories: Take any text among the inputs for categories, and keep only so many of a column's.
                max_terms: Take any column of sentences for free text, and keep only so many of its words and pairs.
                totals: With "keep", a row that holds the sums of other rows is an example, and no error.
                dtype: The dtype of the floats, "float32" or "float64".
                mem_size: As for `Dataset`. A larger table is kept in a temporary file.

        Returns:
            A dataset with the `target` column in "y" and the others in "x".

        >>> import pathlib, tempfile
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (folder / "fruit.csv").write_text("weight;fruit\n180,5;apple\n70,25;lime\n")
        >>> data = Dataset.from_csv(folder / "fruit.csv", target="fruit")
        >>> data["x"].tolist(), data.schema["classes"]
        ([[180.5], [70.25]], ['apple', 'lime'])
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables.formats.csv_file import CsvFile

        layout = {"delimiter": delimiter, "encoding": encoding, "header_line": header_line, "names": names}
        return cls._from_table(
            partial(CsvFile, path, expected_names(target, options)), layout, target, decimal, options
        )

    @classmethod
    def from_excel(
        cls,
        path: PathLike,
        target: Target = None,
        *,
        sheet: str | int | None = None,
        decimal: Decimal = None,
        header_line: int | None = None,
        names: Sequence[str] | None = None,
        **options: Unpack[TableOptions],
    ) -> Self:
        """Read a table from a worksheet. A formula counts by the value that was saved with it.

        Args:
            path: An .xlsx file; or .xlsm, .xlsb, .xls or .ods.
            target: A column's name in any letter case, or a list of numeric columns.
            sheet: Its name, or its position from 0. By default, the only one that has the target.
            decimal: The decimal mark of numbers that were typed as text.
            header_line: The header's row, counted from 1.
            names: As for `from_csv`.
            options: As for `from_csv`.

        Returns:
            A dataset with the `target` column in "y" and the others in "x".

        >>> import pathlib, tempfile
        >>> import pandas as pd
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> pd.DataFrame({"weight": [180.5, 70], "fruit": ["apple", "lime"]}).to_excel(folder / "fruit.xlsx")
        >>> Dataset.from_excel(folder / "fruit.xlsx", target="fruit")["x"].tolist()
        [[180.5], [70.0]]
        """
        require("pyarrow", "Reading tables")
        require("python_calamine", "Reading Excel files", "python-calamine")
        from framework.datasets.tables.formats.excel import Worksheet

        layout = {"sheet": sheet, "header_line": header_line, "names": names}
        return cls._from_table(
            partial(Worksheet, path, expected_names(target, options)), layout, target, decimal, options
        )

    @classmethod
    def from_jsonl(
        cls,
        path: PathLike,
        target: Target = None,
        *,
        encoding: str | None = None,
        decimal: Decimal = None,
        **options: Unpack[TableOptions],
    ) -> Self:
        r"""Read a table from a file with a JSON object on each line, or one array of them. An absent key is a gap.

        Args:
            path: The file, plain or compressed by gzip, bzip2 or xz.
            target: A column's name in any letter case, or a list of numeric columns.
            encoding: As for `from_csv`.
            decimal: The decimal mark of numbers that are written as text.
            options: As for `from_csv`.

        Returns:
            A dataset with the `target` column in "y" and the others in "x".

        >>> import pathlib, tempfile
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (folder / "points.jsonl").write_text('{"point": [1, 2], "label": "up"}\n')
        >>> Dataset.from_jsonl(folder / "points.jsonl", target="label")
        Dataset(1 rows; x: float32 (2,), y: int64 ())
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables.formats.json_file import JsonFile

        return cls._from_table(partial(JsonFile, path), {"encoding": encoding}, target, decimal, options)

    @classmethod
    def from_parquet(
        cls, path: PathLike, target: Target = None, *, decimal: Decimal = None, **options: Unpack[TableOptions]
    ) -> Self:
        """Read a table from Parquet. A column of equally long lists gives that many numbers.

        Args:
            path: A file, or a folder of them. A subfolder such as `site=east` gives its rows that column.
            target: A column's name in any letter case, or a list of numeric columns.
            decimal: The decimal mark of numbers that are stored as text.
            options: As for `from_csv`.

        Returns:
            A dataset with the `target` column in "y" and the others in "x".

        >>> import pathlib, tempfile
        >>> import pandas as pd
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> pd.DataFrame({"point": [[1, 2], [3, 4]], "label": [0, 1]}).to_parquet(folder / "points.parquet")
        >>> Dataset.from_parquet(folder / "points.parquet", target="label")
        Dataset(2 rows; x: float32 (2,), y: int64 ())
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables.formats.parquet import Parquet

        return cls._from_table(partial(Parquet, path), {}, target, decimal, options)

    @classmethod
    def from_frame(
        cls,
        frame: object,
        target: Target = None,
        *,
        weights: ArrayLike | None = None,
        decimal: Decimal = None,
        **options: Unpack[TableOptions],
    ) -> Self:
        """Read a table that is in memory.

        Args:
            frame: A frame of pandas, whose index is not used, Polars or Arrow; or a dict of columns.
            target: A column's name in any letter case, or a list of numeric columns.
            weights: How many times each row counts, also for the means and categories. They become a field.
            decimal: The decimal mark of numbers that are held as text.
            options: As for `from_csv`.

        Returns:
            A dataset with the `target` column in "y" and the others in "x".

        >>> import pandas as pd
        >>> from framework import Dataset
        >>> frame = pd.DataFrame({"colour": ["red", "green"], "price": [1.5, 2.5]})
        >>> Dataset.from_frame(frame, target="price")["x"].tolist()
        [[0.0, 1.0], [1.0, 0.0]]
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables.formats.frame import table_of

        table = table_of(frame)
        checked = None if weights is None else np.bincount(table.places, _checked_weights(weights, len(table.places)))
        return cls._from_table(lambda: table, {}, target, decimal, options, checked)

    @classmethod
    def _from_table(
        cls,
        open_table: Callable[..., "Table"],
        layout: dict[str, Any],
        target: Target,
        decimal: Decimal,
        options: TableOptions,
        weights: np.ndarray | None = None,
    ) -> Self:
        """`layout` has the options that only this format has, for `open_table`."""
        from framework.datasets.tables.reading import read_table

        check_options(options)
        available = {*layout, "decimal", *TableOptions.__annotations__}
        if options.get("like") is not None:
            available -= set(SETTLED_BY_LIKE)
        try:
            source = read_table(open_table(**layout), target, options, decimal, weights)
        except TableError as error:
            raise error.advising(available) from None
        return cls(source, mem_size=options.get("mem_size"))


def read_columns(table: Any, kinds: Mapping[str, str], *, optional: Collection[str] = (), **options: Any) -> "pa.Table":
    """Read some columns of a frame or a file as the other readers do, and give their values instead of features.

    Args:
        table: A frame, a dict of columns, or the path of a file whose name ends as its format's do.
        kinds: The columns, each with its kind. "number" gives float64, with nulls for gaps. "key" gives text, as a
            dictionary. "time" gives timestamps in the table's zone, or int64 for whole numbers other than dates such as
            20241231. Text with several offsets from UTC gives UTC, and midnights with any offset give plain dates.
            "any" gives numbers, times or text. A gap in a key or a time is an error.
        optional: The columns that the table may lack.
        options: `dates`, `decimal` and `skip`, and what the format's own reader takes for a file's layout:
            `encoding`, `delimiter`, `header_line`, `names` and `sheet`.

    Returns:
        An Arrow table, whose columns are named as in `kinds`.

    >>> read_columns({"Day": ["31 Dec 2024"], "Sold": ["$1,200.50"]}, {"day": "time", "sold": "number"}).to_pylist()
    [{'day': datetime.datetime(2024, 12, 31, 0, 0), 'sold': 1200.5}]
    """
    require("pyarrow", "Reading tables")
    from framework.datasets.tables import columns

    return columns.read(table, kinds, optional, options)


def read_examples(path: PathLike, target: str, **options: Any) -> "Examples":
    """A file's inputs, which pass for a frame, and its targets."""
    require("pyarrow", "Reading tables")
    from framework.datasets.tables import files

    return files.read_examples(path, target, options)


def read_rows(path: PathLike, schema: Schema | None, further: Sequence[str], **options: Any) -> "HeldTable":
    """A file's rows to predict, which pass for a frame: the schema's columns, and `further` ones."""
    require("pyarrow", "Reading tables")
    from framework.datasets.tables import files

    return files.read_rows(path, schema, further, options)


def table_inputs(schema: Schema, fields: Collection[str]) -> "TableInputs":
    """What reads these fields of a model from frames and files, by its schema."""
    require("pyarrow", "Reading tables")
    from framework.datasets.tables.inputs import TableInputs

    return TableInputs(schema, fields)


def tfidf(table: Any, column: str, *, like: Like) -> "sparse.csr_array":
    """The TF-IDF of a column of free text as a sparse matrix, for vocabularies that are too large for "x".

    Args:
        table: A frame, or the path of a file.
        column: The column's name.
        like: The dataset, model or schema whose terms to count. They are `schema["kinds"][column]["terms"]`.

    >>> import pandas as pd
    >>> from framework import Dataset
    >>> train = Dataset.from_frame(pd.DataFrame({"note": ["Too late", "late, again", "fine"]}), text=["note"])
    >>> tfidf(pd.DataFrame({"note": ["on time", "LATE!"]}), "note", like=train).toarray().tolist()
    [[0.0], [1.0]]
    """
    schema = schema_of(like) or {}
    if schema.get("kinds", {}).get(column, {}).get("kind") != "text":
        raise ValueError(f"like= has no column of free text named {column!r}. Read it with text=[{column!r}].")
    return table_inputs(schema | {"columns": [column]}, ["x"]).tfidf(table)


def _checked_weights(weights: ArrayLike, rows: int) -> np.ndarray:
    array = np.array(weights, "float64")
    if array.shape != (rows,):
        raise ValueError(f"weights needs one number for each of the {rows} rows, but has the shape {array.shape}.")
    if (is_bad := ~np.isfinite(array) | (array < 0)).any():
        raise ValueError(f"weights holds {array[is_bad][0]} in row {is_bad.argmax()}. A weight is a number from 0 up.")
    return array
