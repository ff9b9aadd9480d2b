"""Training one stretch at a time. A stretch is what happens between two rounds of hooks.

It is some steps of the present epoch, or that epoch's end, or many short epochs with their ends. Each is one call of
the compiled loop, apart from validation. Where the stretches are cut never changes what is computed.
"""

from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from typing import NamedTuple

from framework._support.notices import warn
from framework.datasets import Window
from framework.errors import HousekeepingWarning, NotFiniteError
from framework.model import Figure
from framework.trainers import short_epochs
from framework.trainers.display import Display, say
from framework.trainers.functions import Functions
from framework.trainers.result import Result
from framework.trainers.settings import Plan
from framework.trainers.state import RunState, Stop
from framework.trainers.step_functions import TrainingFunction
from framework.trainers.totals import Totals

Figures = dict[str, float]


class Stretch(NamedTuple):
    """What has happened."""

    steps: int = 0
    epochs: int = 0  # that have ended
    error: Exception | None = None  # of the step after these, which changed nothing

    def is_due(self, step: int, every: int | None) -> bool:
        """Whether it has ended at a multiple of `every` steps, or if that is None, with an epoch."""
        if every is None:
            return self.epochs > 0
        return self.steps > 0 and step % every == 0


class Batch(NamedTuple):
    """A batch of the training data: its place in a window, and how to find it again."""

    window: Window
    index_in_window: int
    seed: int | None
    epoch: int
    index_in_epoch: int


