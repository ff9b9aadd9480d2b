"""A Trainer's arguments as two values, which are all that its parts know of it.

The `Recipe` decides what a step computes. The `Plan` decides which batches come, and when the run ends. The Trainer
makes both anew after each round of hooks, since a callback may have changed any argument.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from framework.datasets import Dataset
from framework.model import Model, trained_method
from framework.optimizers import Groups, LineSearch, Optimizer
from framework.trainers.hooks import Callback
from framework.trainers.objective import Objective

DEFAULT_BATCH_SIZE = 128


class Recipe(NamedTuple):
    """What the graphs of the steps are built from."""

    model: Model
    cost: Callable[..., Any] | None
    metrics: tuple[Any, ...]
    optimizer: Groups | None
    objectives: tuple[Objective, ...]
    layer_stats: bool
    precision: str | None
    devices: int | Literal["all"] | None

    def all_objectives(self) -> Sequence[Objective]:
        """A single optimizer has the objective of lowering the whole cost, by all params."""
        if self.optimizer is not None:
            return [Objective("cost", None, self.optimizer.as_given())]
        return self.objectives

    def optimizers(self) -> list[Optimizer]:
        if self.optimizer is not None:
            return self.optimizer.optimizers
        return [optimizer for objective in self.objectives for optimizer in objective.optimizers]

    def sole_search(self) -> LineSearch | None:
        """The optimizer, if there is only one and it searches the same function at every step."""
        optimizers = self.optimizers()
        if len(optimizers) == 1 and isinstance(optimizers[0], LineSearch) and optimizers[0].full_batch:
            return optimizers[0]
        return None


class ValidationSet(NamedTuple):
    name: str  # "valid", or for one of several such as "valid_shifted". Its figures' names begin with this.
    data: Dataset
    title: str  # for messages

    def named(self, figures: Mapping[str, Any]) -> dict[str, Any]:
        """The same, under their names in the history."""
        return {f"{self.name}_{figure}": value for figure, value in figures.items()}


class Plan(NamedTuple):
    """The data of a run, the order of its rows, its limits, and who must see it in between."""

    train: Dataset
    valid: Sequence[ValidationSet]
    batch_size: int
    shuffle: bool
    seed: int
    epochs: int | None
    max_steps: int | None
    skip_nonfinite: bool
    callbacks: Sequence[Callback]
    has_checkpoints: bool
    checkpoint_every: int | None

    def datasets(self) -> dict[str, Dataset]:
        """By the word with which the names of their figures begin."""
        return {"train": self.train} | {valid.name: valid.data for valid in self.valid}

    def periods(self) -> list[int]:
        """The step counts at whose multiples a checkpoint or a callback is due."""
        periods = [self.checkpoint_every, *(callback.every for callback in self.callbacks)]
        return [period for period in periods if period]

    def shuffling(self) -> str | None:
        return self.train.shuffling(self.batch_size) if self.shuffle else None

    def order(self) -> list[Any] | None:
        """What decides the batches of an epoch. None for a stream of ready batches, on which nothing here bears."""
        if self.train.own_batch_size is not None:
            return None
        return [self.batch_size, self.shuffle, self.seed, self.shuffling()]

    def shuffling_seed(self, recipe: Recipe) -> int | None:
        """None for the stored order. A line search keeps that, so that each step can use the last one's work."""
        return self.seed if self.shuffle and recipe.sole_search() is None else None


def validation_sets(valid: Dataset | Mapping[str, Dataset] | None) -> list[ValidationSet]:
    if valid is None:
        return []
    if isinstance(valid, Mapping):
        return [ValidationSet(f"valid_{name}", data, f"the validation data {name!r}") for name, data in valid.items()]
    return [ValidationSet("valid", valid, "the validation data")]


def has_cost(model: Model, cost: Callable[..., Any] | None) -> bool:
    """Without one, the model trains by its layers' updates alone."""
    return cost is not None or trained_method(model) == "costs"


def default_batch_size(train: Dataset, optimizers: Sequence[Optimizer]) -> int | None:
    """None for a stream of ready batches, which have their own size."""
    if train.own_batch_size is not None:
        return None
    if full_batch_searches(optimizers):
        return max(train.size or 0, DEFAULT_BATCH_SIZE)
    return DEFAULT_BATCH_SIZE


def full_batch_searches(optimizers: Sequence[Optimizer]) -> list[LineSearch]:
    return [optimizer for optimizer in optimizers if isinstance(optimizer, LineSearch) and optimizer.full_batch]
