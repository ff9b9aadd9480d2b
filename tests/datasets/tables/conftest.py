import pytest

from framework import Dataset


@pytest.fixture
def read(tmp_path):
    """Write a file with this text or these bytes, and read it."""

    def read(content, reader=Dataset.from_csv, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return reader(path, **options)

    return read


@pytest.fixture
def column(read):
    """The features of a CSV file's one input, which has these cells."""

    def column(cells, **options):
        text = "value,y\n" + "".join(f'"{cell}",{row % 2}\n' for row, cell in enumerate(cells))
        return read(text, target="y", **options)["x"]

    return column
