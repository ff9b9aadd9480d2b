"""Importing another library's weights into a model, by name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from framework._support.files import PathLike
from framework.engine import Shared
from framework.weights import flattening, keras_settings, keras_wiring, kernels
from framework.weights.assignment import LoadReport, assign, compare
from framework.weights.contents import Contents
from framework.weights.foreign import read_file
from framework.weights.model_graph import ModelGraph, built_in_classes, graph_of, layer_at, parent_of
from framework.weights.pairing import targets_in
from framework.weights.plans import Plan, Planner, Rename, plan_as_they_are

_OUR_EPS = 1e-5  # the default of our norms, where Keras's is 1e-3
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
    flip_kernels: bool | Collection[str] | None = None,
    channels_first: bool | Collection[str] = False,
    flattened: Mapping[str, Sequence[int] | None] | None = None,
    strict: bool = True,
    layout: Literal["torch", "keras"] | None = None,
    in_order: bool | None = None,
    compare_settings: bool = True,
) -> ImportReport:
    """Set a built model's variables from another library's weights, by name. An error leaves the model unchanged.

    Args:
        model: A built model or layer.
        source: A dict of arrays, or a file that `read_arrays` reads. `~` is expanded.
        rename: A dict or a function that gives the model's path for a name in the source, or None to leave that array
            out. A name that the dict lacks is its own path. With `layout`, a dict may also rename whole layers.
        flip_kernels: The paths of the kernels whose spatial axes are reversed, as Theano's convolution did. True means
            every variable with three axes or more. It must be given with `channels_first`.
        channels_first: The paths of the kernels to turn from (outputs, inputs, *spatial) to (*spatial, inputs,
            outputs), or True for all of them.
        flattened: Where the source has its channels first, the model's graph shows which weights take flattened maps,
            and they are reordered. This overrules it: for a matrix, the (channels, *spatial) of those maps in the
            source, or None if it stays as it is. An empty dict says that nothing is reordered.
        strict: Whether an array or a variable without a match is an error. If not, it is skipped and reported.
        layout: "torch" or "keras": the library whose names, axes and gate orders the arrays have. They are converted
            for each built-in layer.
        in_order: With `layout`, whether layers are paired in order rather than by name. By default they are if both
            models are plain chains, and `rename` moves nothing.
        compare_settings: Whether a model whose settings or steps differ from those in Keras is an error.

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
    contents = _contents_of(source)
    variables = model.named_variables()
    may_reorder = (layout == "torch" or channels_first or flattened) and flattened != {}
    may_pair_in_order = layout and in_order is not False
    graph = graph_of(model) if may_reorder or may_pair_in_order or contents.keras_model else None
    if layout is None:
        plan = plan_as_they_are(contents.arrays, rename, title)
        turned = kernels.move_channels_last(plan, model, channels_first)
        if flip_kernels is None:
            kernels.refuse_unstated_flips(plan, turned)
        kernels.flip(plan, kernels.chosen_kernels(flip_kernels or False, plan, variables, "flip_kernels"))
        _refuse_unstated_layout(model, plan, contents)
    else:
        plan = Planner(model, contents, layout, rename).plan(graph, in_order=in_order, strict=strict)
        if contents.flips_kernels:
            kernels.flip(plan, kernels.chosen_kernels(True, plan, variables, "layout"))
    _check_fit(variables, plan, title, strict, pairs_layers=layout is not None)
    imported = plan.fitting(variables)
    if may_reorder:
        for (path, axis), order in flattening.orders(graph, imported, flattened).items():
            plan.change(path, plan.arrays[path].take(order, axis), "reordered for channels last")
    if compare_settings and (layout == "keras" or contents.keras_model):
        _compare_with_keras(model, graph, contents, {path: plan.origins[path] for path in imported}, title)
    report = assign(variables, plan.arrays, source=title, strict=strict)
    details = {path: _describe(plan, path) for path in report.loaded}
    return ImportReport(report.loaded, {**report.skipped, **plan.needless}, details)


def _check_layout(layout: str | None, in_order: bool | None, turns_kernels: bool) -> None:
    if layout not in ("torch", "keras", None):
        raise ValueError(f"import_weights: layout is 'torch', 'keras' or None, not {layout!r}.")
    if layout is None and in_order is not None:
        raise ValueError("import_weights: in_order pairs layers, so it needs layout='torch' or 'keras'.")
    if layout is not None and turns_kernels:
        raise ValueError(f"layout={layout!r} turns the kernels itself. Leave out channels_first and flip_kernels.")


