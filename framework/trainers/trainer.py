"""`Trainer`: a model, its data and its optimizer, run on the compiled loop."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from framework._support.arguments import count
from framework.datasets import Dataset, Field, Window, check_schema, updated
from framework.engine import Layout, Shared, Tensor
from framework.layers import describe
from framework.model import Model, fields, fit_layers, trained_method
from framework.optimizers import LBFGS, Optimizer
from framework.trainers.agreement import require_same_data
from framework.trainers.checkpoints.resume import Checkpoints
from framework.trainers.compiled import Functions
from framework.trainers.convergence import warn_of_small_batches
from framework.trainers.display import say
from framework.trainers.functions import TestingFunction, TrainingFunction
from framework.trainers.history import History
from framework.trainers.interface import Callback, TrainerBase, has_cost, objectives_of, optimizers_of
from framework.trainers.objective import Objective
from framework.trainers.rates import RateCurve, sweep
from framework.trainers.run import Run, is_reported, skip_or_raise
from framework.trainers.setup import BatchType, Task, build_deltas, forward_pass, gather_params, merge_updates
from framework.trainers.state import Totals
from framework.trainers.validation import validation_sets


class Trainer(TrainerBase):
    """Trains a model, many steps to each call of XLA. Each argument is also an attribute, which may be changed.

    Args:
        model: The model. It is built on first use.
        train: The training data.
        valid: Data that is scored after each epoch, or a dict of several datasets by name.
        cost: A function of `(y, y_pred)` and of any other fields that it names. Leave it out if the model has `costs`,
            or trains by its layers' updates alone.
        metrics: Functions like `cost`, or `EpochMetric`s, which are only recorded.
        optimizer: Adam at 1e-3 by default.
        objectives: In place of `optimizer`: several, which take turns.
        batch_size: The rows in a step. An epoch's last batch may be short.
        epochs: The total of epochs that ends the run.
        max_steps: The total of steps that ends the run. With neither total, a callback must end it.
        shuffle: Whether each epoch has the rows in a new order.
        seed: Decides those orders. The model has its own seed.
        callbacks: Called between the steps, in this order.
        checkpoint: A folder. A run goes on, exactly, from the newest checkpoint in it.
        checkpoint_every: The steps between checkpoints. By default one is saved after each epoch.
        devices: How many devices share each batch, or "all".
        precision: "bfloat16" rounds the operands of the layers' products and convolutions to it, in training.
        progress: Whether to show a bar and each epoch's figures.
        skip_nonfinite: Leave out a step that gives NaN or infinity, instead of raising `NotFiniteError`.
        layer_stats: Record the size of each param, of its gradient and of each layer's output.

    >>> from framework import Sequential, costs, layers, optimizers
    >>> data = Dataset(np.array([[1.0], [2.0]]), np.array([3.0, 6.0]))
    >>> model = Sequential([layers.Dense(1, bias=False)])
    >>> history = Trainer(model, data, cost=costs.mse, optimizer=optimizers.SGD(0.1), epochs=20).run()
    >>> model.predict([[10.0]]).round().tolist()
    [[30.0]]
    """

    # Private names are mangled here, since users' subclasses have private names of their own.
    __given: frozenset[str] = frozenset()

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        trainer = super().__new__(cls)
        trainer.__given = frozenset(settings)  # to tell a choice from a default
        return trainer

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check()
        if not has_cost(self):
            self.setup()  # only a pass shows whether the model has updates, or its cost was forgotten

    @cached_property
    def __functions(self) -> Functions:
        return Functions(self)

    @cached_property
    def __checkpoints(self) -> Checkpoints:
        return Checkpoints(self, self._run_state, self.__functions)

    @cached_property
    def __run(self) -> Run:
        return Run(self, self._run_state, self.__functions, self.__checkpoints)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the settings and the progress, and makes its own functions."""
        kept = {
            name: value for name, value in vars(self).items() if not isinstance(value, Functions | Checkpoints | Run)
        }
        return kept | {"_run_state": copy.copy(self._run_state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():  # in a pickle of the first release, `step` and its like are plain entries
            setattr(self, name, value)

    def setup(self) -> None:
        """Build the model, and make the training function and the testing function. The other methods call this.

        It does nothing unless the model, or the cost, metrics or optimizer, has changed since the last call.

        >>> from framework import Sequential, costs, layers
        >>> trainer = Trainer(Sequential([layers.Dense(1)]), Dataset(np.ones((4, 3)), np.ones(4)), cost=costs.mse)
        >>> trainer.setup()
        >>> trainer.params
        [layers.0.W, layers.0.b]
        """
        sample_weights = self.__functions.sample_weights
        task = Task(self.model, self.cost, tuple(self.metrics), self.layer_stats, sample_weights, self.precision)
        settings = (task, self.devices, self.optimizer, *(self.objectives or ()))
        if self.__functions.are_current(settings):
            return
        self._check()
        self.__prepare_model()
        objectives = objectives_of(self)
        layout = Layout(self.devices)

        def training_function(batch: BatchType) -> TrainingFunction:
            forward = forward_pass(task, batch, training=True)
            params = {objective: gather_params(self.model, objective) for objective in objectives}
            descents = [build_deltas(forward, objective, params[objective]) for objective in objectives]
            updates = [merge_updates(forward.updates, descent) for descent in descents]
            return TrainingFunction(forward, descents, updates, layout)

        def testing_function(batch: BatchType) -> TestingFunction:
            return TestingFunction(forward_pass(task, batch, training=False), optimizers_of(self), layout)

        self.__functions.make(settings, training_function, testing_function)

    @property
    def params(self) -> list[Shared]:
        """The params that are trained: those of the objectives, less the frozen ones."""
        return list(self.__functions.training().params.values())

    @property
    def deltas(self) -> list[Tensor]:
        """Beside `params`, the amount that one step adds to each, as an expression of `inputs`."""
        return [self.__functions.training().deltas[param] for param in self.params]

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The symbolic batch of the training step, by field."""
        return dict(self.__functions.training().inputs)

    @property
    def figure_names(self) -> list[str]:
        """The costs, metrics and stats that each epoch adds to the history, such as "valid_cost"."""
        sets = validation_sets(self.valid)
        return [
            *(f"{valid.name}_{name}" for valid in sets for name in self.__functions.testing(valid.data).figures),
            *(f"train_{name}" for name in self.__functions.training().figures),
        ]

    def settings(self) -> dict[str, Any]:
        """What the Trainer, its optimizers, layers and callbacks were made with, as JSON. `Comparison` shows these.

        >>> from framework import Sequential, costs, layers
        >>> trainer = Trainer(Sequential([layers.Dense(1)]), Dataset(np.ones((4, 3)), np.ones(4)), cost=costs.mse)
        >>> [trainer.settings()[name] for name in ("batch_size", "optimizer.0.learning_rate", "model.layers.0.units")]
        [128, 0.001, 1]
        """
        return self.__checkpoints.settings()

    def run(self) -> History:
        """Train until `epochs` or `max_steps` is reached or a callback calls `stop`, and return the whole history.

        >>> from framework import Sequential, costs, layers
        >>> trainer = Trainer(Sequential([layers.Dense(1)]), Dataset(np.ones((4, 3)), np.ones(4)), cost=costs.mse)
        >>> trainer.epochs = 2
        >>> len(trainer.run()["train_cost"])
        2
        """
        self._check()
        if self.epochs is None and self.max_steps is None and not any(one.can_stop for one in self.callbacks):
            raise ValueError(
                "Nothing would end this run. Pass epochs=, max_steps=, or a callback such as EarlyStopping."
            )
        self.__functions.training()
        self.__tell_of_ignored_settings()
        warn_of_small_batches(self)
        self.__run()
        return self.history

    def evaluate(self, dataset: Dataset) -> dict[str, float]:
        """The cost, metrics and stats over a whole dataset, in testing mode.

        Args:
            dataset: The data to score.

        >>> from framework import Sequential, costs, layers
        >>> data = Dataset(np.ones((4, 3)), np.ones(4))
        >>> Trainer(Sequential([layers.Dense(1, W=1.0)]), data, cost=costs.mse).evaluate(data)
        {'cost': 4.0}
        """
        _expect(dataset, Dataset, "What evaluate takes", "a Dataset. Wrap arrays in Dataset(x, y)")
        if self.__checkpoints.are_waiting():
            warnings.warn(
                f"This scores the model as it is now. Only run() or model.load() takes up {self.checkpoint}.",
                stacklevel=2,
            )
        require_same_data(dataset)
        return self.__functions.testing(dataset).score(dataset, self.batch_size, "the dataset") or {}

    def find_learning_rate(self, *, low: float = 1e-6, high: float = 10.0, steps: int = 100) -> RateCurve:
        """Train at a rising rate until the cost blows up, and then put the model and the optimizer back as they were.

        Args:
            low: The first rate.
            high: The last rate.
            steps: The number of updates, each at its own rate.

        >>> from framework import Sequential, costs, datasets, layers
        >>> trainer = Trainer(Sequential([layers.Dense(3)]), datasets.spirals(128), cost=costs.cross_entropy)
        >>> curve = trainer.find_learning_rate()
        >>> figure = curve.plot("rates.png")
        >>> trainer.optimizer.learning_rate = curve.suggestion
        """
        return sweep(self, self.__functions.training(), low, high, steps)

    def training(self, *arrays: Any, **named: Any) -> dict[str, float]:
        """Take one step on one batch, and return its figures.

        Args:
            *arrays: The batch, in the order of the training data's fields.
            **named: Its fields by name.

        >>> from framework import Sequential, costs, layers
        >>> x, y = np.ones((4, 3)), np.ones(4)
        >>> trainer = Trainer(Sequential([layers.Dense(1, W=1.0)]), Dataset(x, y), cost=costs.mse)
        >>> trainer.training(x, y), trainer.step
        ({'cost': 4.0}, 1)
        """
        batch_type, window = self.__as_window(arrays, named)
        function, totals = self.__functions.training(batch_type), Totals()
        outcome = function.run(window, 0, 1, self.step, "the batch", explain=is_reported(self))
        if outcome.error:
            skip_or_raise(self, outcome.error)
        self.step += 1
        totals.add(function.split(outcome))
        return function.finish(totals)

    def testing(self, *arrays: Any, **named: Any) -> dict[str, float]:
        """The figures of one batch, in testing mode.

        Args:
            *arrays: As for `training`.
            **named: As for `training`.

        >>> from framework import Sequential, costs, layers
        >>> x, y = np.ones((4, 3)), np.ones(4)
        >>> Trainer(Sequential([layers.Dense(1, W=1.0)]), Dataset(x, y), cost=costs.mse).testing(x, y=y)
        {'cost': 4.0}
        """
        batch_type, window = self.__as_window(arrays, named)
        return self.__functions.testing(batch_type).score(window, self.batch_size, "the batch") or {}

    def __as_window(self, arrays: Sequence[Any], named: dict[str, Any]) -> tuple[BatchType, Window]:
        known = self.train.fields
        unnamed = [name for name in known if name not in named]
        if len(arrays) > len(unnamed) or not named.keys() <= known.keys() or not (arrays or named):
            raise TypeError(f"A batch has fields {', '.join(known)}, not {len(arrays)} arrays and {list(named)}.")
        given = dict(zip(unnamed, arrays, strict=False)) | named
        data = {name: np.asarray(fields.as_rows(given[name], name)) for name in known if name in given}
        window = self.train.window_of(data)
        types = tuple((name, Field(_dtype_name(array.dtype), array.shape[1:])) for name, array in data.items())
        return BatchType(types, tuple(self.train.static.items())), window

    def __prepare_model(self) -> None:
        """Give the model the data's schema, measure the sample weights, and fit its preparation layers."""
        what = "The data for this model (set model.schema = None to allow it)"
        check_schema(self.train.schema, self.model.schema, what)
        self.model.schema = updated(self.model.schema, self.train.schema)
        self.__functions.sample_weights.measure(self.train)
        fit_layers(self.model, trained_method(self.model), self.train)

    def __tell_of_ignored_settings(self) -> None:
        """A stream has batches and an order of its own. A default that cannot apply is only a line of progress."""
        is_chosen = "batch_size" in self.__given or self.batch_size != TrainerBase.batch_size
        chosen = self.batch_size if is_chosen else None, self.shuffle and "shuffle" in self.__given
        if notice := _ignored_options(self.train, *chosen):
            warnings.warn(notice, stacklevel=3)
        elif self.progress and (notice := _ignored_options(self.train, self.batch_size, self.shuffle)):
            say(notice)

    def _check(self) -> None:
        _expect(self.model, Model, "model", "a Model. Put layers in Sequential([...])")
        _expect(self.train, Dataset, "train", "a Dataset. Wrap arrays in Dataset(x, y)")
        for valid in validation_sets(self.valid):
            _expect(valid.data, Dataset, "valid", "a Dataset, or a dict of them. Wrap arrays in Dataset(x, y)")
        if isinstance(self.valid, Mapping) and not (self.valid and all(isinstance(name, str) for name in self.valid)):
            raise ValueError(f"Trainer: valid needs a name for each of one or more datasets, not {list(self.valid)}.")
        _expect(self.optimizer, Optimizer | None, "optimizer", "an object such as Adam(1e-3)")
        for name, kind in (("metrics", object), ("callbacks", Callback), ("objectives", Objective)):
            _expect(getattr(self, name) or (), list | tuple, name, "a list")
            for item in getattr(self, name) or ():
                _expect(item, kind, f"each of {name}", f"an instance of {kind.__name__}")
        for function in (self.cost, *self.metrics):
            if not (function is None or callable(function) or hasattr(function, "sums")):
                raise TypeError(f"A cost or metric is a function, not {function!r}. See framework.costs and .metrics.")
        if optimizers_of(self) and not has_cost(self):
            raise ValueError(
                f"Pass cost=, such as framework.costs.mse, or give {describe(self.model)} a costs method. To train by "
                "the layers' updates alone, leave out the optimizer too."
            )
        if self.cost is not None and trained_method(self.model) == "costs":
            raise ValueError(f"Pass cost=, or give {describe(self.model)} a costs method, not both.")
        if has_cost(self) and (self.optimizer is not None) == bool(self.objectives):
            raise ValueError("Pass either optimizer= or a list of objectives=, each of which has its own optimizer.")
        if len(set(map(id, optimizers_of(self)))) < len(optimizers_of(self)):
            raise ValueError("Two objectives share an optimizer, and so would share its state. Give each its own.")
        for name, least in (("batch_size", 1), ("seed", 0), ("epochs", 0), ("max_steps", 0), ("checkpoint_every", 1)):
            if getattr(self, name) is not None or name in ("batch_size", "seed"):
                setattr(self, name, count(getattr(self, name), f"Trainer: {name}", least=least))
        if self.checkpoint_every and self.checkpoint is None:
            raise ValueError("checkpoint_every needs a folder to save in: pass checkpoint= too.")
        _check_precision(self)


def _check_precision(trainer: Trainer) -> None:
    if trainer.precision not in (None, "float32", "bfloat16"):
        raise ValueError(f"Trainer: precision is 'bfloat16', 'float32' or None, not {trainer.precision!r}.")
    if trainer.precision and trainer.model.dtype != "float32":
        raise ValueError(f"precision= is for a float32 model, and this one is {trainer.model.dtype}. Leave it out.")
    if trainer.precision == "bfloat16" and any(isinstance(one, LBFGS) for one in optimizers_of(trainer)):
        raise ValueError("The line search of LBFGS would be lost in the rounding of bfloat16. Leave out precision=.")


@cache
def _dtype_name(dtype: np.dtype) -> str:
    """NumPy works it out afresh each time, in a tenth of the time of a small step."""
    return dtype.name


def _expect(value: Any, kind: Any, name: str, what: str) -> None:
    if not isinstance(value, kind):
        given = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise TypeError(f"Trainer: {name} must be {what}. It was given {given}.")


def _ignored_options(data: Dataset, batch_size: int | None, shuffle: bool) -> str | None:
    """A warning if the rows cannot come as the Trainer was asked to give them. None asks for no batch size."""
    rows = data.own_batch_size
    ignored = [f"batch_size={batch_size}"] if batch_size not in (None, rows) else []
    ignored += ["shuffle=True"] if shuffle else []
    if rows is None or not ignored:
        return None
    return (
        f"{' and '.join(ignored)} cannot apply to a stream, whose batches (the first has {rows} rows) are used as "
        f"they come. Pass batch_size={rows} and shuffle=False to confirm that, or give single examples to "
        "Dataset.from_rows."
    )
