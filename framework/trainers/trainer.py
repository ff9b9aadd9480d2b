"""`Trainer`: a model, its data and its optimizer, run on the compiled loop."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from framework._support.arguments import count
from framework._support.files import PathLike
from framework._support.interrupts import Interrupts, of_the_group
from framework._support.keywords import explain_keywords
from framework._support.tracebacks import shortened
from framework._support.views import changed_settings
from framework.datasets import Dataset, tokenized
from framework.engine import Layout, Shared, Tensor, memory, processes
from framework.layers import is_tracing
from framework.model import Model, blueprint_of
from framework.optimizers import Groups, Optimizer
from framework.trainers import checks
from framework.trainers.agreement import require_same_data, require_same_run
from framework.trainers.checkpoints.keeper import Checkpoints, Start
from framework.trainers.checkpoints.saver import Saver
from framework.trainers.description import Describer
from framework.trainers.display import Display, say
from framework.trainers.functions import Functions
from framework.trainers.history import History
from framework.trainers.hooks import Callback
from framework.trainers.objective import Objective
from framework.trainers.profiling import Profile, measure
from framework.trainers.rates import RateCurve, sweep
from framework.trainers.result import Result
from framework.trainers.run import Run, Stretch, figure_directions, has_ended, take_one_step, total_steps, validate
from framework.trainers.settings import DEFAULT_BATCH_SIZE, Plan, Recipe, default_batch_size, has_cost, validation_sets
from framework.trainers.state import RunState, Stop
from framework.trainers.step import (
    BatchType,
    Step,
    build_deltas,
    forward_pass,
    gather_params,
    given_batch,
    merge_updates,
    prepare,
    step_by_updates,
)
from framework.trainers.step_functions import TestingFunction, TrainingFunction


def _progress(name: str, doc: str) -> Any:
    """A property for a field of the Trainer's `RunState`."""

    def read(trainer: "Trainer") -> Any:
        if is_tracing():
            raise ValueError(
                f"trainer.{name} is read while the model's graph is built, so its present value would hold for the "
                "whole run. Keep the number in a variable from add_state, and set it in a callback, or by a "
                "schedule's updates."
            )
        return getattr(trainer._run_state, name)

    def write(trainer: "Trainer", value: Any) -> None:
        setattr(trainer._run_state, name, value)

    return property(read, write, doc=doc)


