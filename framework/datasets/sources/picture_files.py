"""Finding the pictures in a folder, so that none is left out unseen and no test set is taken for a class."""

import mimetypes
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from framework._support.extras import require
from framework._support.notices import warn
from framework.errors import HousekeepingWarning

_SUFFIXES = {
    *(".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".pnm", ".ppm", ".tif", ".tiff"),
    *(".apng", ".avif", ".bmp", ".gif", ".png", ".tga", ".webp"),
}
# Pillow knows these by their first bytes. Some of its other formats would match a file of any kind.
_SIGNED_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}
# The words for the parts of a dataset, each with the part that it means.
_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MOST_LEVELS = 32
_MOST_NAMED = 5  # in a warning


def picture_files(folder: Path) -> list[Path]:
    """The pictures' paths within `folder`, sorted."""
    pictures: list[Path] = []
    others: list[Path] = []
    for file in sorted(_walk(folder, Path(), frozenset())):
        (pictures if _is_picture(folder / file) else others).append(file)
    if not pictures:
        raise ValueError(f"The dataset is empty: {folder} holds no file that ends in {', '.join(sorted(_SUFFIXES))}.")
    used = {file.parts[0] for file in pictures}
    subfolders = sorted(path.name for path in folder.iterdir() if path.is_dir() and not _is_litter(path.name))
    passed_over = [f"{name}{os.sep}" for name in subfolders if name not in used]
    passed_over += [str(file) for file in others if len(file.parts) == 1 or file.parts[0] in used]
    if passed_over:
        listing = ", ".join(passed_over[:_MOST_NAMED]) + (" and others" if len(passed_over) > _MOST_NAMED else "")
        warn(f"{folder} also holds files or folders with no picture in them: {listing}.", HousekeepingWarning)
    return pictures


def refuse_parts(folder: Path, files: list[Path]) -> None:
    """Refuse folders such as `train` and `test`, which would be read as classes or mixed within a class."""
    children: dict[str, set[str]] = defaultdict(set)
    for file in files:
        if len(file.parts) > 1:
            children[file.parts[0]].update(file.parts[1:-1][:1])
    escape = "If they are no such parts, list the classes in like={'classes': [...]}."
    # `train` alone may be a class of vehicles. With only folders in it, or with no class beside it, it hardly is.
    is_one_enough = len(children) == 1 or all(len(file.parts) > 2 for file in files)
    if parts := _parts_among(children, is_one_enough):
        raise ValueError(
            f"{folder}: the folders {parts} look like parts of a dataset, and not like classes. Read each on its own, "
            f"as in from_images({str(folder / parts[-1])!r}). {escape}"
        )
    for name, inner in children.items():
        if parts := _parts_among(inner, is_one_enough=False):
            raise ValueError(
                f"{folder / name}: the folders {parts} look like parts of a dataset, and would be mixed. Put each "
                f"part's classes in a folder of its own, as in {Path(parts[-1], name)}. {escape}"
            )


def _parts_among(names: Collection[str], is_one_enough: bool) -> list[str]:
    """The names that stand for parts of a dataset, if at least half of them do."""
    meanings = {}
    for name in sorted(names):
        for word in re.findall("[a-z]+", name.lower()):
            if word in _PARTS:
                meanings[name] = _PARTS[word]
    is_split = len(set(meanings.values())) > 1 or is_one_enough
    return list(meanings) if is_split and 2 * len(meanings) >= len(names) else []


def _is_picture(path: Path) -> bool:
    """Whether a file is one of the dataset's pictures. A picture that may or may not be meant is refused."""
    if path.suffix.lower() in _SUFFIXES:
        if path.name.startswith("."):
            raise ValueError(f"{path} is a hidden picture. Take the dot off its name to use it, or move it out.")
        return True
    if _starts_as_a_picture(path):
        if not path.suffix:
            return True
        raise ValueError(f"{path} holds a picture, but is not named as one. Rename it to use it, or move it out.")
    media_type, _ = mimetypes.guess_type(f"file{path.suffix}")
    if media_type and media_type.startswith("image/"):
        raise ValueError(f"{path} is a picture in a format that is not read. Convert it to PNG, or move it out.")
    return False


def _starts_as_a_picture(path: Path) -> bool:
    pillow = require("PIL.Image", "Reading pictures", "Pillow")
    if not path.is_file():  # Opening a pipe would wait for ever.
        return False
    try:
        with pillow.open(path, formats=_SIGNED_FORMATS):
            return True
    except (OSError, ValueError, pillow.DecompressionBombError):  # A text may start with "BM" too.
        return False


def _is_litter(name: str) -> bool:
    """What systems and tools leave behind. A hidden picture is not, unless it is one of macOS's ._ files."""
    is_picture = Path(name).suffix.lower() in _SUFFIXES and not name.startswith("._")
    return name.lower() in _LITTER or (name.startswith(".") and not is_picture)


def _walk(root: Path, within: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, since datasets are often put together from them. `above` are the folders walked through."""
    folder = (root / within).resolve()
    if folder in above:
        raise ValueError(f"{root / within} links back to a folder that holds it. Remove the link.")
    if len(above) > _MOST_LEVELS:
        raise ValueError(f"{root / within} lies more than {_MOST_LEVELS} folders deep. Move its images up.")
    for entry in list(os.scandir(folder)):
        if _is_litter(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(root, within / entry.name, above | {folder})
        else:
            yield within / entry.name