class Run:
    """Moves `state` on, during one `Trainer.run()`.

    Args:
        state: The Trainer's.
        result: Gives the weights that validation scores.
        display: Is told of each stretch.
        is_interrupted: Whether a signal has come, so that validation should be left.
    """

    def __init__(self, state: RunState, result: Result, display: Display, is_interrupted: Callable[[], int]) -> None:
        self._state = state
        self._result = result
        self._display = display
        self._is_interrupted = is_interrupted
        self.last_batch: Batch | None = None
        self._reader: _EpochReader | None = None
        self._singly_until = 0  # the epoch up to which they are taken one by one, after a call of many has failed

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
        self._reader = None

    def advance(self, functions: Functions, plan: Plan) -> Stretch:
        """Take the next stretch."""
        if self._reader is None:
            self._restart_epoch_if_reordered(plan)
            if is_epoch_trained(self._state, plan):
                return self._end_epoch(functions, plan)
            functions.mean_weights.measure(plan.train)
            if stretch := self._take_short_epochs(functions, plan):
                return stretch
            self._reader = self._open_epoch(functions, plan)
        if not is_epoch_trained(self._state, plan) and (window := self._reader.window()):
            return self._take_steps(functions, plan, self._reader, window)
        return self._end_epoch(functions, plan)

    def record_partial_epoch(self, functions: Functions, plan: Plan) -> None:
        """For a run that ends within an epoch. That may go on later, so its noise and state must stay as they are."""
        figures = self._score_epoch(functions, plan, leave_no_trace=True)
        if figures is not None:
            self._state.history.record(self._state.step, figures)
            self._state.has_partial_entry = True
            self._display.line(f"epoch {self._state.epoch + 1} (in part)", figures)

    def _restart_epoch_if_reordered(self, plan: Plan) -> None:
        state = self._state
        if state.step_in_epoch and None not in (state.order, plan.order()) and state.order != plan.order():
            state.start_epoch()
            say(f"The batches have changed, so epoch {state.epoch + 1} starts again from the weights that it reached.")

    def _open_epoch(self, functions: Functions, plan: Plan) -> "_EpochReader":
        state = self._state
        training = functions.training(plan.train)
        ends_early = plan.max_steps is not None and plan.max_steps < (plan.train.batches(plan.batch_size) or 0)
        if training.layout.count == 1 and not ends_early:
            training.start_compiling(plan.train, plan.batch_size)
            for valid in plan.valid:
                functions.testing(valid.data).start_compiling(valid.data, plan.batch_size)
        state.order = plan.order()
        seed = plan.shuffling_seed(functions.recipe)
        windows = training.windows(plan.train, plan.batch_size, seed=seed, epoch=state.epoch, start=state.step_in_epoch)
        return _EpochReader(windows, seed)

    def _take_steps(self, functions: Functions, plan: Plan, reader: "_EpochReader", window: Window) -> Stretch:
        """As many as fit in one call. It ends where a checkpoint or a callback is due."""
        state = self._state
        training = functions.training(plan.train)
        limits = [training.pace.steps, *(period - state.step % period for period in plan.periods())]
        if plan.max_steps is not None:
            limits.append(plan.max_steps - state.step)
        self.last_batch = Batch(window, reader.index, reader.seed, state.epoch, state.step_in_epoch)

        training.pace.start_call()
        explain = _is_reported(state, plan.skip_nonfinite)
        outcome = training.run(window, reader.index, min(limits), state.step, "the training data", explain=explain)
        taken = len(outcome.outputs)
        error = outcome.error
        if error and _skips(error, state.step + taken + 1, state, plan.skip_nonfinite):
            error = None
            taken += 1
        training.pace.end_call(taken)

        state.totals = training.added(state.totals, outcome)
        state.add_steps(taken)
        reader.index += taken
        self._show_progress(lambda: training.finish(state.totals, only=["cost"]))
        return Stretch(steps=taken, error=error)

    def _end_epoch(self, functions: Functions, plan: Plan) -> Stretch:
        self.close()
        if not self._state.step_in_epoch:
            raise ValueError(f"The training data gave no batch in epoch {self._state.epoch + 1}.")
        figures = self._score_epoch(functions, plan, leave_no_trace=False)
        if figures is None:
            return Stretch()
        self._add_epoch(plan, figures)
        self._stop_if_converged(functions)
        return Stretch(epochs=1)

    def _take_short_epochs(self, functions: Functions, plan: Plan) -> Stretch | None:
        """None if they are to be taken one by one."""
        state = self._state
        count = short_epochs.count(functions, plan, state) if state.epoch >= self._singly_until else 0
        if not count:
            return None
        epochs = short_epochs.take(functions, plan, state, count)
        if not epochs:  # a step has failed, and a call of single steps will find which
            self._singly_until = state.epoch + count
            return None
        seed = plan.shuffling_seed(functions.recipe)
        self.last_batch = Batch(next(plan.train.windows(plan.batch_size, seed=seed)), 0, seed, 0, 0)
        batches = plan.train.batches(plan.batch_size) or 0
        for train, valid, rates in epochs:
            state.add_steps(batches)
            self._show_progress(train.copy)
            self._add_epoch(plan, _entry(train, valid, rates))
        self._stop_if_converged(functions)
        return Stretch(steps=len(epochs) * batches, epochs=len(epochs))

    def _score_epoch(self, functions: Functions, plan: Plan, *, leave_no_trace: bool) -> Figures | None:
        """The history's entry for the steps so far. None, with nothing changed, if validation was interrupted."""
        state = self._state
        if state.totals.sums is None:
            raise NotFiniteError(
                f"Every step of epoch {state.epoch + 1} was skipped as not finite. Mend the data, or lower the rate."
            )
        valid: Figures | None = {}
        if plan.valid:
            with self._result.scoring(functions, with_stored_gradients=True):
                valid = validate(functions, plan, self._is_interrupted, leave_no_trace=leave_no_trace)
        if valid is None:
            return None
        train = functions.training(plan.train).finish(state.totals)
        return _entry(train, valid, [optimizer.current_rate() for optimizer in functions.recipe.optimizers()])

    def _add_epoch(self, plan: Plan, figures: Figures) -> None:
        self._state.end_epoch(figures)
        total = f"/{plan.epochs}" if plan.epochs else ""
        self._display.line(f"epoch {self._state.epoch}{total}", figures)

    def _show_progress(self, figures: Callable[[], Figures]) -> None:
        self._display.advance(self._state.step, f"epoch {self._state.epoch + 1}", figures)

    def _stop_if_converged(self, functions: Functions) -> None:
        search = functions.recipe.sole_search()
        if search is not None and search.converged:
            say(f"{type(search).__name__} has converged at step {self._state.step}. {search.describe_convergence()}")
            self._state.stop = Stop.END


