"""The hooks of a run."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from framework.trainers.trainer import Trainer


class Callback:
    """Override any of the hooks. Each gets the Trainer, with its `model`, `history`, `step`, `epoch` and `stop()`."""

    every: int | None = None
    """If set, `on_steps` is called exactly when the step count is a multiple of this."""

    can_stop = True
    """Whether the callback may end a run, which then needs neither `epochs` nor `max_steps`."""

    records: tuple[str, ...] = ()
    """The names of the figures that the callback adds to the history, so that others may watch them."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        hooks = [name for name in vars(Callback) if name.startswith("on_")]
        for name, value in vars(cls).items():
            if name.startswith("on_") and callable(value) and name not in hooks:
                raise TypeError(f"{cls.__name__}.{name} would never be called. The hooks are: {', '.join(hooks)}.")

    def _join(self, trainer: "Trainer") -> None:
        """Before each `run()` restores a checkpoint."""

    def on_run_start(self, trainer: "Trainer") -> None:
        """Before the first step of each `run()`, and after any checkpoint has been restored."""

    def on_steps(self, trainer: "Trainer") -> None:
        """After each call of the compiled loop: a few times a second, or at the multiples of `every`."""

    def on_epoch_end(self, trainer: "Trainer") -> None:
        """After each whole epoch, whose figures are the last of the history. `history.record` can add to them."""

    def on_run_end(self, trainer: "Trainer") -> None:
        """After the last checkpoint, unless an error or a signal ended the run. The last epoch may be partial."""

    def state(self) -> dict[str, Any]:
        """What checkpoints keep: numbers, strings and arrays, in lists and dicts."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Take up what `state` gave. By default each entry becomes an attribute."""
        vars(self).update(state)
