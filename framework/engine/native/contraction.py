"""Sums of products over any axes of two arrays, described to the kernel as grids of offsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from framework.engine.native import library
from framework.engine.types import Value
from framework.engine.windows import Ints


@dataclass(frozen=True)
class Grid:
    """The offsets start + i * steps[0] + j * steps[1] + ..., with the last index running fastest."""

    counts: Sequence[int] = ()
    steps: Sequence[int] = ()
    start: int = 0

    def __mul__(self, inner: "Grid") -> "Grid":
        """All of `inner`, for each of these offsets."""
        return Grid([*self.counts, *inner.counts], [*self.steps, *inner.steps], self.start + inner.start)

    def encoded(self) -> list[int]:
        """As the kernel reads it, with as few axes as give the same offsets."""
        counts, steps = [1], [0]
        for count, step in zip(self.counts, self.steps, strict=True):
            if counts[-1] == 1 or steps[-1] == count * step:
                counts[-1], steps[-1] = counts[-1] * count, step
            elif count > 1:
                counts.append(count)
                steps.append(step)
        return [self.start, len(counts), *counts, *steps]


def run(count: int, step: int = 1) -> Grid:
    return Grid([count], [step])


def strides(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


class Product(NamedTuple):
    """For each group, c (rows, columns) = a (rows, depth) b (depth, columns). The columns of c are consecutive."""

    a_groups: Grid
    b_groups: Grid
    c_groups: Grid
    a_rows: Grid
    c_rows: Grid
    a_depth: Grid
    b_depth: Grid
    b_columns: Grid

    def c_entries(self) -> Grid:
        return self.c_groups * self.c_rows * run(prod(self.b_columns.counts))


class Padding(NamedTuple):
    """The zeros that are read before and after an array of `shape`, on each axis."""

    shape: Ints
    before: Ints
    after: Ints

    @property
    def padded(self) -> Ints:
        return tuple(map(sum, zip(*self, strict=True)))

    def encoded(self) -> list[int]:
        """As the kernel reads it: the axes after the last one with zeros are joined to that."""
        axes = [axis for axis, (size, padded) in enumerate(zip(self.shape, self.padded, strict=True)) if padded > size]
        if not axes:
            return []
        last, inner = axes[-1], prod(self.shape[axes[-1] + 1 :])
        return [size for row in (self.shape, self.before, self.padded) for size in (*row[:last], row[last] * inner)]


def contract(
    a: Value,
    b: Value,
    shape: Ints,
    products: Sequence[Product],
    padding: Padding | None = None,
    *,
    overlapping: int = 0,
    shortcut: Sequence[int] = (),
    rounds: bool = False,
) -> Value:
    """An array of `shape` that the products fill. What they leave out is zero.

    With `padding`, the offsets in `a` are those of the padded array, and each of its grids must ascend. With
    `overlapping`, each run of that many rows may reach an entry several times, and it gets their sum. `shortcut`
    names a faster method for the same result, which the kernel tries first. With `rounds`, it multiplies in
    bfloat16, and either the rows or the depth of `a` must be consecutive.
    """
    numbers = [number for product in products for grid in product for number in grid.encoded()]
    clear = overlapping > 0 or sum(prod(product.c_entries().counts) for product in products) < prod(shape)
    attributes: dict[str, Any] = {"products": numbers, "padding": padding.encoded() if padding else []}
    attributes |= {"clear": clear, "overlapping": overlapping, "shortcut": shortcut, "rounds": rounds}
    return library.call("contract", [shape], a, b, **attributes)[0]
