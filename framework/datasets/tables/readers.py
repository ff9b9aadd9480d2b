"""The readers of tables, which `Dataset` inherits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from framework._support.extras import require
from framework._support.files import PathLike
from framework.datasets.schema import Like
from framework.datasets.tables.options import TableOptions, Target, expected_names

if TYPE_CHECKING:
    from framework.datasets.tables.table import Table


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
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (folder / "fruit.csv").write_text("weight;fruit\n180,5;apple\n70,25;lime\n")
        >>> data = Dataset.from_csv(folder / "fruit.csv", target="fruit")
        >>> data["x"].tolist(), data.schema["classes"]
        ([[180.5], [70.25]], ['apple', 'lime'])
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables import csv_file

        expected = expected_names(target, options)
        table = csv_file.CsvFile(path, expected, delimiter, decimal, encoding, header_line, names)
        return cls._from_table(table, target, options)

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
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (folder / "points.jsonl").write_text('{"point": [1, 2], "label": "up"}\n')
        >>> Dataset.from_jsonl(folder / "points.jsonl", target="label")
        Dataset(1 rows; x: float32 (2,), y: int64 ())
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables import json_lines

        return cls._from_table(json_lines.JsonLines(path, encoding), target, options)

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
        >>> from framework import Dataset
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> pd.DataFrame({"point": [[1, 2], [3, 4]], "label": [0, 1]}).to_parquet(folder / "points.parquet")
        >>> Dataset.from_parquet(folder / "points.parquet", target="label")
        Dataset(2 rows; x: float32 (2,), y: int64 ())
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables import parquet

        return cls._from_table(parquet.Parquet(path), target, options)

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
        >>> from framework import Dataset
        >>> frame = pd.DataFrame({"colour": ["red", "green"], "price": [1.5, 2.5]})
        >>> Dataset.from_frame(frame, target="price")["x"].tolist()
        [[0.0, 1.0], [1.0, 0.0]]
        """
        require("pyarrow", "Reading tables")
        from framework.datasets.tables import table

        return cls._from_table(table.Frame(frame), target, options)

    @classmethod
    def _from_table(cls, table: "Table", target: Target, options: TableOptions) -> Self:
        from framework.datasets.tables import encoder

        fields, schema = encoder.encode_table(table, target, options)
        return cls(fields, mem_size=options.get("mem_size"), like=schema)
