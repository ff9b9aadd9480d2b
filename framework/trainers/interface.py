"""What a Trainer and its callbacks know of each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

from framework._support.files import PathLike
from framework.datasets import Dataset
from framework.engine import processes
from framework.model import Model, trained_method
from framework.optimizers import Adam, Optimizer
from framework.trainers.objective import Objective
from framework.trainers.state import RunState, Stop


def _of_the_run(name: str, doc: str) -> Any:
    def read(trainer: "TrainerBase") -> Any:
        return getattr(trainer._run_state, name)

    def write(trainer: "TrainerBase", value: Any) -> None:
        setattr(trainer._run_state, name, value)

    return property(read, write, doc=doc)


@dataclass(eq=False, repr=False)
class TrainerBase(ABC):
    """The part of `Trainer` that callbacks, the run and the checkpoints use. Its docstring describes the settings."""

    model: Model
    train: Dataset
    _: KW_ONLY
    valid: Dataset | Mapping[str, Dataset] | None = None
    cost: Callable[..., Any] | None = None
    metrics: Sequence[Any] = ()
    optimizer: Optimizer | None = None
    objectives: Sequence[Objective] | None = None
    batch_size: int = 128
    epochs: int | None = None
    max_steps: int | None = None
    shuffle: bool = True
    seed: int = 0
    callbacks: Sequence["Callback"] = ()
    checkpoint: PathLike | None = None
    checkpoint_every: int | None = None
    devices: int | Literal["all"] | None = None
    precision: Literal["float32", "bfloat16"] | None = None
    progress: bool = True
    skip_nonfinite: bool = False
    layer_stats: bool = False

    step = _of_the_run("step", "The number of batches so far.")
    epoch = _of_the_run("epoch", "The number of whole epochs so far.")
    step_in_epoch = _of_the_run("step_in_epoch", "The number of batches since the last whole epoch.")
    skipped_steps = _of_the_run("skipped_steps", "The steps that `skip_nonfinite` has left out, counted from 1.")
    history = _of_the_run("history", "The `History` of figures so far.")

    def __post_init__(self) -> None:
        if self.optimizer is None and self.objectives is None and has_cost(self):
            self.optimizer = Adam()

    @cached_property
    def _run_state(self) -> RunState:
        return RunState()

    @property
    def is_first_process(self) -> bool:
        """Whether this is the process that prints and writes files. Without `distribute`, it is."""
        return processes.is_first()

    @property
    @abstractmethod
    def figure_names(self) -> list[str]: ...

    @abstractmethod
    def setup(self) -> None: ...

    @abstractmethod
    def evaluate(self, dataset: Dataset) -> dict[str, float]: ...

    def stop(self, *, final: bool = True) -> None:
        """End the run after the present hook. `Callback` has an example.

        Args:
            final: If False, a script that is started again trains on from its checkpoint.
        """
        self._run_state.stop = max(self._run_state.stop, Stop.END if final else Stop.PAUSE)


def has_cost(trainer: TrainerBase) -> bool:
    """Without one, the model trains by its layers' updates alone."""
    return trainer.cost is not None or (isinstance(trainer.model, Model) and trained_method(trainer.model) == "costs")


def objectives_of(trainer: TrainerBase) -> Sequence[Objective]:
    return trainer.objectives or [Objective("cost", None, optimizer) for optimizer in optimizers_of(trainer)]


def optimizers_of(trainer: TrainerBase) -> list[Optimizer]:
    if trainer.optimizer is not None:
        return [trainer.optimizer]
    return [objective.optimizer for objective in trainer.objectives or ()]


def periods_of(trainer: TrainerBase) -> list[int]:
    """The step counts at whose multiples a checkpoint or a callback is due."""
    return list(filter(None, [trainer.checkpoint_every, *(callback.every for callback in trainer.callbacks)]))


@contextmanager
def averaged(optimizers: Sequence[Optimizer]) -> Iterator[None]:
    """Inside, the params hold the averages that any of these optimizers keeps."""
    with ExitStack() as stack:
        for optimizer in optimizers:
            stack.enter_context(optimizer.averaged())
        yield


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

    can_wait = False
    """Whether it is enough to call the hooks once after many short epochs, which can then run in one compiled call."""

    records: tuple[str, ...] = ()
    """The names of the figures that the callback adds to the history, so that others may watch them."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        hooks = [name for name in vars(Callback) if name.startswith("on_")]
        for name, value in vars(cls).items():
            if name.startswith("on_") and callable(value) and name not in hooks:
                raise TypeError(f"{cls.__name__}.{name} would never be called. The hooks are: {', '.join(hooks)}.")
        if "can_wait" not in vars(cls) and any(hook in vars(cls) for hook in hooks):
            cls.can_wait = False  # a parent's promise does not cover new hooks

    def on_run_start(self, trainer: TrainerBase) -> None:
        """Before the first step of each `run()`, and after any checkpoint has been restored.

        Args:
            trainer: The Trainer.
        """

    def on_steps(self, trainer: TrainerBase) -> None:
        """After each call of the compiled loop: a few times a second, or at the multiples of `every`.

        Args:
            trainer: The Trainer.
        """

    def on_epoch_end(self, trainer: TrainerBase) -> None:
        """After each whole epoch, whose figures are the last of the history. `history.record` can add to them.

        Args:
            trainer: The Trainer.
        """

    def on_run_end(self, trainer: TrainerBase) -> None:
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
