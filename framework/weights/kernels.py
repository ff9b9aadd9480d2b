"""Turning the kernels of Theano-era libraries, whose files do not say how they are laid out."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from framework.engine import Shared
from framework.weights.model_graph import built_in_classes, layer_at, parent_of
from framework.weights.plans import Plan

Choice = bool | Collection[str]


def chosen_kernels(choice: Choice, plan: Plan, variables: Mapping[str, Shared], option: str) -> list[str]:
    """The paths that an option names. True names every variable with three axes or more."""
    imported = [path for path in variables if path in plan.arrays]
    kernels = [path for path in imported if plan.arrays[path].ndim == variables[path].ndim > 2]
    if isinstance(choice, bool):
        return kernels if choice else []
    chosen = [choice] if isinstance(choice, str) else list(choice)
    if unknown := [path for path in chosen if path not in kernels]:
        raise ValueError(f"{option} lists {unknown}, but the kernels that are being imported are {kernels}.")
    return [path for path in kernels if path in chosen]


def move_channels_last(plan: Plan, model: Any, choice: Choice) -> list[str]:
    """Turn kernels of (outputs, inputs, *spatial) into (*spatial, inputs, outputs). Gives their paths."""
    variables = model.named_variables()
    paths = chosen_kernels(choice, plan, variables, "channels_first")
    for path in paths:
        kernel = plan.arrays[path]
        is_transposed = any("Transpose" in name for name in built_in_classes(layer_at(model, parent_of(path))))
        if is_transposed and kernel.shape[0] == kernel.shape[1] > 1:
            raise ValueError(
                f"{path} is of a transposed convolution, which libraries keep as (inputs, outputs, ...) or the other "
                f"way round, and its shape {kernel.shape} fits both. Make it (*spatial, inputs, outputs) in NumPy, "
                "and list only the other kernels in channels_first."
            )
        has_inputs_first = is_transposed and kernel.shape[:2] == variables[path].type.shape[-2:]
        plan.change(path, np.moveaxis(kernel, (0, 1), (-2, -1) if has_inputs_first else (-1, -2)), "channels last")
    if choice:
        # A bias may be kept as (1, channels, 1, 1), ready to broadcast.
        for path, array in plan.arrays.items():
            if path in variables and variables[path].ndim == 1 and array.size in array.shape:
                plan.arrays[path] = array.ravel()
    return paths


def flip(plan: Plan, paths: Collection[str]) -> None:
    for path in paths:
        kernel = plan.arrays[path]
        plan.change(path, np.flip(kernel, tuple(range(kernel.ndim - 2))), "flipped")


def refuse_unstated_flips(plan: Plan, paths: Collection[str]) -> None:
    """A kernel fits whether it is flipped or not, and no file tells which is right."""
    for path in paths:
        if max(plan.arrays[path].shape[:-2]) > 1:
            raise ValueError(
                f"Say whether {path} and the other kernels are flipped. Pass flip_kernels=True for Theano's conv2d and "
                "Lasagne's Conv2DLayer, which flip by default, and flip_kernels=False for a library that does not."
            )
