"""The weights that a run scores and leaves in the model, beside the live ones that its steps change.

The two differ where an optimizer keeps averages, or has stored gradients that no update has used yet, or where a
callback has chosen earlier weights. Training always goes on from the live ones, so where a run is cut makes no
difference to it.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from framework.engine import Shared, memory
from framework.errors import NotFiniteError
from framework.layers import frozen_variables
from framework.optimizers import Optimizer
from framework.trainers.functions import Functions
from framework.trainers.settings import Recipe

Values = dict[Shared, Any]  # copies, as `memory.snapshot` gives them


class Result:
    """Keeps the live weights and optimizer state, while the model holds the result of a run in their place."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Let the weights that the model holds be the live ones."""
        self.is_chosen = False  # by a callback
        self._live: Values = {}
        self._live_state: dict[Optimizer, Values] = {}
        # These tell whether the user has changed the model, or reset an optimizer, since the result was left.
        self._left: Values = {}
        self._left_updates: dict[Optimizer, int] = {}

    @contextmanager
    def scoring(self, functions: Functions, *, with_stored_gradients: bool) -> Iterator[None]:
        """Inside, the model holds the weights that the run would leave if it ended now."""
        if self._live:  # it has ended, and the model holds them
            yield
            return
        optimizers = functions.recipe.optimizers()
        with ExitStack() as stack:
            for optimizer in optimizers:
                if with_stored_gradients and optimizer.stored_batches:
                    stack.callback(write, _apply_stored_gradients(functions, optimizer))
            for optimizer in optimizers:
                if optimizer.keeps_averages:
                    stack.enter_context(optimizer.averaged())
            yield

    def leave(self, functions: Functions) -> None:
        """At the end of a run: put the weights that were scored in the model."""
        recipe = functions.recipe
        if not any(optimizer.stored_batches or optimizer.averages for optimizer in recipe.optimizers()):
            return
        self._keep_live(recipe)
        for optimizer in recipe.optimizers():
            if optimizer.stored_batches:
                _apply_stored_gradients(functions, optimizer)
        for optimizer in recipe.optimizers():
            averages = optimizer.averages
            memory.write(list(averages), memory.snapshot(list(averages.values())))
        self._note_left(recipe)

    def choose(self, recipe: Recipe, weights: Mapping[str, Any]) -> None:
        """Put these weights in the model as the result. Their keys are paths."""
        self._keep_live(recipe)
        variables = recipe.model.named_variables()
        write({variables[path]: value for path, value in weights.items() if path in variables})
        restart_averages(recipe.optimizers())
        self._note_left(recipe)
        self.is_chosen = True

    def take_back(self, recipe: Recipe) -> None:
        """Before more training: bring the live weights back, unless the user has changed or frozen those left."""
        if not self._live:
            return
        is_kept = all(is_same(variable.get_value(borrow=True), value) for variable, value in self._left.items())
        frozen = frozen_variables(recipe.model).intersection(self._live)
        if is_kept and all(is_same(self._live[variable], self._left[variable]) for variable in frozen):
            write(self._live)
            for optimizer, state in self._live_state.items():
                if _updates(optimizer) == self._left_updates[optimizer]:
                    write(state)
        else:
            restart_averages(recipe.optimizers())
        self.forget()

    def _keep_live(self, recipe: Recipe) -> None:
        if self._live:
            return
        self._live = copy_of(recipe.model.named_variables().values())
        for optimizer in recipe.optimizers():
            if optimizer.stored_batches or optimizer.averages:
                self._live_state[optimizer] = copy_of(_stepped_state(optimizer))

    def _note_left(self, recipe: Recipe) -> None:
        self._left = copy_of(recipe.model.named_variables().values())
        self._left_updates = {optimizer: _updates(optimizer) for optimizer in self._live_state}


def copy_of(variables: Iterable[Shared]) -> Values:
    variables = list(variables)
    return dict(zip(variables, memory.snapshot(variables), strict=True))


def write(values: Values) -> None:
    """Give variables their values. Each gets an array of its own, since a borrowed one can be edited in place."""
    own = [np.array(value) if isinstance(value, np.ndarray) else value for value in values.values()]
    memory.write(list(values), own)


def is_same(one: Any, other: Any) -> bool:
    return np.array_equal(one, other, equal_nan=True)


def restart_averages(optimizers: Iterable[Optimizer]) -> None:
    """Set the averages to the weights, which have been replaced."""
    for optimizer in optimizers:
        averages = optimizer.averages
        memory.write(list(averages.values()), memory.snapshot(list(averages)))


def _updates(optimizer: Optimizer) -> int:
    return int(optimizer.named_state()["steps"].get_value(borrow=True))


def _stepped_state(optimizer: Optimizer) -> list[Shared]:
    """The variables that an update changes. The rate is the user's to set, at any time."""
    state = optimizer.named_state()
    return [variable for name, variable in state.items() if name not in ("learning_rate", "rate_scale")]


def _apply_stored_gradients(functions: Functions, optimizer: Optimizer) -> Values:
    """Returns the values from before."""
    before = copy_of([*optimizer.trained_params.values(), *_stepped_state(optimizer)])
    functions.apply_stored_gradients(optimizer)
    for path, param in optimizer.trained_params.items():
        if (np.isfinite(before[param]) & ~np.isfinite(param.get_value(borrow=True))).any():
            write(before)
            raise NotFiniteError(
                f"The update from the batches that accumulate={optimizer.accumulate} left over makes {path} not "
                "finite. Lower the learning rate, or clip gradients."
            )
    return before
