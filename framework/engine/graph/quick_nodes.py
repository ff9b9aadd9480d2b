"""Sparing PyTensor two chores that it repeats for every node, which take a third of the time of building a graph.

Each gives exactly what PyTensor's own code gives, and runs that code for whatever it has not seen before.
"""

import inspect
from collections.abc import Sequence
from functools import cache
from types import CodeType, FrameType

import pytensor
from pytensor.graph import utils
from pytensor.tensor.elemwise import DimShuffle

from framework._support.recent import keep

Frame = tuple[str, int, str, str | None]  # a file, the number of a line, a function, and the line's text

_MOST_FRAMES = 4096
_plain_extract_stack = utils.simple_extract_stack
_frames: dict[tuple[int, int], tuple[Frame, CodeType]] = {}  # with the code, so that no other gets its id
_shuffle = DimShuffle(input_ndim=0, new_order=())


def _load_c_code(op: DimShuffle, files: object) -> None:
    """Each new DimShuffle would read and parse its file of C again."""
    op.func_codes = list(_shuffle.func_codes)
    op.code_sections = dict(_shuffle.code_sections)


def _extract_stack(f: FrameType | None = None, limit: int | None = None, skips: Sequence[str] = ()) -> list[Frame]:
    """The lines that lead to a new variable. PyTensor would look up the text of each, even of those that it skips."""
    f = f or inspect.currentframe().f_back  # type: ignore[union-attr]
    if limit is None:
        return _plain_extract_stack(f, limit, skips)
    skipped = tuple(skips or ())
    while f and limit and _is_skipped(f.f_code.co_filename, skipped):
        f = f.f_back
    frames: list[Frame] = []
    while f and len(frames) < limit:
        place = id(f.f_code), f.f_lasti
        known = _frames.get(place) or keep(_frames, place, (_plain_extract_stack(f, 1)[0], f.f_code), _MOST_FRAMES)
        frames.append(known[0])
        f = f.f_back
    return frames[::-1]


@cache
def _is_skipped(file: str, skips: tuple[str, ...]) -> bool:
    return "tests" not in file and any(part in file for part in skips)


# Only in the release whose code these mirror, which is the last for Python 3.11.
if pytensor.__version__.startswith("3.0."):
    utils.simple_extract_stack = _extract_stack
    DimShuffle.load_c_code = _load_c_code
