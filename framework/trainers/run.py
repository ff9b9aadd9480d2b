"""`Trainer.run`: epochs cut into short calls of the compiled loop, with the hooks between them."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack, closing

from framework._support.interrupts import Interrupts, of_the_group
from framework.datasets import Window
from framework.engine import processes
from framework.errors import NotFiniteError
from framework.optimizers import convergence
from framework.trainers.agreement import require_same_run
from framework.trainers.checkpoints.resume import Checkpoints
from framework.trainers.compiled import Functions
from framework.trainers.convergence import Repetition, converging, shuffling_seed
from framework.trainers.display import Display, say
from framework.trainers.history import replace_entries
from framework.trainers.interface import Callback, TrainerBase, optimizers_of, periods_of
from framework.trainers.pacing import StepsPerCall
from framework.trainers.short_epochs import ShortEpochs
from framework.trainers.state import RunState, Stop
from framework.trainers.validation import validation_sets

Figures = dict[str, float]


class Run:
    """The Trainer's settings are read afresh between calls, since a callback may change them."""

    def __init__(self, trainer: TrainerBase, state: RunState, functions: Functions, checkpoints: Checkpoints) -> None:
        self._trainer, self._state, self._functions, self._checkpoints = trainer, state, functions, checkpoints
        self._steps_per_call, self._short_epochs = StepsPerCall(), ShortEpochs(trainer, functions)
        self._compiled_for: object = None

    def __call__(self) -> None:
        with processes.together():
            require_same_run(self._trainer, self._functions)
            self._run()

    def _run(self) -> None:
        trainer, state = self._trainer, self._state
        self._interrupts = of_the_group.get() or Interrupts()
        self._signal = 0  # that all processes have agreed on
        self._is_in_hook, self._repetition = False, Repetition(trainer, self._functions)
        if state.is_in_history:
            replace_entries(state.history, -1)
        state.is_in_history, state.stop = False, Stop.NO
        with ExitStack() as stack:
            stack.enter_context(self._checkpoints.held())
            if self._checkpoints.skips_this_run():
                return
            with self._checkpoints.resuming():
                self._call_hooks("on_run_start")
            stack.enter_context(self._interrupts)
            shown = trainer.progress and trainer.is_first_process and not of_the_group.get()
            self._display = stack.enter_context(closing(Display(shown, state.step, total_steps(trainer))))
            try:
                self._train_epochs()
            except Exception as error:
                # The work so far is kept, unless it is diverging or a hook is half done.
                if state.step and not self._is_in_hook and not isinstance(error, NotFiniteError):
                    self._checkpoints.save_after(error)
                raise
            self._agree("end the run")
            self._checkpoints.save_last(is_complete=not self._signal and state.stop != Stop.PAUSE)
            if state.step_in_epoch and not self._signal:
                state.is_in_history = self._record(is_whole=False)
        if signal := self._signal or self._interrupts.received:
            say(
                f"Stopped after step {state.step}"
                + (f"; saved in {trainer.checkpoint}." if trainer.checkpoint else ".")
            )
            self._interrupts.deliver(signal)
        if state.step and state.stop != Stop.PAUSE:
            _warn_if_never_updated(trainer)
        self._call_hooks("on_run_end")

    def _train_epochs(self) -> None:
        trainer, state = self._trainer, self._state
        while not self._signal and (trainer.epochs is None or state.epoch < trainer.epochs):
            if not self._is_halted() and self._take_short_epochs():
                continue
            is_whole = self._is_epoch_whole() or (not self._is_halted() and self._train_epoch())
            if not is_whole or self._signal or not self._record():
                return
            state.epoch += 1
            state.start_epoch()
            self._end_epochs()
            if trainer.checkpoint_every is None:
                self._checkpoints.save()

    def _take_short_epochs(self) -> bool:
        """One call that takes many epochs, if that can be done."""
        trainer, state = self._trainer, self._state
        count = self._short_epochs.count(self._steps_per_call.start())
        if not count:
            return False
        self._functions.sample_weights.measure(trainer.train)
        with self._repetition.during_call():
            epochs = self._short_epochs.run(count)
        batches = trainer.train.batches(trainer.batch_size) or 0
        for epoch in epochs:
            state.step += batches
            self._display.advance(state.step, f"epoch {state.epoch + 1}", epoch.train.copy)
            self._add_entry(*epoch)
            state.epoch += 1
        if epochs:
            steps = len(epochs) * self._short_epochs.steps_per_epoch()
            self._steps_per_call.finish(steps)
            self._call_hooks("on_steps", [callback for callback in trainer.callbacks if not callback.every])
            self._end_epochs()
        return bool(epochs)

    def _end_epochs(self) -> None:
        if (optimizer := converging(self._trainer)) and optimizer.converged:
            say(f"LBFGS has converged at step {self._state.step}. {convergence(optimizer)}")
            self._trainer.stop()
        self._call_hooks("on_epoch_end")

    def _start_compiling(self) -> None:
        """Have the programs for an epoch's full and short batches, and for validation's, compiled side by side."""
        trainer, training = self._trainer, self._functions.training()
        ends_early = trainer.max_steps is not None and trainer.max_steps < (
            trainer.train.batches(trainer.batch_size) or 0
        )
        if self._compiled_for is training or ends_early or training.layout.count > 1:
            return
        self._compiled_for = training
        training.start_compiling(trainer.train, trainer.batch_size)
        for valid in validation_sets(trainer.valid):
            self._functions.testing(valid.data).start_compiling(valid.data, trainer.batch_size)

    def _train_epoch(self) -> bool:
        """Train to the end of the epoch, or until something halts the run. Returns whether the epoch is whole."""
        trainer, state, layout = self._trainer, self._state, self._functions.training().layout
        order = [trainer.batch_size, trainer.shuffle, trainer.seed]
        if state.step_in_epoch and state.order not in (None, order):
            raise ValueError("batch_size, shuffle and seed cannot change within an epoch. Finish the epoch first.")
        state.order = order
        self._functions.sample_weights.measure(trainer.train)
        self._start_compiling()
        seed, share = shuffling_seed(trainer), (layout.rank, layout.processes)
        windows = trainer.train.windows(
            trainer.batch_size, seed=seed, epoch=state.epoch, start=state.step_in_epoch, share=share
        )
        with closing(windows):
            for window in windows:
                done = 0
                while done < len(window.rows):
                    done += self._take_steps(window, done)
                    if self._is_halted():
                        return self._is_epoch_whole()
        if not state.step_in_epoch:
            raise ValueError(f"The training data gave no batch in epoch {state.epoch + 1}.")
        return True

    def _take_steps(self, window: Window, start: int) -> int:
        """One call of the compiled loop, which ends where a checkpoint or a callback is due. Returns its steps."""
        trainer, state, function = self._trainer, self._state, self._functions.training()
        limits = [self._steps_per_call.start(), *(period - state.step % period for period in periods_of(trainer))]
        if trainer.max_steps is not None:
            limits.append(trainer.max_steps - state.step)
        with self._repetition.during_call():
            outcome = function.run(
                window, start, min(limits), state.step, "the training data", explain=is_reported(trainer)
            )
        taken = len(outcome.outputs)
        state.totals.add(function.split(outcome))
        state.step, state.step_in_epoch = state.step + taken, state.step_in_epoch + taken
        if outcome.error:
            skip_or_raise(trainer, outcome.error)
            state.step, state.step_in_epoch, taken = state.step + 1, state.step_in_epoch + 1, taken + 1
        self._steps_per_call.finish(taken)
        # Those with a period come first, so that the others see what they record.
        due = [callback for callback in trainer.callbacks if callback.every and state.step % callback.every == 0]
        self._call_hooks("on_steps", [*due, *(callback for callback in trainer.callbacks if not callback.every)])
        self._display.advance(
            state.step, f"epoch {state.epoch + 1}", lambda: function.finish(state.totals, only=["cost"])
        )
        if trainer.checkpoint_every and state.step % trainer.checkpoint_every == 0:
            self._checkpoints.save()
        return taken

    def _record(self, is_whole: bool = True) -> bool:
        """Validate, and add the epoch to the history. Returns False, having changed nothing, if interrupted."""
        trainer, state = self._trainer, self._state
        if state.totals.sums is None:
            raise NotFiniteError(
                f"Every step of epoch {state.epoch + 1} was skipped as not finite. Mend the data, or lower the rate."
            )
        figures = self._functions.training().finish(state.totals)
        if (scores := self._validate(leave_state=not is_whole)) is None:
            self._agree("leave validation")
            return False
        self._add_entry(figures, scores, [optimizer.current_rate() for optimizer in optimizers_of(trainer)], is_whole)
        return True

    def _validate(self, leave_state: bool) -> Figures | None:
        """None if interrupted. Then, after an error, and with `leave_state`, noise and state stay as they were."""
        scores: Figures = {}
        with ExitStack() as undo:
            for valid in validation_sets(self._trainer.valid):
                testing = self._functions.testing(valid.data)
                undo.callback(testing.restorer())
                own = testing.score(
                    valid.data, self._trainer.batch_size, valid.title, is_interrupted=lambda: self._interrupts.received
                )
                if own is None:
                    return None
                scores |= valid.named(own)
            if not leave_state:
                undo.pop_all()
        return scores

    def _add_entry(self, train: Figures, valid: Figures, rates: list[float], is_whole: bool = True) -> None:
        state, epochs = self._state, self._trainer.epochs
        figures = {f"train_{name}": value for name, value in train.items()} | valid
        rate_names = ["learning_rate"] if len(rates) == 1 else [f"learning_rate_{i}" for i in range(len(rates))]
        state.history.record(state.step, figures | dict(zip(rate_names, rates, strict=True)))
        of_all = f"/{epochs}" if epochs else ""
        self._display.line(f"epoch {state.epoch + 1}{of_all if is_whole else ' (in part)'}", figures)

    def _call_hooks(self, hook: str, callbacks: Sequence[Callback] | None = None) -> None:
        """The processes meet only afterwards, so that if one has failed, the others can save a whole state."""
        self._is_in_hook = True
        for callback in self._trainer.callbacks if callbacks is None else callbacks:
            getattr(callback, hook)(self._trainer)
        self._is_in_hook = False
        self._agree(f"go on after {hook}")

    def _agree(self, purpose: str) -> None:
        """A signal or a stop in one process holds for all."""
        self._signal, stop = processes.greatest(purpose, self._interrupts.received, self._state.stop)
        self._state.stop = Stop(stop)

    def _is_epoch_whole(self) -> bool:
        return self._state.step_in_epoch == self._trainer.train.batches(self._trainer.batch_size)

    def _is_halted(self) -> bool:
        max_steps = self._trainer.max_steps
        return bool(self._signal or self._state.stop or (max_steps is not None and self._state.step >= max_steps))