@explain_keywords
@dataclass(eq=False, repr=False)
class Trainer:
    """Trains a model, many steps to each call of XLA. Each argument is also an attribute, which may be changed.

    Args:
        model: The model. It is built on first use.
        train: The training data.
        valid: Data that is scored after each epoch, or a dict of several datasets by name.
        cost: A function of `(y, y_pred)` and of any other fields that it names. Leave it out if the model has `costs`,
            or trains by its layers' updates alone.
        metrics: Functions like `cost`, or `EpochMetric`s, which are only recorded.
        optimizer: By default, `model.default_optimizer()`. With a dict from a path pattern, a layer or a param to an
            optimizer, each param goes to the first that matches it, and all step together.
        objectives: In place of `optimizer`: several, which take turns.
        batch_size: The rows in a step: by default 128, or all of them for a line search. The last batch may be short.
        epochs: The total of epochs that ends the run.
        max_steps: The total of steps that ends the run. With neither total, a callback must end it.
        shuffle: Whether each epoch has the rows in a new order, as it does by default. A stream has its own.
        seed: Decides those orders. The model has its own seed.
        callbacks: Called between the steps, in this order.
        checkpoint: A folder. A run goes on, exactly, from the newest checkpoint in it.
        checkpoint_every: The steps between checkpoints. By default one is saved after each epoch.
        accept_changes: Go on from a checkpoint even though the data, the cost or the model's maths has changed.
        devices: How many devices share each batch, or "all".
        precision: "bfloat16" rounds the operands of the layers' products to it in training, where that is faster.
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

    model: Model
    train: Dataset
    _: KW_ONLY
    valid: Dataset | Mapping[str, Dataset] | None = None
    cost: Callable[..., Any] | None = None
    metrics: Sequence[Any] = ()
    optimizer: Optimizer | Mapping[Any, Optimizer] | None = None
    objectives: Sequence[Objective] | None = None
    batch_size: int | None = None
    epochs: int | None = None
    max_steps: int | None = None
    shuffle: bool | None = None
    seed: int = 0
    callbacks: Sequence[Callback] = ()
    checkpoint: PathLike | None = None
    checkpoint_every: int | None = None
    accept_changes: bool = False
    devices: int | Literal["all"] | None = None
    precision: Literal["float32", "bfloat16"] | None = None
    progress: bool = True
    skip_nonfinite: bool = False
    layer_stats: bool = False

    step = _progress("step", "The number of batches so far.")
    epoch = _progress("epoch", "The number of whole epochs so far.")
    step_in_epoch = _progress("step_in_epoch", "The number of batches since the last whole epoch.")
    skipped_steps = _progress("skipped_steps", "The steps that `skip_nonfinite` has left out, counted from 1.")
    history = _progress("history", "The `History` of figures so far.")

    def __post_init__(self) -> None:
        self._run_state = RunState()
        self._result = Result()
        self._clear_caches()
        checks.expect(self.model, Model, "model", "a Model. Put layers in Sequential([...])")
        if has_cost(self.model, self.cost) and self.optimizer is None and self.objectives is None:
            self.optimizer = self.model.default_optimizer()
        self._check()
        if not has_cost(self.model, self.cost):
            self.setup()  # only a pass shows whether the model has updates, or its cost was forgotten

    def _clear_caches(self) -> None:
        self._compiled: Functions | None = None
        self._describer = Describer()
        self._checkpoints: Checkpoints | None = None
        self._is_running = False

    def __repr__(self) -> str:
        lines = [f"model={type(self.model).__name__}"]
        lines += changed_settings(Trainer, {name: value for name, value in vars(self).items() if name != "model"})
        done = f"at epoch {self._run_state.epoch}, step {self._run_state.step}"
        return f"{type(self).__name__}(\n" + "".join(f"  {line},\n" for line in lines) + f") {done}"

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the arguments and the progress, and makes its own functions."""
        caches = ("_compiled", "_describer", "_checkpoints", "_is_running")
        state = {name: value for name, value in vars(self).items() if name not in caches}
        return state | {"_run_state": copy.copy(self._run_state), "_result": copy.copy(self._result)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_result" not in state:
            from framework._migrations.trainers import upgrade_trainer

            state = upgrade_trainer(state)
        vars(self).update(state)
        self._clear_caches()

    @shortened
    def setup(self) -> None:
        """Build the model, and make the training function and the testing function.

        The other methods call this when they first need it, and again if the model, cost, metrics or optimizer has
        changed. Otherwise it does nothing.

        >>> from framework import Sequential, costs, layers
        >>> trainer = Trainer(Sequential([layers.Dense(1)]), Dataset(np.ones((4, 3)), np.ones(4)), cost=costs.mse)
        >>> trainer.setup()
        >>> trainer.params
        [layers.0.W, layers.0.b]
        """
        self._check()
        recipe = self._recipe()
        if self._compiled is not None and self._compiled.fits(recipe):
            return
        layout = Layout(recipe.devices)
        mean_weights = prepare(recipe.model, self.train)

        def training_function(batch: BatchType) -> TrainingFunction:
            forward = forward_pass(recipe, batch, mean_weights, training=True)
            steps = []
            for objective in recipe.all_objectives():
                params = gather_params(recipe.model, objective)
                evaluation, change = build_deltas(forward, objective, params)
                updates = merge_updates(forward.updates, change)
                steps.append(Step(evaluation, change, updates, objective.turns))
            return TrainingFunction(forward, steps or [step_by_updates(forward)], layout)

        def testing_function(batch: BatchType) -> TestingFunction:
            return TestingFunction(forward_pass(recipe, batch, mean_weights, training=False), layout)

        functions = Functions(recipe, mean_weights, training_function, testing_function, earlier=self._compiled)
        functions.trace(self.train, [valid.data for valid in self._plan().valid])
        if self.checkpoint is not None:
            blueprint_of(recipe.model)  # which a checkpoint holds. Traced now, the run itself traces nothing.
        self._compiled = functions

    @shortened
    def run(self) -> History:
        """Train until `epochs` or `max_steps` is reached or a callback calls `stop`, and return the whole history.

        >>> from framework import Sequential, costs, layers
        >>> trainer = Trainer(Sequential([layers.Dense(1)]), Dataset(np.ones((4, 3)), np.ones(4)), cost=costs.mse)
        >>> trainer.epochs = 2
        >>> len(trainer.run()["train_cost"])
        2
        """
        self._check()
        checks.check_plan(self._plan(), self.optimizers)
        checkpoints = self._folder()
        steps_before = self._run_state.step
        with processes.together(), self._running(checkpoints):
            with ExitStack() as undo:  # a checkpoint that is refused leaves no trace
                is_skipped = not self._start(checkpoints, undo)
                saver = None
                if checkpoints and not is_skipped:
                    saver = checkpoints.saver(self._functions(), self._plan(), self._run_state, self._describer)
                undo.pop_all()
            if not is_skipped:
                self._train(saver)
                self._end(checkpoints)
        if self.progress and 0 < steps_before == self._run_state.step and not self._run_state.stop:
            say(f"No step is left after epoch {self.epoch}, step {self.step}. To train on, raise epochs or max_steps.")
        return self.history

    @shortened
    def evaluate(self, dataset: Dataset) -> dict[str, float]:
        """The cost, metrics and stats over a whole dataset, in testing mode.

        Args:
            dataset: The data to score.

        >>> from framework import Sequential, costs, layers
        >>> data = Dataset(np.ones((4, 3)), np.ones(4))
        >>> Trainer(Sequential([layers.Dense(1, W=1.0)]), data, cost=costs.mse).evaluate(data)
        {'cost': 4.0}
        """
        checks.expect(dataset, Dataset, "What evaluate takes", "a Dataset. Wrap arrays in Dataset(x, y)")
        dataset = tokenized(dataset, self.model, self.train.schema).encoded_like(self.train.schema)
        require_same_data({"the dataset": dataset})
        with self.scored_weights():
            testing = self._functions().testing(dataset)
            with closing(testing.windows(dataset, self._plan().batch_size, seed=None)) as windows:
                return testing.score(windows, "the dataset") or {}

    def validate(self) -> dict[str, float]:
        """The figures of all validation sets now, under the names that they have in the history."""
        with self.scored_weights():
            return validate(self._functions(), self._plan()) or {}

    @shortened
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
        batch_type, window = given_batch(self.train, arrays, named)
        functions = self._functions()
        if self._result.is_chosen:  # the step is taken from the weights that the user has been given
            self._result.forget()
        self._result.take_back(functions.recipe)
        return take_one_step(functions.training(batch_type), window, self._run_state, self.skip_nonfinite)

    @shortened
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
        batch_type, window = given_batch(self.train, arrays, named)
        with self.scored_weights():
            return self._functions().testing(batch_type).score([window], "the batch") or {}

    @shortened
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
        return sweep(self._functions(), self._plan(), low, high, steps)

    @shortened
    def profile(self, steps: int = 50, *, by_layer: bool = True) -> Profile:
        """Time some steps and say where the time goes. The model and the optimizer are then put back as they were.

        Args:
            steps: How many steps to time.
            by_layer: Whether to time each layer too, for which each is compiled alone.

        >>> from framework import Sequential, costs, datasets, layers
        >>> trainer = Trainer(Sequential([layers.Dense(3)]), datasets.spirals(128), cost=costs.cross_entropy)
        >>> profile = trainer.profile()
        >>> list(profile.seconds), list(profile.layers)
        (['building', 'compiling', 'data', 'steps'], ['layers.0'])
        """
        return measure(self._functions(), self._plan(), steps, by_layer=by_layer)

    def stop(self, *, final: bool = True) -> None:
        """End the run after the present hook. `Callback` has an example.

        Args:
            final: If False, a script that is started again trains on from its checkpoint.
        """
        self._run_state.stop = max(self._run_state.stop, Stop.END if final else Stop.PAUSE)

    def scored_weights(self) -> AbstractContextManager[None]:
        """Inside, the model holds the weights that validation scores, and that the run would leave if it ended now.

        They are the live ones, unless an optimizer keeps averages, or has batches left over from `accumulate`.
        """
        functions = self._functions()
        if self.checkpoint is not None and not self._run_state.step and (checkpoints := self._folder()):
            checkpoints.take_up_weights()
        return self._result.scoring(functions, with_stored_gradients=self._is_running)

    def snapshot(self) -> dict[str, Any]:
        """A copy of the `scored_weights`, by path, for `end_with`. `np.asarray` fetches one that is on a GPU."""
        variables = self.model.named_variables()
        with self.scored_weights():
            values = memory.snapshot(list(variables.values()))
        for value in values:
            if isinstance(value, np.ndarray):
                value.flags.writeable = False  # so that a checkpoint need not copy it
        return dict(zip(variables, values, strict=True))

    def end_with(self, weights: Mapping[str, Any]) -> None:
        """In `on_run_end`: leave these weights in the model. A further `run()` goes on from the live ones.

        Args:
            weights: What `snapshot` gave.
        """
        self._result.choose(self._recipe(), weights)

    def settings(self) -> dict[str, Any]:
        """What the Trainer, its optimizers, layers and callbacks were made with, as JSON. `Comparison` shows these.

        >>> from framework import Sequential, costs, layers
        >>> trainer = Trainer(Sequential([layers.Dense(1)]), Dataset(np.ones((4, 3)), np.ones(4)), cost=costs.mse)
        >>> [trainer.settings()[name] for name in ("batch_size", "optimizer.0.learning_rate", "model.layers.0.units")]
        [128, 0.001, 1]
        """
        return self._describer.settings(self._functions(), self._plan())

    @property
    def params(self) -> list[Shared]:
        """The params that are trained: those of the objectives, less the frozen ones."""
        return list(self._functions().training(self.train).params.values())

    @property
    def deltas(self) -> list[Tensor]:
        """Beside `params`, the amount that one step adds to each, as an expression of `inputs`."""
        training = self._functions().training(self.train)
        return [training.deltas[param] for param in training.params.values()]

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The symbolic batch of the training step, by field."""
        return dict(self._functions().training(self.train).forward.inputs)

    @property
    def optimizers(self) -> list[Optimizer]:
        """Those of `optimizer`, or of the objectives. Empty for a model that trains by its updates alone."""
        return self._recipe().optimizers()

    @property
    def figure_names(self) -> list[str]:
        """The costs, metrics and stats that each epoch adds to the history, such as "valid_cost"."""
        return list(figure_directions(self._functions(), self._plan()))

    @property
    def total_steps(self) -> int | None:
        """The step count at which `epochs` or `max_steps` will end the run, if that is known."""
        return total_steps(self._run_state, self._plan())

    @property
    def is_first_process(self) -> bool:
        """Whether this is the process that prints and writes files. Without `distribute`, it is."""
        return processes.is_first()

    # The parts of `run`.

    @contextmanager
    def _running(self, checkpoints: Checkpoints | None) -> Iterator[None]:
        functions = self._functions()
        require_same_run(functions, self._plan(), self._run_state)
        with ExitStack() as stack:
            if checkpoints:
                stack.enter_context(checkpoints.locked())
            self._describer.start_run(functions, self._plan())
            stack.callback(self._describer.end_run)
            stack.callback(setattr, self, "_is_running", False)
            self._is_running = True
            yield

    def _start(self, checkpoints: Checkpoints | None, undo: ExitStack) -> bool:
        """Resume, and call `on_run_start`. False if this `run()` is a phase of a script that had ended before."""
        state = self._run_state
        functions = self._functions()
        plan = self._plan()
        start = Start.IN_MEMORY
        if checkpoints:
            start = checkpoints.start(
                functions, plan, state, self._describer, undo, accepts_changes=self.accept_changes
            )
        else:
            self._describer.fingerprinter.forget_data()
        if start is Start.IN_MEMORY:
            self._result.take_back(functions.recipe)
        self._result.forget()
        if start is Start.SKIPPED:
            return False

        for optimizer in self.optimizers:
            optimizer.current_rate()  # refuses a schedule that has changed since its step was built
        state.go_on()
        directions = figure_directions(functions, plan)
        state.history.higher_is_better |= {name: way for name, way in directions.items() if way is not None}
        if checkpoints or plan.callbacks:
            state.take_figures_with(self._describer.fingerprinter(functions, plan), directions)
        self._call("on_run_start", self.callbacks)
        return True

    def _train(self, saver: Saver | None) -> None:
        """Take stretch after stretch, with the hooks and the checkpoints between them."""
        state = self._run_state
        is_in_group = of_the_group.get() is not None  # under `run_all`, which hears the signals and shows the progress
        interrupts = of_the_group.get() or Interrupts()
        display = Display(self.progress and self.is_first_process and not is_in_group, state.step, self.total_steps)
        run = Run(state, self._result, display, lambda: interrupts.received)
        with interrupts, closing(display), closing(run):
            stretch = Stretch()
            try:
                while True:
                    signal = self._agree(interrupts.received)
                    functions = self._functions()  # a callback may have changed anything
                    plan = self._plan()
                    is_last = bool(signal) or has_ended(state, plan)
                    if saver:
                        saver.mark(functions, plan, state, self._describer)
                    if stretch.error:
                        raise stretch.error
                    if saver and (is_last or stretch.is_due(state.step, plan.checkpoint_every)):
                        saver.save(run.last_batch, is_last=is_last)
                    if is_last:
                        break
                    entries = state.entries()
                    stretch = run.advance(functions, plan)
                    if not stretch.error:
                        self._call_after(stretch, entries)
            except BaseException as error:
                if saver:
                    saver.save_after(error, state)
                raise
            run.close()
            if state.step_in_epoch and not signal:
                run.record_partial_epoch(functions, plan)
        if signal := signal or interrupts.received:
            say(f"Stopped after step {state.step}" + (f"; saved in {self.checkpoint}." if saver else "."))
            interrupts.deliver(signal)

    def _call_after(self, stretch: Stretch, entries_before: tuple[int, int]) -> None:
        state = self._run_state
        if stretch.steps:
            # Those with a period come first, so that the others see what they record.
            self._call("on_steps", [one for one in self.callbacks if one.every and state.step % one.every == 0])
            self._call("on_steps", [one for one in self.callbacks if not one.every])
        if stretch.epochs:
            self._call("on_epoch_end", self.callbacks)
        if state.entries() != entries_before:
            self._call("on_history", self.callbacks)

    def _end(self, checkpoints: Checkpoints | None) -> None:
        """Leave the result in the model, and call `on_run_end`."""
        state = self._run_state
        functions = self._functions()
        if state.fingerprints:
            state.fingerprints = [state.fingerprints[0], self._describer.fingerprinter(functions, self._plan())]
        if state.has_partial_entry:
            self._call("on_history", self.callbacks)
        self._result.leave(functions)
        self._call("on_run_end", self.callbacks)
        self._agree(0)
        if checkpoints:
            checkpoints.end(functions, state)

    def _call(self, hook: str, callbacks: Sequence[Callback]) -> None:
        for callback in callbacks:
            getattr(callback, hook)(self)

    def _agree(self, signal: int) -> int:
        """A stop or a signal in one process holds for all. Returns the signal's number, or 0."""
        signal, stop = processes.greatest("go on after the hooks", signal, self._run_state.stop)
        self._run_state.stop = Stop(stop)
        return signal

    # The arguments, as the parts get them.

    def _functions(self) -> Functions:
        if self._compiled is None or not self._compiled.fits(self._recipe()):
            self.setup()
        assert self._compiled is not None
        return self._compiled

    def _folder(self) -> Checkpoints | None:
        known = self._checkpoints
        if self.checkpoint is None:
            self._checkpoints = None
        elif known is None or known.path != self.checkpoint or known.model is not self.model:
            self._checkpoints = Checkpoints(self.checkpoint, self.model)
        return self._checkpoints

    def _recipe(self) -> Recipe:
        return Recipe(
            model=self.model,
            cost=self.cost,
            metrics=tuple(self.metrics),
            optimizer=None if self.optimizer is None else Groups.of(self.optimizer),
            objectives=tuple(self.objectives or ()),
            layer_stats=self.layer_stats,
            precision=self.precision,
            devices=self.devices,
        )

    def _plan(self) -> Plan:
        return Plan(
            train=self.train,
            valid=[one._replace(data=one.data.encoded_like(self.train.schema)) for one in validation_sets(self.valid)],
            batch_size=self.batch_size or DEFAULT_BATCH_SIZE,
            shuffle=bool(self.shuffle),
            seed=self.seed,
            epochs=self.epochs,
            max_steps=self.max_steps,
            skip_nonfinite=self.skip_nonfinite,
            callbacks=tuple(self.callbacks),
            has_checkpoints=self.checkpoint is not None,
            checkpoint_every=self.checkpoint_every,
        )

    def _tokenize(self) -> None:
        """Put the model's tokens in the place of any dataset of texts."""
        self.train = tokenized(self.train, self.model, self.model.schema)
        if isinstance(self.valid, Dataset):
            self.valid = tokenized(self.valid, self.model, self.train.schema)
        elif self.valid is not None:
            self.valid = {name: tokenized(data, self.model, self.train.schema) for name, data in self.valid.items()}

    def _check(self) -> None:
        """Refuse arguments that cannot work, and fill in the defaults that follow from the data."""
        checks.expect(self.model, Model, "model", "a Model. Put layers in Sequential([...])")
        checks.expect(self.train, Dataset, "train", "a Dataset. Wrap arrays in Dataset(x, y)")
        checks.check_valid(self.valid)
        self._tokenize()
        checks.expect(self.optimizer, Optimizer | Mapping | None, "optimizer", "an object such as Adam(1e-3)")
        checks.expect_list(self.metrics, object, "metrics")
        checks.expect_list(self.callbacks, Callback, "callbacks")
        checks.expect_list(self.objectives or (), Objective, "objectives")
        checks.check_recipe(self._recipe())

        self.seed = count(self.seed, "Trainer: seed", least=0)
        for name, least in (("batch_size", 1), ("epochs", 0), ("max_steps", 0), ("checkpoint_every", 1)):
            if getattr(self, name) is not None:
                setattr(self, name, count(getattr(self, name), f"Trainer: {name}", least=least))
        if self.checkpoint_every and self.checkpoint is None:
            raise ValueError("checkpoint_every needs a folder to save in: pass checkpoint= too.")
        checks.check_stream_options(self.train, self.batch_size, self.shuffle)
        if self.batch_size is None:
            self.batch_size = default_batch_size(self.train, self.optimizers)
        if self.shuffle is None and self.train.own_batch_size is None:
            self.shuffle = True
