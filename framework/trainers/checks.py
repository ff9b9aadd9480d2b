"""Refusing a Trainer's arguments that cannot work, before anything is built."""

from collections.abc import Mapping, Sequence
from typing import Any

from framework.datasets import Dataset
from framework.layers import describe
from framework.model import trained_method
from framework.optimizers import LineSearch, Optimizer
from framework.trainers.settings import Plan, Recipe, full_batch_searches, has_cost, validation_sets


def expect(value: Any, kind: Any, name: str, what: str) -> None:
    if not isinstance(value, kind):
        given = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise TypeError(f"Trainer: {name} must be {what}. It was given {given}.")


def expect_list(values: Any, kind: type, name: str) -> None:
    expect(values, list | tuple, name, "a list")
    for value in values:
        expect(value, kind, f"each of {name}", f"an instance of {kind.__name__}")


def check_valid(valid: Any) -> None:
    for one in validation_sets(valid):
        expect(one.data, Dataset, "valid", "a Dataset, or a dict of them. Wrap arrays in Dataset(x, y)")
    if isinstance(valid, Mapping) and not (valid and all(isinstance(name, str) for name in valid)):
        raise ValueError(f"Trainer: valid needs a name for each of one or more datasets, not {list(valid)}.")


def check_recipe(recipe: Recipe) -> None:
    model = recipe.model
    optimizers = recipe.optimizers()
    for function in (recipe.cost, *recipe.metrics):
        if not (function is None or callable(function) or hasattr(function, "sums")):
            raise TypeError(f"A cost or metric is a function, not {function!r}. See framework.costs and .metrics.")
    if optimizers and not has_cost(model, recipe.cost):
        raise ValueError(
            f"Pass cost=, such as framework.costs.mse, or give {describe(model)} a costs method. To train by the "
            "layers' updates alone, leave out the optimizer too."
        )
    if recipe.cost is not None and trained_method(model) == "costs":
        raise ValueError(f"Pass cost=, or give {describe(model)} a costs method, not both.")
    if has_cost(model, recipe.cost) and (recipe.optimizer is not None) == bool(recipe.objectives):
        raise ValueError("Pass either optimizer= or a list of objectives=, each of which has its own optimizer.")
    if len(set(map(id, optimizers))) < len(optimizers):
        raise ValueError("Two objectives share an optimizer, and so would share its state. Give each its own.")

    if recipe.precision not in (None, "float32", "bfloat16"):
        raise ValueError(f"Trainer: precision is 'bfloat16', 'float32' or None, not {recipe.precision!r}.")
    if recipe.precision and model.dtype != "float32":
        raise ValueError(f"precision= is for a float32 model, and this one is {model.dtype}. Leave it out.")
    for optimizer in optimizers:
        if recipe.precision == "bfloat16" and isinstance(optimizer, LineSearch):
            raise ValueError(
                f"The line search of {type(optimizer).__name__} would be lost in the rounding of bfloat16. "
                "Leave out precision=."
            )


def check_stream_options(train: Dataset, batch_size: int | None, shuffle: bool | None) -> None:
    """A stream of ready batches cannot give other batches, or another order, than its own."""
    rows = train.own_batch_size
    if rows is None:
        return
    ignored = []
    if batch_size not in (None, rows):
        ignored.append(f"batch_size={batch_size}")
    if shuffle:
        ignored.append("shuffle=True")
    if ignored:
        raise ValueError(
            f"{' and '.join(ignored)} cannot apply to a stream, whose batches (the first has {rows} rows) are used as "
            "they come. Leave that out, or give single examples to Dataset.from_rows."
        )


def check_plan(plan: Plan, optimizers: Sequence[Optimizer]) -> None:
    if plan.epochs is None and plan.max_steps is None and not any(one.can_stop for one in plan.callbacks):
        raise ValueError("Nothing would end this run. Pass epochs=, max_steps=, or a callback such as EarlyStopping.")
    batches = plan.train.batches(plan.batch_size)
    if batches != 1 and (searches := full_batch_searches(optimizers)):
        if batches is None:
            cause = "the data is a stream. Give it a Dataset of all the rows"
        else:
            cause = f"batch_size={plan.batch_size} makes {batches} batches. Pass batch_size={plan.train.size}"
        raise ValueError(
            f"The line search of {type(searches[0]).__name__} converges only on one batch of all the rows, and "
            f"{cause}, or use Adam. To search each batch by itself, set optimizer.full_batch = False."
        )
