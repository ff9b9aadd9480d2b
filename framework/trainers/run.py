"""One call of `Trainer.run`: epochs cut into short calls of the compiled loop, with the hooks between them."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

import numpy as np

from framework.engine.compile.program import running_time
from framework.engine.run import processes
from framework.trainers.figures import Totals
from framework.trainers.interrupts import Interrupts
from framework.trainers.progress import Progress, say
from framework.trainers.step import NotFiniteError

if TYPE_CHECKING:
    from framework.trainers.trainer import Trainer

# A call lasts about this long, so that the bar moves and Ctrl-C is heard.
_SECONDS = 0.25


class Place:
    """How far into the present epoch a Trainer is."""

    def __init__(self) -> None:
        self.start_epoch()

    def start_epoch(self) -> None:
        self.batch, self.totals = 0, Totals()
        self.in_history = False  # an epoch that the end of a run cut short has an entry, until the run goes on


class Pace:
    """How many steps to ask of one call."""

    def __init__(self) -> None:
        self.steps, self._since = 1, 0.0

    def start(self) -> int:
        self._since = running_time()
        return self.steps

    def finish(self, steps: int, signal: int = 0, stop: int = 0) -> tuple[int, int]:
        """Note how long `steps` took, and agree with the other processes on the pace, a signal and a stop."""
        fit = int(steps * _SECONDS / max(running_time() - self._since, 1e-6))
        # A call of few steps, such as an epoch's last, is mostly overhead and says little.
        mine = max(fit, 1) if steps >= self.steps or fit < steps else self.steps
        everyone = processes.gathered(np.array([mine, signal, stop]))
        self.steps = int(everyone[:, 0].min())
        return int(everyone[:, 1].max()), int(everyone[:, 2].max())


class Run:
    def __init__(self, trainer: "Trainer") -> None:
        self.trainer, self.place, self.checkpoints = trainer, trainer._place, trainer._checkpoints
        self.interrupts = Interrupts()
        self.signal = 0
        self.in_hook = False

    def __call__(self) -> None:
        trainer = self.trainer
        if self.place.in_history:
            trainer.history._drop_last()
        self.place.in_history, trainer._stop = False, 0
        for callback in trainer.callbacks:
            callback._join(trainer)
        with ExitStack() as stack:
            if self.checkpoints:
                stack.enter_context(self.checkpoints.held())
                if self.checkpoints.resume():
                    trainer.stop()
            self._hooks("on_run_start")
            stack.enter_context(self.interrupts)
            shown = trainer.progress and processes.is_first()
            self.progress = stack.enter_context(closing(Progress(shown, trainer.step, self._total_steps())))
            self._epochs()
            if self.checkpoints:
                self.checkpoints.save(finished=trainer._stop == 2)
                if self.checkpoints.resumed_at == (trainer.step, trainer.epoch) and processes.is_first():
                    say("No step was taken. To train on, raise epochs or max_steps; for a new run, use a new folder.")
            self._agree()
            if not self.signal and self.place.batch:
                self.place.in_history = self._record(f"epoch {trainer.epoch + 1} (in part)", whole=False)
        if self.signal or self.interrupts.received:
            if processes.is_first():
                say(
                    f"Stopped after step {trainer.step}"
                    + (f"; saved in {self.checkpoints.path}." if self.checkpoints else ".")
                )
            self.interrupts.received = self.signal or self.interrupts.received
            self.interrupts.deliver()
        self._hooks("on_run_end")

    def _epochs(self) -> None:
        trainer = self.trainer
        try:
            while not self.signal and (trainer.epochs is None or trainer.epoch < trainer.epochs):
                ended = self.place.batch == trainer.train.batches(trainer.batch_size)
                if not ended and (self._halted() or not self._steps()):
                    break
                title = f"epoch {trainer.epoch + 1}" + (f"/{trainer.epochs}" if trainer.epochs else "")
                if self.signal or not self._record(title):
                    break
                trainer.epoch += 1
                self.place.start_epoch()
                self._hooks("on_epoch_end")
                if self.checkpoints and trainer.checkpoint_every is None:
                    self.checkpoints.save(finished=trainer._stop == 2)
        except Exception as error:
            # The work so far is kept, unless it is diverging or a hook is half done.
            if self.checkpoints and trainer.step and not self.in_hook and not isinstance(error, NotFiniteError):
                self._save_after(error)
            raise

    def _save_after(self, error: Exception) -> None:
        assert self.checkpoints
        try:
            self.checkpoints.save()
        except Exception as second:
            if second.args != error.args:
                error.add_note(f"No checkpoint could be saved after this: {second}")

    def _steps(self) -> bool:
        """Train to the end of the epoch, or until something halts the run. Returns whether the epoch is whole."""
        trainer, place = self.trainer, self.place
        order = (trainer.batch_size, trainer.shuffle, trainer.seed)
        if place.batch and trainer._order not in (None, order):
            raise ValueError("batch_size, shuffle and seed cannot change within an epoch. Finish the epoch first.")
        trainer._order = order
        windows = trainer.train.windows(
            trainer.batch_size,
            seed=trainer.seed if trainer.shuffle else None,
            epoch=trainer.epoch,
            start=place.batch,
            share=(trainer._layout.rank, trainer._layout.processes),
        )
        with closing(windows):
            for window in windows:
                done = 0
                while done < len(window.rows):
                    done += self._call(window, done)
                    if self._halted():
                        return place.batch == trainer.train.batches(trainer.batch_size)
        if not place.batch:
            raise ValueError(f"The training data gave no batch in epoch {trainer.epoch + 1}.")
        return True

    def _call(self, window: object, start: int) -> int:
        trainer = self.trainer
        step = trainer._training_step()
        periods = [every for every in (trainer.checkpoint_every, *(c.every for c in trainer.callbacks)) if every]
        limits = [every - trainer.step % every for every in periods]
        limits += [] if trainer.max_steps is None else [trainer.max_steps - trainer.step]
        sums, error = step.run(window, start, min([trainer._pace.start(), *limits]), trainer.step, "the training data")
        skipped = isinstance(error, NotFiniteError) and trainer.skip_nonfinite
        taken = len(sums) + skipped
        self.place.totals.add(sums)
        self.place.batch += taken
        trainer.step += taken
        if error is not None:
            trainer._skip_or_raise(error, trainer.step)
        self.signal, trainer._stop = trainer._pace.finish(taken, self.interrupts.received, trainer._stop)
        # Those with a period come first, so that the others see what they record.
        due = [c for c in trainer.callbacks if c.every and trainer.step % c.every == 0]
        self._hooks("on_steps", [*due, *(c for c in trainer.callbacks if not c.every)])
        self.progress.advance(trainer.step, trainer.epoch + 1, lambda: step.finish(self.place.totals))
        if self.checkpoints and trainer.checkpoint_every and trainer.step % trainer.checkpoint_every == 0:
            self.checkpoints.save(finished=trainer._stop == 2)
        return taken

    def _record(self, title: str, whole: bool = True) -> bool:
        """Validate, and add the epoch to the history. Returns False, having changed nothing, if interrupted."""
        trainer = self.trainer
        if self.place.totals.sums is None:
            raise NotFiniteError(f"Every step of {title} was skipped as not finite. Mend the data, or lower the rate.")
        figures = {f"train_{name}": value for name, value in trainer._training_step().finish(self.place.totals).items()}
        if trainer.valid is not None:
            scores = trainer._evaluate(trainer.valid, "the validation data", self.interrupts, traceless=not whole)
            if scores is None:
                self._agree()
                return False
            figures |= {f"valid_{name}": value for name, value in scores.items()}
        trainer.history.record(trainer.step, figures | trainer._rates())
        self.progress.line(title, {name: value for name, value in figures.items() if "." not in name})
        return True

    def _hooks(self, hook: str, callbacks: list | None = None) -> None:
        if self.trainer.callbacks:
            self.in_hook = True
            for callback in self.trainer.callbacks if callbacks is None else callbacks:
                getattr(callback, hook)(self.trainer)
            self.in_hook = False
            self._agree()

    def _agree(self) -> None:
        everyone = processes.gathered(np.array([self.interrupts.received, self.trainer._stop]))
        self.signal, self.trainer._stop = everyone.max(axis=0).tolist()

    def _halted(self) -> bool:
        trainer = self.trainer
        return bool(
            self.signal or trainer._stop or (trainer.max_steps is not None and trainer.step >= trainer.max_steps)
        )

    def _total_steps(self) -> int | None:
        trainer, batches = self.trainer, self.trainer.train.batches(self.trainer.batch_size)
        totals = [trainer.max_steps]
        if trainer.epochs is not None and batches is not None:
            totals.append(trainer.step + (trainer.epochs - trainer.epoch) * batches - self.place.batch)
        return min((total for total in totals if total is not None), default=None)
