"""`Trainer`: a model, its data and its optimizer, run on the compiled loop."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from framework._support.arguments import count
from framework._support.files import PathLike
from framework.datasets import Dataset
from framework.datasets.schema import check_schema
from framework.engine.run import memory
from framework.engine.run.devices import Layout
from framework.engine.types import Shared, Tensor
from framework.layers.core.tree import Outline, describe
from framework.model import Model, fields
from framework.model.fitting import fit_layers
from framework.optimizers import Adam, Optimizer
from framework.trainers.callbacks.base import Callback
from framework.trainers.checkpoints.checkpoints import Checkpoints
from framework.trainers.figures import Totals
from framework.trainers.graphs import Task
from framework.trainers.history import History
from framework.trainers.interrupts import Interrupts
from framework.trainers.objective import Objective
from framework.trainers.run import Pace, Place, Run
from framework.trainers.step import NotFiniteError, Step


class Trainer:
    """Trains `model` on `train`, many steps to each call of XLA.

    Args:
        valid: Scored after each epoch.
        cost, metrics: Functions of `(y, y_pred)` and of any other fields that they name. Leave out `cost` if the model
            overrides `costs`.
        optimizer: Adam at 1e-3 by default. For several that take turns, pass `objectives` instead.
        epochs, max_steps: Totals; the first reached ends the run. With neither, a callback must.
        shuffle, seed: The order of the rows in each epoch.
        checkpoint: A folder. A run goes on, exactly, from the newest checkpoint in it.
        checkpoint_every: The steps between checkpoints; by default one is saved after each epoch.
        devices: How many devices share each batch, or "all".
        skip_nonfinite: Leave out a step that gives NaN or infinity, instead of raising `NotFiniteError`.
        layer_stats: Record the size of each param, its gradient and each layer's output.

    `step` and `epoch` count the batches and the whole epochs so far, and `skipped_steps` lists the steps left out.
    """

    def __init__(
        self,
        model: Model,
        train: Dataset,
        *,
        valid: Dataset | None = None,
        cost: Callable[..., Any] | None = None,
        metrics: Sequence[Any] = (),
        optimizer: Optimizer | None = None,
        objectives: Sequence[Objective] | None = None,
        batch_size: int = 128,
        epochs: int | None = None,
        max_steps: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        callbacks: Sequence[Callback] = (),
        checkpoint: PathLike | None = None,
        checkpoint_every: int | None = None,
        devices: int | Literal["all"] | None = None,
        progress: bool = True,
        skip_nonfinite: bool = False,
        layer_stats: bool = False,
    ) -> None:
        self.model, self.train, self.valid = model, train, valid
        self.cost, self.metrics, self.objectives = cost, metrics, objectives
        self.optimizer = Adam() if optimizer is None and objectives is None else optimizer
        self.batch_size, self.epochs, self.max_steps = batch_size, epochs, max_steps
        self.shuffle, self.seed, self.callbacks = shuffle, seed, callbacks
        self.checkpoint, self.checkpoint_every, self.devices = checkpoint, checkpoint_every, devices
        self.progress, self.skip_nonfinite, self.layer_stats = progress, skip_nonfinite, layer_stats
        self._check()
        self.history = History()
        self.step = self.epoch = 0
        self.skipped_steps: list[int] = []
        self._place, self._pace, self._testing_pace = Place(), Pace(), Pace()
        self._order: tuple[Any, ...] | None = None
        self._stop = 0  # 1 asks for a pause, and 2 for the end
        self._checkpoints: Checkpoints | None = None
        self._set_up_for: list[Any] = []
        self._outline = Outline(model)

    def _check(self) -> None:
        _expect(self.model, Model, "model", "a Model. Put layers in Sequential([...])")
        _expect(self.train, Dataset, "train", "a Dataset. Wrap arrays in Dataset(x, y)")
        _expect(self.valid, Dataset | None, "valid", "a Dataset. Wrap arrays in Dataset(x, y)")
        _expect(self.optimizer, Optimizer | None, "optimizer", "an object such as Adam(1e-3)")
        for name, kind in (("metrics", object), ("callbacks", Callback), ("objectives", Objective)):
            _expect(getattr(self, name) or (), list | tuple, name, "a list")
            for item in getattr(self, name) or ():
                _expect(item, kind, f"each of {name}", f"an instance of {kind.__name__}")
        for function in (self.cost, *self.metrics):
            if not (function is None or callable(function) or hasattr(function, "sums")):
                raise TypeError(f"A cost or metric is a function, not {function!r}. See framework.costs and .metrics.")
        if (self.cost is None) == (self.model._trained_by() == "forward"):
            raise ValueError(
                f"Pass cost=, such as framework.costs.mse, or give {describe(self.model)} a costs method"
                + ("." if self.cost is None else ", not both.")
            )
        if (self.optimizer is None) != bool(self.objectives):
            raise ValueError("Pass either optimizer= or a list of objectives=, each of which has its own optimizer.")
        if len({id(objective.optimizer) for objective in self.objectives or ()}) < len(self.objectives or ()):
            raise ValueError("Two objectives share an optimizer, and so would share its state. Give each its own.")
        for name, least in (("batch_size", 1), ("seed", 0), ("epochs", 0), ("max_steps", 0), ("checkpoint_every", 1)):
            if getattr(self, name) is not None or name in ("batch_size", "seed"):
                setattr(self, name, count(getattr(self, name), f"Trainer: {name}", least=least))
        if self.checkpoint_every and self.checkpoint is None:
            raise ValueError("checkpoint_every needs a folder to save in: pass checkpoint= too.")

    def setup(self) -> None:
        """Build the model, gather its params and make the training and testing steps. A second call changes nothing.

        After an edit to the model, or to the Trainer's cost, metrics or optimizer, the steps are made again.
        """
        parts = [
            self.model,
            self.cost,
            self.optimizer,
            self.devices,
            self.layer_stats,
            *self.metrics,
            *(self.objectives or ()),
        ]
        if parts == self._set_up_for and self._outline.is_current():
            return
        self._check()
        self._set_up_for = []
        objectives = self.objectives or [Objective("cost", None, self.optimizer)]  # type: ignore[arg-type]
        self._task = Task(self.model, self.cost, tuple(self.metrics), tuple(objectives), self.layer_stats)
        self._layout = Layout(self.devices)
        self._steps: dict[Any, Step] = {}
        check_schema(
            self.train.schema, self.model.schema, "The data for this model (set model.schema = None to allow it)"
        )
        self.model._take_schema(self.train.schema)
        fit_layers(self.model, self.model._trained_by(), self.train)
        self._step_for(self.train, training=True)
        self._step_for(self.train if self.valid is None else self.valid, training=False)
        self._set_up_for, self._outline = parts, Outline(self.model)

    @property
    def params(self) -> list[Shared]:
        """The params that are trained: those of the objectives, less the frozen ones."""
        return list(self._training_step().params.values())

    @property
    def deltas(self) -> list[Tensor]:
        """Beside `params`, the amount that one step adds to each, as an expression of `inputs`."""
        return [self._training_step().deltas[param] for param in self.params]

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The symbolic batch of the training step, by field."""
        return dict(self._training_step().inputs)

    def run(self) -> History:
        """Train until `epochs` or `max_steps` is reached or a callback calls `stop`. Returns the whole history."""
        self._check()
        if self.epochs is None and self.max_steps is None and not any(c.can_stop for c in self.callbacks):
            raise ValueError(
                "Nothing would end this run. Pass epochs=, max_steps=, or a callback such as EarlyStopping."
            )
        self.setup()
        if self.checkpoint is None or self._checkpoints is None or self._checkpoints.path != self.checkpoint:
            self._checkpoints = None if self.checkpoint is None else Checkpoints(self, self.checkpoint)
        Run(self)()
        return self.history

    def stop(self, *, final: bool = True) -> None:
        """End the run after the present hook. Unless `final`, a script that is started again trains on."""
        self._stop = max(self._stop, 1 + final)

    def evaluate(self, dataset: Dataset) -> dict[str, float]:
        """The cost, metrics and stats over a whole dataset, in testing mode."""
        _expect(dataset, Dataset, "What evaluate takes", "a Dataset. Wrap arrays in Dataset(x, y)")
        if self.checkpoint and self._checkpoints is None and any(Path(self.checkpoint).glob("step-*")):
            warnings.warn(
                f"This scores the model as it is now. Only run() or model.load() takes up {self.checkpoint}.",
                stacklevel=2,
            )
        return self._evaluate(dataset, "the dataset", Interrupts()) or {}

    def training(self, *arrays: Any, **named: Any) -> dict[str, float]:
        """Take one step on one batch, given in the order of the dataset's fields or by name. Returns its figures."""
        step, window = self._batch(arrays, named, training=True)
        sums, error = step.run(window, 0, 1, self.step, "the batch")
        if error is not None:
            self._skip_or_raise(error, self.step + 1)
        self.step += 1
        return step.finish(Totals(sums[0] if len(sums) else None))

    def testing(self, *arrays: Any, **named: Any) -> dict[str, float]:
        """The figures of one batch, in testing mode."""
        step, window = self._batch(arrays, named, training=False)
        with self._averaged():
            sums, error = step.run(window, 0, 1, 0, "the batch")
        if error is not None:
            raise error
        return step.finish(Totals(sums[0]))

    def _batch(self, arrays: Sequence[Any], named: dict[str, Any], *, training: bool) -> tuple[Step, Any]:
        names = [name for name in self.train.fields if name not in named]
        if len(arrays) > len(names) or not named.keys() <= self.train.fields.keys() or not (arrays or named):
            raise TypeError(
                f"A batch has fields {', '.join(self.train.fields)}, not {len(arrays)} arrays and {list(named)}."
            )
        data = {
            name: np.asarray(fields.as_rows(v, name)) for name, v in (*zip(names, arrays, strict=False), *named.items())
        }
        lengths = {name: len(array) if array.ndim else 0 for name, array in data.items()}
        if len(set(lengths.values())) > 1 or 0 in lengths.values():
            raise ValueError(
                f"Each field of a batch needs the same number of rows, 1 or more, but they have {lengths}."
            )
        self.setup()
        types = {name: (data[name].dtype.name, data[name].shape[1:]) for name in self.train.fields if name in data}
        rows = np.arange(max(lengths.values()))[None]
        return self._step_for(self.train, types, training=training), SimpleNamespace(
            data=data, rows=rows, source_rows=rows, shared=False
        )

    def _evaluate(
        self, dataset: Dataset, source: str, interrupts: Interrupts, traceless: bool = False
    ) -> dict[str, float] | None:
        """None if a signal came. Then, and if `traceless`, the noise and state are left as they were."""
        step, totals, pace = self._testing_step(dataset), Totals(), self._testing_pace
        before = [variable.get_value() for variable in step.loop.state]
        windows = dataset.windows(self.batch_size, seed=None, share=(self._layout.rank, self._layout.processes))
        with self._averaged(), closing(windows):
            for window in windows:
                done = 0
                while done < len(window.rows):
                    sums, error = step.run(window, done, pace.start(), 0, source)
                    if error is not None or pace.finish(len(sums), interrupts.received)[0]:
                        memory.write(step.loop.state, before)
                        if error is not None:
                            raise error
                        return None
                    totals.add(sums)
                    done += len(sums)
        if traceless:
            memory.write(step.loop.state, before)
        return step.finish(totals)

    def _step_for(self, dataset: Dataset, types: Mapping[str, Any] | None = None, *, training: bool) -> Step:
        types = types or dataset.fields
        key = (training, *types.items(), *dataset.static.items())
        check_schema(dataset.schema, self.train.schema, "The dataset to score")
        if key not in self._steps:
            self._steps[key] = Step(self._task, types, dataset.static, self._layout, training=training)
        return self._steps[key]

    def _training_step(self) -> Step:
        self.setup()
        return self._step_for(self.train, training=True)

    def _testing_step(self, dataset: Dataset) -> Step:
        self.setup()
        return self._step_for(dataset, training=False)

    def _skip_or_raise(self, error: Exception, step: int) -> None:
        if not (isinstance(error, NotFiniteError) and self.skip_nonfinite):
            raise error
        if not self.skipped_steps:
            cause = str(error).partition(" The model holds")[0]
            warnings.warn(f"{cause} This step and any like it are left out: see trainer.skipped_steps.", stacklevel=2)
        self.skipped_steps.append(step)

    def _optimizers(self) -> list[Optimizer]:
        return [objective.optimizer for objective in self._task.objectives]

    def _rates(self) -> dict[str, float]:
        optimizers = self._optimizers()
        names = ["learning_rate"] if len(optimizers) == 1 else [f"learning_rate_{i}" for i in range(len(optimizers))]
        return {name: optimizer.current_rate() for name, optimizer in zip(names, optimizers, strict=True)}

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        with ExitStack() as stack:
            for optimizer in self._optimizers():
                stack.enter_context(optimizer.averaged())
            yield


def _expect(value: Any, kind: Any, name: str, what: str) -> None:
    if not isinstance(value, kind):
        given = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise TypeError(f"Trainer: {name} must be {what}. It was given {given}.")