class _EpochReader:
    """The rest of an epoch's windows. `index` is that of the next batch in the present one."""

    def __init__(self, windows: Generator[Window, None, None], seed: int | None) -> None:
        self.seed = seed
        self.index = 0
        self._windows = windows
        self._present: Window | None = None

    def window(self) -> Window | None:
        """The window that has the next batch, or None at the end of the epoch."""
        if self._present is None or self.index == len(self._present.rows):
            self._present = next(self._windows, None)
            self.index = 0
        return self._present

    def close(self) -> None:
        self._windows.close()


def has_ended(state: RunState, plan: Plan) -> bool:
    """Whether there is no stretch left to take. An epoch whose last step has been taken gets its end in any case."""
    if plan.epochs is not None and state.epoch >= plan.epochs:
        return True
    if is_epoch_trained(state, plan):
        return False
    return bool(state.stop) or (plan.max_steps is not None and state.step >= plan.max_steps)


def is_epoch_trained(state: RunState, plan: Plan) -> bool:
    """Of a stream, that is known only when it gives no more."""
    return state.step_in_epoch == plan.train.batches(plan.batch_size) and state.order in (None, plan.order())


def total_steps(state: RunState, plan: Plan) -> int | None:
    """The step count at which `epochs` or `max_steps` will end the run, if that is known."""
    totals = [] if plan.max_steps is None else [plan.max_steps]
    batches = plan.train.batches(plan.batch_size)
    if plan.epochs is not None and batches is not None:
        totals.append(state.step + (plan.epochs - state.epoch) * batches - state.step_in_epoch)
    return min(totals, default=None)


def validate(
    functions: Functions, plan: Plan, is_interrupted: Callable[[], int] = lambda: 0, *, leave_no_trace: bool = False
) -> Figures | None:
    """The figures of all validation sets, under their names in the history. None if interrupted.

    Scoring may draw noise and update state. That is undone if it does not finish, and with `leave_no_trace`.
    """
    figures: Figures = {}
    with ExitStack() as undo:
        for valid in plan.valid:
            testing = functions.testing(valid.data)
            undo.callback(testing.undoer())
            with closing(testing.windows(valid.data, plan.batch_size, seed=None)) as windows:
                scores = testing.score(windows, valid.title, is_interrupted)
            if scores is None:
                return None
            figures |= valid.named(scores)
        if not leave_no_trace:
            undo.pop_all()
    return figures


def figure_directions(functions: Functions, plan: Plan) -> dict[str, bool | None]:
    """Each figure that an epoch records, by its name in the history, and whether it is better when higher."""
    figures: dict[str, Figure] = {}
    for valid in plan.valid:
        figures |= valid.named(functions.testing(valid.data).figures)
    for name, figure in functions.training(plan.train).figures.items():
        figures[f"train_{name}"] = figure
    return {name: figure.higher_is_better for name, figure in figures.items()}


def take_one_step(training: TrainingFunction, window: Window, state: RunState, skip_nonfinite: bool) -> Figures:
    """On a batch that the user has given, and that belongs to no epoch."""
    outcome = training.run(window, 0, 1, state.step, "the batch", explain=_is_reported(state, skip_nonfinite))
    if outcome.error and not _skips(outcome.error, state.step + 1, state, skip_nonfinite):
        raise outcome.error
    state.step += 1
    return training.finish(training.added(Totals(), outcome))


def _is_reported(state: RunState, skip_nonfinite: bool) -> bool:
    """Whether the user would hear of a step that is not finite. Of those that are skipped, only the first is told."""
    return not (skip_nonfinite and state.skipped_steps)


def _skips(error: Exception, step: int, state: RunState, skip_nonfinite: bool) -> bool:
    """Whether the step with this number and this error is to be left out. If so, it is noted as that."""
    if not (skip_nonfinite and isinstance(error, NotFiniteError)):
        return False
    if not state.skipped_steps:
        warn(f"{error.problem} It is left out, as any like it will be: see trainer.skipped_steps.", HousekeepingWarning)
    state.skipped_steps.append(step)
    return True


def _entry(train: Mapping[str, float], valid: Mapping[str, float], rates: list[float]) -> Figures:
    entry = {f"train_{name}": value for name, value in train.items()} | dict(valid)
    if len(rates) == 1:
        return entry | {"learning_rate": rates[0]}
    return entry | {f"learning_rate_{index}": rate for index, rate in enumerate(rates)}
