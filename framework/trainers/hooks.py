"""`Callback`: the hooks that a Trainer calls between its steps.

The Trainer is built on this module, so the hooks cannot name its type here. A subclass can.
"""

import reprlib
from typing import Any

from framework._support.keywords import explain_if_built_in
from framework._support.views import changed_settings


class Callback:
    """Code that runs between the steps of a run. Override any of the hooks.

    >>> from framework import Sequential, Trainer, costs, datasets, layers
    >>> class StopAfterTwo(Callback):
    ...     def on_epoch_end(self, trainer):
    ...         if trainer.epoch == 2:
    ...             trainer.stop()
    >>> model, data = Sequential([layers.Dense(3)]), datasets.spirals(128)
    >>> Trainer(model, data, cost=costs.cross_entropy, callbacks=[StopAfterTwo()]).run().steps
    [1, 2]
    """

    every: int | None = None
    """If set, `on_steps` is called exactly when the step count is a multiple of this."""

    can_stop = True
    """Whether the callback may end a run, which then needs neither `epochs` nor `max_steps`."""

    records: tuple[str, ...] = ()
    """The names of the figures that the callback adds to the history, so that others may watch them."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        explain_if_built_in(cls)
        hooks = [name for name in vars(Callback) if name.startswith("on_")]
        for name, value in vars(cls).items():
            if name.startswith("on_") and callable(value) and name not in hooks:
                raise TypeError(f"{cls.__name__}.{name} would never be called. The hooks are: {', '.join(hooks)}.")

    @reprlib.recursive_repr()  # It may hold the Trainer.
    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(changed_settings(type(self), vars(self)))})"

    def on_run_start(self, trainer: Any) -> None:
        """Before the first step of each `run()`, and after any checkpoint has been restored.

        Args:
            trainer: The Trainer.
        """

    def on_steps(self, trainer: Any) -> None:
        """After each call of the compiled loop: a few times a second, or at the multiples of `every`.

        Args:
            trainer: The Trainer.
        """

    def on_epoch_end(self, trainer: Any) -> None:
        """After each whole epoch, whose figures are the last of the history. `history.record` can add to them.

        Args:
            trainer: The Trainer.
        """

    def on_history(self, trainer: Any) -> None:
        """After the history has gained entries and the hooks above have seen them. Short epochs come many at a time.

        Args:
            trainer: The Trainer.
        """

    def on_run_end(self, trainer: Any) -> None:
        """After the last checkpoint, unless an error or a signal ended the run.

        Args:
            trainer: The Trainer. If its `step_in_epoch` is above 0, the history's last entry is of that partial epoch.
        """

    def state(self) -> dict[str, Any]:
        """What checkpoints keep: numbers, strings and arrays, in lists and in dicts with string keys."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Take up a checkpoint, before `on_run_start`. By default each entry becomes an attribute.

        Args:
            state: What `state()` gave.
        """
        vars(self).update(state)


def sees_each_epoch(callback: Callback) -> bool:
    """Whether it has an `on_epoch_end` of its own, so that a run must come back from the compiled loop for it."""
    return type(callback).on_epoch_end is not Callback.on_epoch_end or "on_epoch_end" in vars(callback)