def _contents_of(source: PathLike | Mapping[str, np.ndarray]) -> Contents:
    if isinstance(source, Mapping):
        return Contents({name: np.asarray(array) for name, array in source.items()}, is_ordered=True)
    return read_file(source)


def _refuse_unstated_layout(model: _HasVariables, plan: Plan, contents: Contents) -> None:
    """Without a layout arrays are copied as they are. Most of another library's then do not fit, but some would."""
    variables = model.named_variables()
    fitting = plan.fitting(variables)
    targets = {target.path: target for target in targets_in(model, variables).values()}
    # For the matrices that PyTorch keeps transposed and that have its names, whether each is square.
    is_square = {}
    for path, variable in fitting.items():
        if (target := targets.get(parent_of(path))) is None or variable.ndim < 2:
            continue
        (origin,), shape, classes = plan.origins[path], plan.arrays[path].shape, built_in_classes(target.layer)
        if origin.rpartition(".")[2].startswith("weight") and {"Dense", "Cell"} & set(classes):
            is_square[origin] = shape[0] == shape[1] > 1
        is_turned_in_keras = {"GRUCell", "ConvTranspose1D", "ConvTranspose2D"} & set(classes) or (
            contents.flips_kernels and variable.ndim > 2
        )
        if (contents.keras_model or contents.flips_kernels) and is_turned_in_keras and not plan.changes[path]:
            raise ValueError(f"{origin} fits {path}, but Keras lays it out otherwise. Pass layout='keras'.")
    if is_square and all(is_square.values()):
        raise ValueError(
            f"{', '.join(is_square)} would fit whether transposed or not, and PyTorch's weights must be. Pass "
            "layout='torch'. If they are (inputs, outputs) already, give a dict that has them under the model's paths."
        )


def _check_fit(variables: dict[str, Shared], plan: Plan, title: str, strict: bool, *, pairs_layers: bool) -> None:
    try:
        compare(variables, plan.arrays, source=title, strict=strict)
    except ValueError as error:
        remedy = "\nTo pair layers of other names, give rename={'theirs': 'ours'} or in_order=True."
        raise ValueError(f"{error}{remedy if pairs_layers else ''}") from None


def _compare_with_keras(
    model: _HasVariables, graph: ModelGraph | None, contents: Contents, origins: dict[str, tuple[str, ...]], title: str
) -> None:
    pairs = keras_settings.pairs_in(contents.keras_model, model, origins) if contents.keras_model else []
    differences = [difference for pair in pairs for difference in keras_settings.differences(pair)]
    if contents.keras_model and graph:
        differences += keras_wiring.differences(contents.keras_model, graph, pairs, contents.arrays)
    for path in dict.fromkeys(map(parent_of, origins)):
        is_recorded = any(pair.path == path for pair in pairs)
        if not is_recorded and getattr(layer_at(model, path), "eps", None) == _OUR_EPS:
            differences.append(f"{path} has eps={_OUR_EPS}. The source records none, and Keras's default is 0.001")
    if differences:
        listing = "".join(f"\n  {difference}." for difference in differences)
        raise ValueError(
            f"{title} would not predict as it does in Keras:{listing}\nGive the model the same settings and steps. If "
            "it is meant to differ, pass compare_settings=False."
        )


def _describe(plan: Plan, path: str) -> str:
    array = plan.arrays[path]
    entries = array.ravel(order="K")
    finite = 0
    total = largest = 0.0
    for start in range(0, entries.size, _BLOCK):  # so that a large array is not copied whole
        sizes = np.abs(entries[start : start + _BLOCK]).astype("float64")
        sizes = sizes[np.isfinite(sizes)]
        finite += sizes.size
        total += sizes.sum()
        largest = sizes.max(initial=largest)
    origin = " and ".join(plan.origins[path]) or "nothing"
    magnitude = f"mean size {total / max(finite, 1):.3g}, largest {largest:.3g}"
    faults = [f"{array.size - finite} NOT FINITE"] if finite < array.size else []
    return ", ".join([f"from {origin}: {array.shape} {array.dtype}", magnitude, *plan.changes[path], *faults])
