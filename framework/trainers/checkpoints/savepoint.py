"""A moment between two stretches, kept in memory so that it can be written whatever happens next."""

import copy
import operator
from collections.abc import Collection
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from framework.engine import TOKEN, Shared, memory
from framework.layers import named_keys
from framework.trainers.checkpoints.encoding import Arrays, pack
from framework.trainers.description import Record, named_callbacks
from framework.trainers.functions import Functions
from framework.trainers.settings import Plan
from framework.trainers.state import RunState

Groups = dict[str, dict[str, Shared]]


def variables_by_group(functions: Functions, plan: Plan, wanted_keys: Collection[str] = ()) -> Groups:
    """The variables that a checkpoint holds. Keys of noise that are among `wanted_keys` are made if need be."""
    model = functions.recipe.model
    updated = list(functions.training(plan.train).state)
    for data in [valid.data for valid in plan.valid] or [plan.train]:
        updated += functions.testing(data).loop.state
    groups = {"model": model.named_variables(), "noise": named_keys(model, wanted_keys)}
    for index, optimizer in enumerate(functions.recipe.optimizers()):
        groups[f"optimizer.{index}"] = optimizer.named_state()
    # What a step updates and no layer holds, such as Theano's random streams, is known by its place in the graph.
    named = {variable for group in groups.values() for variable in group.values()} | {TOKEN}
    others = [variable for variable in dict.fromkeys(updated) if variable not in named]
    groups["other"] = {str(index): variable for index, variable in enumerate(others)}
    return groups


class FirstRows:
    """The arrays that the datasets held when their checksums were taken, to tell which a callback has replaced."""

    def __init__(self) -> None:
        self._first: WeakKeyDictionary[Shared, np.ndarray] = WeakKeyDictionary()

    def replaced(self, plan: Plan) -> Arrays:
        """The arrays that differ now, under their keys in a checkpoint. A variable's first sight only notes it."""
        found = {}
        seen = set()  # the parts of a split share their variables
        for prefix, data in plan.datasets().items():
            for name, variable in data.variables().items():
                value = variable.get_value(borrow=True)
                first = self._first.setdefault(variable, value)
                if value is first or variable in seen:
                    continue
                seen.add(variable)
                if np.array_equal(value, first, equal_nan=True):  # it has only moved to the device
                    self._first[variable] = value
                else:
                    found[f"data.{prefix}/{name}"] = value
        return found


class Savepoint:
    """Takes microseconds, since it copies no weights: a step makes new arrays, and leaves the old ones alone."""

    def __init__(self, groups: Groups, plan: Plan, state: RunState, record: Record, data: Arrays) -> None:
        self.record = record
        self.position = (state.step, state.epoch)
        self._keys = [f"{group}/{name}" for group, variables in groups.items() for name in variables]
        self._variables = [variable for group in groups.values() for variable in group.values()]
        self._values = memory.read_all(self._variables)
        self._state = replace(state, skipped_steps=list(state.skipped_steps))
        self._entries = state.entries()
        self._other_arrays: Arrays = {}
        self.callbacks: dict[str, Any] = {
            name: pack(callback.state(), name, self._other_arrays)
            for name, callback in named_callbacks(plan.callbacks).items()
        }
        self._other_arrays |= data

    def is_present(self, state: RunState) -> bool:
        """Whether the run has not moved on from it, not even by half a stretch."""
        is_same_place = (state.step, state.epoch) == self.position and state.entries() == self._entries
        return is_same_place and all(map(operator.is_, memory.read_all(self._variables), self._values))

    def arrays(self) -> Arrays:
        return dict(zip(self._keys, map(memory.to_host, self._values), strict=True)) | self._other_arrays

    def state(self) -> RunState:
        """Without the entries that the history has gained since."""
        history = self._state.history
        if self._state.entries() != self._entries:
            history = copy.deepcopy(history)
            history.truncate(self._entries[0])
            history.by_step.truncate(self._entries[1])
        return replace(self._state, history=history)