def total_steps(trainer: TrainerBase) -> int | None:
    """The step count at which `epochs` or `max_steps` will end the run, if that is known."""
    totals, batches = [trainer.max_steps], trainer.train.batches(trainer.batch_size)
    if trainer.epochs is not None and batches is not None:
        totals.append(trainer.step + (trainer.epochs - trainer.epoch) * batches - trainer.step_in_epoch)
    return min((total for total in totals if total is not None), default=None)


def is_reported(trainer: TrainerBase) -> bool:
    """Whether the user would hear of a step that is not finite."""
    return not (trainer.skip_nonfinite and trainer.skipped_steps)


def skip_or_raise(trainer: TrainerBase, error: Exception) -> None:
    """Note the next step as left out, if its error allows that."""
    if not (isinstance(error, NotFiniteError) and trainer.skip_nonfinite):
        raise error
    if not trainer.skipped_steps:
        warnings.warn(
            f"{error.problem} This step and any like it are left out: see trainer.skipped_steps.", stacklevel=2
        )
    trainer.skipped_steps.append(trainer.step + 1)


def _warn_if_never_updated(trainer: TrainerBase) -> None:
    for optimizer in optimizers_of(trainer):
        if optimizer.accumulate > trainer.step and not optimizer.named_state()["steps"].get_value():
            warnings.warn(
                f"The run ended after {trainer.step} steps, and with accumulate={optimizer.accumulate} no update was "
                "made. Train for longer, or accumulate fewer batches.",
                stacklevel=5,
            )
