"""A file as blocks of decoded lines."""

import codecs
import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import chardet

from framework._support.files import PathLike
from framework.datasets.schema import brief
from framework.datasets.sources.files import opened
from framework.errors import TableError

LONGEST_ROW = 16 << 20
_BLOCK_CHARACTERS = 1 << 20
_ENCRYPTED = 1  # The flag of a zip archive's member.
# A table is no prose, so chardet gives even a right code page a low score. Wrong ones were seen to score up to 0.03.
_LEAST_CONFIDENCE = 0.05
_NAME_THE_ENCODING = "encoding=, such as 'cp1252' for a file from Windows in a Western language"


class TextFile:
    """A text file, compressed or not. `kind` is what it should hold, for messages."""

    def __init__(self, path: PathLike, kind: str, encoding: str | None) -> None:
        self.path = path
        self.kind = kind
        self.encoding = encoding or _detect_encoding(path, kind)

    @contextmanager
    def characters(self) -> Iterator[io.TextIOWrapper]:
        """The open file. Bytes that cannot be decoded become surrogates, so that their line can be named."""
        with _unpacked(self.path, self.kind) as file, io.TextIOWrapper(file, self.encoding, "surrogateescape") as text:
            yield text

    def whole(self) -> str:
        with self.characters() as text:
            content = text.read()
        self._check(content, 1)
        return content

    def lines(self) -> Iterator[str]:
        return (line for block in self.blocks() for line in io.StringIO(block))

    def blocks(self, skip: int = 0, least: int = 0) -> Iterator[str]:
        """The text after `skip` lines, in blocks of `least` characters or more that each end in a line feed."""
        line = skip + 1
        for block, is_cut in self._decoded(skip, max(least, _BLOCK_CHARACTERS)):
            self._check(block, line)
            line += block.count("\n")
            if is_cut:
                raise TableError(f"{self.path}, line {line} has over {LONGEST_ROW} characters.")
            if "\ufeff" in block or "\x1a" in block:
                # Joining files leaves their byte-order marks at the starts of lines, and DOS ends a file in Ctrl-Z.
                block = re.sub("(?m)^[\ufeff\x1a]+", "", block)
            if block:
                yield block.removesuffix("\n") + "\n"

    def _decoded(self, skip: int, size: int) -> Iterator[tuple[str, bool]]:
        """Each block, and whether its last line is too long to have been read whole."""
        with self.characters() as text:
            for _ in itertools.islice(text, skip):
                pass
            while block := text.read(size):
                rest = text.readline(LONGEST_ROW)
                yield block + rest, len(rest) == LONGEST_ROW

    def _check(self, block: str, first_line: int) -> None:
        is_plain = block.isascii() and "\0" not in block  # Many times faster than the search.
        if not is_plain and (bad := re.search("[\0\udc80-\udcff]", block)):
            line = first_line + block.count("\n", 0, bad.start())
            problem = "holds a NUL character" if bad[0] == "\0" else f"is not {self.encoding} text"
            raise TableError(
                f"{self.path}, line {line} {problem}. Mend the line, or save the file with the encoding UTF-8.",
                encoding=_NAME_THE_ENCODING,
            )


@contextmanager
def _unpacked(path: PathLike, kind: str) -> Iterator[IO[bytes]]:
    """As `opened`, or the one file in a zip archive. Only its name tells such an archive from a workbook."""
    with opened(path, kind, zipfile.BadZipFile, NotImplementedError) as file:
        if Path(path).suffix.lower() != ".zip":
            yield file
            return
        with zipfile.ZipFile(file) as archive:
            # macOS adds hidden files of its own.
            members = [one for one in archive.infolist() if not (one.is_dir() or Path(one.filename).name[:1] == ".")]
            if len(members) != 1:
                names = brief([member.filename for member in members])
                raise ValueError(f"it holds {len(members)} files, {names}. Unpack it, and read one of them.")
            if members[0].flag_bits & _ENCRYPTED:
                raise ValueError("it needs a password. Unpack it first.")
            with archive.open(members[0]) as member:
                yield member


def _detect_encoding(path: PathLike, kind: str) -> str:
    detector = chardet.UniversalDetector(encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False)
    with _unpacked(path, kind) as file:
        while not detector.done and (block := file.read(_BLOCK_CHARACTERS)):
            detector.feed(block)
    found = detector.close()
    if found["encoding"] is None:
        raise TableError(
            f"{path} does not look like text, but like {found['mime_type']}. Save it as {kind}, or use the reader of "
            "its format, such as Dataset.from_excel.",
            encoding="encoding= if it is text",
        )
    if found["confidence"] < _LEAST_CONFIDENCE:
        raise TableError(
            f"{path} is not Unicode, and its text does not show which encoding it has. Save it as UTF-8.",
            encoding=_NAME_THE_ENCODING,
        )
    # chardet stops before the end of a long file. ASCII is the part of UTF-8 that it has seen until then.
    name = codecs.lookup(found["encoding"]).name
    return "utf-8" if name == "ascii" else name
