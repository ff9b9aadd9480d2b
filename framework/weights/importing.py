"""Importing another library's weights into a model, by name."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from framework._support.files import PathLike
from framework.engine import Shared
from framework.weights.assignment import LoadReport, assign, compare
from framework.weights.foreign import read_file
from framework.weights.keras_files import Arrays
from framework.weights.layouts import Plan, Rename, planned

_BLOCK = 1 << 16


class _HasVariables(Protocol):
    def named_variables(self) -> dict[str, Shared]: ...


@dataclass(frozen=True)
class ImportReport(LoadReport):
    """What `import_weights` set and skipped. Printed, it has a line for each array.

    Args:
        loaded: The paths of the variables that were set.
        skipped: For each path that was left out, the reason.
        details: For each loaded path, the array's name in the source, its shape and magnitude, and what was changed.

    >>> print(ImportReport(("W",), {}, {"W": "from arr_0: (3, 2) float32"}))
    W  from arr_0: (3, 2) float32
    Loaded 1, skipped 0.
    """

    details: Mapping[str, str]

    def __str__(self) -> str:
        width = max(map(len, self.details), default=0)
        return "".join(f"{path:{width}}  {line}\n" for path, line in self.details.items()) + super().__str__()


def import_weights(
    model: _HasVariables,
    source: PathLike | Mapping[str, np.ndarray],
    *,
    rename: Rename | None = None,
    flip_kernels: bool | Collection[str] = False,
    channels_first: bool | Collection[str] = False,
    flattened: Mapping[str, Sequence[int]] | None = None,
    strict: bool = True,
    layout: Literal["torch", "keras"] | None = None,
    in_order: bool | None = None,
) -> ImportReport:
    """Set a built model's variables from another library's weights, by name. An error leaves the model unchanged.

    Args:
        model: A built model or layer.
        source: A dict of arrays, or a file that `read_arrays` reads. `~` is expanded.
        rename: A dict or a function that gives the model's path for a name in the source, or None to leave that array
            out. A name that the dict lacks is its own path. With `layout`, a dict may also rename whole layers.
        flip_kernels: The paths of the kernels whose spatial axes are reversed, as Theano's convolution did. True means
            every variable with three axes or more.
        channels_first: The paths of the kernels to turn from (outputs, inputs, *spatial) to (*spatial, inputs,
            outputs), or True for all of them.
        flattened: For each matrix that took flattened channels-first maps, the (channels, *spatial) of those maps. Its
            rows are put in channels-last order.
        strict: Whether an array or a variable without a match is an error. If not, it is skipped and reported.
        layout: "torch" or "keras": the library whose names, axes and gate orders the arrays have. They are converted
            for each built-in layer.
        in_order: With `layout`, whether layers are paired in order rather than by name. By default they are if both
            models are plain chains, and `rename` moves nothing.

    Returns:
        An `ImportReport`.

    >>> from framework import Sequential
    >>> from framework.layers import Dense
    >>> model = Sequential([Dense(2, bias=False)]).build(np.zeros((1, 3)))
    >>> import_weights(model, {"arr_0": np.ones((3, 2))}, rename={"arr_0": "layers.0.W"}).loaded
    ('layers.0.W',)
    >>> print(import_weights(model, {"0.weight": np.ones((2, 3))}, layout="torch"))
    layers.0.W  from 0.weight: (3, 2) float64, mean size 1, largest 1, transposed
    Loaded 1, skipped 0.
    """
    title = "The dict of arrays" if isinstance(source, Mapping) else str(source)
    _check_layout(layout, in_order, bool(channels_first or flip_kernels))
    found, is_ordered = _arrays_of(source)
    variables = model.named_variables()
    if layout is None:
        plan = Plan()
        for path, name in _origins(list(found), rename, title).items():
            plan.add(path, found[name], name)
    else:
        plan = planned(model, found, layout, rename, in_order=in_order, is_ordered=is_ordered, strict=strict)
        _check_fit(variables, plan, title, strict)
    arrays = plan.arrays
    turned = _kernels(channels_first, arrays, variables, "channels_first")
    flipped = _kernels(flip_kernels, arrays, variables, "flip_kernels")
    for path in turned:
        arrays[path] = arrays[path].transpose(*range(2, arrays[path].ndim), 1, 0)
    for path in flipped:
        arrays[path] = np.flip(arrays[path], tuple(range(arrays[path].ndim - 2)))
    if channels_first:
        # A bias kept as (1, channels, 1, 1), ready to broadcast.
        vectors = [path for path in arrays if path in variables and variables[path].ndim == 1]
        arrays |= {path: arrays[path].ravel() for path in vectors if arrays[path].size in arrays[path].shape}
    if flattened is None:
        kernels = _kernels(True, arrays, variables, "layout") if layout == "torch" else turned
        _refuse_flattened([path for path in variables if path in arrays], kernels, arrays)
    for path, maps in (flattened or {}).items():
        arrays[path] = _rows_channels_last(path, arrays.get(path), tuple(maps))
    report = assign(variables, arrays, source=title, strict=strict)
    changes = {"channels last": turned, "flipped": flipped, "rows reordered": flattened or {}}
    details = {}
    for path in report.loaded:
        done = [plan.changes[path], *(change for change, paths in changes.items() if path in paths)]
        details[path] = _describe(plan.origins[path], arrays[path], list(filter(None, done)))
    return ImportReport(report.loaded, {**report.skipped, **plan.needless}, details)


def _check_layout(layout: str | None, in_order: bool | None, turns_kernels: bool) -> None:
    if layout not in ("torch", "keras", None):
        raise ValueError(f"import_weights: layout is 'torch', 'keras' or None, not {layout!r}.")
    if layout is None and in_order is not None:
        raise ValueError("import_weights: in_order pairs layers, so it needs layout='torch' or 'keras'.")
    if layout is not None and turns_kernels:
        raise ValueError(f"layout={layout!r} turns the kernels itself. Leave out channels_first and flip_kernels.")


def _arrays_of(source: PathLike | Mapping[str, np.ndarray]) -> Arrays:
    if isinstance(source, Mapping):
        return Arrays({name: np.asarray(array) for name, array in source.items()}, True)
    return read_file(source)


def _check_fit(variables: dict[str, Shared], plan: Plan, title: str, strict: bool) -> None:
    try:
        compare(variables, plan.arrays, source=title, strict=strict)
    except ValueError as error:
        remedy = "To pair layers of other names, give rename={'theirs': 'ours'} or in_order=True."
        raise ValueError(f"{error}\n{remedy}") from None


def _origins(names: list[str], rename: Rename | None, title: str) -> dict[str, str]:
    """The name in the source of each path."""
    if isinstance(rename, Mapping) and (unknown := [name for name in rename if name not in names]):
        raise ValueError(f"rename has {unknown}, which are not in the source. {title} holds {names}.")
    origins: dict[str, str] = {}
    for name in names:
        path = rename(name) if callable(rename) else (rename or {}).get(name, name)
        if path in origins:
            raise ValueError(f"Both {origins[path]!r} and {name!r} would go to {path}. Rename one of them to None.")
        if path is not None:
            origins[path] = name
    return origins


def _kernels(
    choice: bool | Collection[str], arrays: dict[str, np.ndarray], variables: dict[str, Shared], option: str
) -> list[str]:
    kernels = [
        path for path, variable in variables.items() if path in arrays and arrays[path].ndim == variable.ndim > 2
    ]
    if isinstance(choice, bool):
        return kernels if choice else []
    chosen = [choice] if isinstance(choice, str) else list(choice)
    if unknown := [path for path in chosen if path not in kernels]:
        raise ValueError(f"{option} lists {unknown}, but the kernels that are being imported are {kernels}.")
    return [path for path in kernels if path in chosen]


def _refuse_flattened(paths: list[str], kernels: list[str], arrays: dict[str, np.ndarray]) -> None:
    """A matrix after a convolution fits in either order of its rows, and in the wrong one predicts nonsense."""
    channels = 0
    for path in paths:
        if path in kernels:
            channels = arrays[path].shape[-1]
        elif arrays[path].ndim == 2:
            rows = len(arrays[path])
            if 1 < channels < rows and rows % channels == 0:
                raise ValueError(
                    f"{path} seems to take {channels} flattened maps of {rows // channels} values, whose order changes "
                    f"with the channels. Pass flattened={{{path!r}: ({channels}, height, width)}}, or flattened={{}} "
                    "if it does not."
                )
            channels = 0


def _rows_channels_last(path: str, matrix: np.ndarray | None, maps: tuple[int, ...]) -> np.ndarray:
    if matrix is None:
        raise ValueError(f"flattened lists {path}, but no array goes there. Use the model's path, after renaming.")
    if matrix.shape[:1] != (math.prod(maps),):
        raise ValueError(f"flattened gives {path} {math.prod(maps)} rows, as {maps}, but its shape is {matrix.shape}.")
    return np.moveaxis(matrix.reshape(*maps, -1), 0, -2).reshape(matrix.shape)


def _describe(name: str, array: np.ndarray, changes: list[str]) -> str:
    entries = array.ravel(order="K")
    finite, total, largest = 0, 0.0, 0.0
    for start in range(0, entries.size, _BLOCK):  # so that a large array is not copied whole
        sizes = np.abs(entries[start : start + _BLOCK]).astype("float64")
        sizes = sizes[np.isfinite(sizes)]
        finite, total, largest = finite + sizes.size, total + sizes.sum(), sizes.max(initial=largest)
    magnitude = f"mean size {total / max(finite, 1):.3g}, largest {largest:.3g}"
    faults = [f"{array.size - finite} NOT FINITE"] if finite < array.size else []
    return ", ".join([f"from {name}: {array.shape} {array.dtype}", magnitude, *changes, *faults])
