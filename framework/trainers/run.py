"""One call of `Trainer.run`: epochs cut into short calls of the compiled loop, with the hooks between them."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack, closing

from framework.datasets import Window
from framework.engine.run import processes
from framework.trainers.checkpoints.resume import Checkpoints
from framework.trainers.compiled import Functions
from framework.trainers.display import Display, say
from framework.trainers.functions import NotFiniteError
from framework.trainers.history import replace_entries
from framework.trainers.interface import Callback, TrainerBase, optimizers_of
from framework.trainers.interrupts import Interrupts
from framework.trainers.pacing import StepsPerCall
from framework.trainers.state import RunState, Stop


class Run:
    """The Trainer's settings are read afresh between calls, since a callback may change them."""

    def __init__(
        self,
        trainer: TrainerBase,
        state: RunState,
        functions: Functions,
        checkpoints: Checkpoints,
        steps_per_call: StepsPerCall,
    ) -> None:
        self._trainer, self._state, self._functions = trainer, state, functions
        self._checkpoints, self._steps_per_call = checkpoints, steps_per_call
        self._interrupts = Interrupts()
        self._signal = 0  # that all processes have agreed on
        self._is_in_hook = False

    def __call__(self) -> None:
        trainer, state = self._trainer, self._state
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
            shown = trainer.progress and trainer.is_first_process
            self._display = stack.enter_context(closing(Display(shown, state.step, self._total_steps())))
            try:
                self._train_epochs()
            except Exception as error:
                # The work so far is kept, unless it is diverging or a hook is half done.
                if state.step and not self._is_in_hook and not isinstance(error, NotFiniteError):
                    self._checkpoints.save_after(error)
                raise
            self._agree()
            self._checkpoints.save_last(is_complete=not self._signal and state.stop != Stop.PAUSE)
            if state.step_in_epoch and not self._signal:
                state.is_in_history = self._record(f"epoch {state.epoch + 1} (in part)", is_whole=False)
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
            is_whole = self._is_epoch_whole() or (not self._is_halted() and self._train_epoch())
            title = f"epoch {state.epoch + 1}" + (f"/{trainer.epochs}" if trainer.epochs else "")
            if not is_whole or self._signal or not self._record(title):
                return
            state.epoch += 1
            state.start_epoch()
            self._call_hooks("on_epoch_end")
            if trainer.checkpoint_every is None:
                self._checkpoints.save()

    def _train_epoch(self) -> bool:
        """Train to the end of the epoch, or until something halts the run. Returns whether the epoch is whole."""
        trainer, state, layout = self._trainer, self._state, self._functions.training().layout
        order = [trainer.batch_size, trainer.shuffle, trainer.seed]
        if state.step_in_epoch and state.order not in (None, order):
            raise ValueError("batch_size, shuffle and seed cannot change within an epoch. Finish the epoch first.")
        state.order = order
        self._functions.sample_weights.measure(trainer.train)
        seed, share = trainer.seed if trainer.shuffle else None, (layout.rank, layout.processes)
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
        periods = filter(None, [trainer.checkpoint_every, *(callback.every for callback in trainer.callbacks)])
        limits = [self._steps_per_call.start(), *(period - state.step % period for period in periods)]
        if trainer.max_steps is not None:
            limits.append(trainer.max_steps - state.step)
        outcome = function.run(window, start, min(limits), state.step, "the training data")
        taken = len(outcome.outputs)
        state.totals.add(outcome.outputs, outcome.shapes)
        state.step, state.step_in_epoch = state.step + taken, state.step_in_epoch + taken
        if outcome.error:
            skip_or_raise(trainer, outcome.error)
            state.step, state.step_in_epoch, taken = state.step + 1, state.step_in_epoch + 1, taken + 1
        self._signal, stop = self._steps_per_call.finish(taken, self._interrupts.received, state.stop)
        state.stop = Stop(stop)
        # Those with a period come first, so that the others see what they record.
        due = [callback for callback in trainer.callbacks if callback.every and state.step % callback.every == 0]
        self._call_hooks("on_steps", [*due, *(callback for callback in trainer.callbacks if not callback.every)])
        self._display.advance(state.step, state.epoch + 1, lambda: function.finish(state.totals))
        if trainer.checkpoint_every and state.step % trainer.checkpoint_every == 0:
            self._checkpoints.save()
        return taken

    def _record(self, title: str, is_whole: bool = True) -> bool:
        """Validate, and add the epoch to the history. Returns False, having changed nothing, if interrupted."""
        trainer, state = self._trainer, self._state
        if state.totals.sums is None:
            raise NotFiniteError(f"Every step of {title} was skipped as not finite. Mend the data, or lower the rate.")
        figures = {f"train_{name}": value for name, value in self._functions.training().finish(state.totals).items()}
        if trainer.valid is not None:
            scores = self._functions.testing(trainer.valid).score(
                trainer.valid,
                trainer.batch_size,
                "the validation data",
                is_interrupted=lambda: self._interrupts.received,
                leave_state=not is_whole,
            )
            if scores is None:
                self._agree()
                return False
            figures |= {f"valid_{name}": value for name, value in scores.items()}
        state.history.record(state.step, figures | _rates(trainer))
        self._display.line(title, {name: value for name, value in figures.items() if "." not in name})
        return True

    def _call_hooks(self, hook: str, callbacks: Sequence[Callback] | None = None) -> None:
        if self._trainer.callbacks:
            self._is_in_hook = True
            for callback in self._trainer.callbacks if callbacks is None else callbacks:
                getattr(callback, hook)(self._trainer)
            self._is_in_hook = False
            self._agree()

    def _agree(self) -> None:
        """A signal or a stop in one process holds for all."""
        self._signal, stop = processes.greatest(self._interrupts.received, self._state.stop)
        self._state.stop = Stop(stop)

    def _is_epoch_whole(self) -> bool:
        return self._state.step_in_epoch == self._trainer.train.batches(self._trainer.batch_size)

    def _is_halted(self) -> bool:
        max_steps = self._trainer.max_steps
        return bool(self._signal or self._state.stop or (max_steps is not None and self._state.step >= max_steps))

    def _total_steps(self) -> int | None:
        trainer, state = self._trainer, self._state
        totals, batches = [trainer.max_steps], trainer.train.batches(trainer.batch_size)
        if trainer.epochs is not None and batches is not None:
            totals.append(state.step + (trainer.epochs - state.epoch) * batches - state.step_in_epoch)
        return min((total for total in totals if total is not None), default=None)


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
                stacklevel=4,
            )


def _rates(trainer: TrainerBase) -> dict[str, float]:
    rates = [optimizer.current_rate() for optimizer in optimizers_of(trainer)]
    if len(rates) == 1:
        return {"learning_rate": rates[0]}
    return {f"learning_rate_{index}": rate for index, rate in enumerate(rates)}
