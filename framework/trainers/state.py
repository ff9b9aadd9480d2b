"""How far a run has come. A checkpoint saves all of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from framework.trainers.fingerprints import Fingerprints
from framework.trainers.history import History
from framework.trainers.totals import Totals


class Stop(IntEnum):
    """What `Trainer.stop` has asked for. After a `PAUSE`, a script that is started again trains on."""

    NO = 0
    PAUSE = 1
    END = 2


@dataclass
class RunState:
    step: int = 0
    epoch: int = 0
    skipped_steps: list[int] = field(default_factory=list)
    history: History = field(default_factory=History)
    stop: Stop = Stop.NO
    # What the figures were taken with: at the start of the last `run()`, and at its end. Empty if no one needs to know.
    fingerprints: list[Fingerprints] = field(default_factory=list)

    # The rest is about the present epoch.
    step_in_epoch: int = 0
    totals: Totals = field(default_factory=Totals)
    order: list[Any] | None = None  # what decided its batches: see `Plan.order`
    has_partial_entry: bool = False  # a run that ends within it gives it an entry in the history, until the run goes on

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "fingerprints" not in state:
            from framework._migrations.trainers import upgrade_run_state

            state = upgrade_run_state(state)
        vars(self).update(state)

    def entries(self) -> tuple[int, int]:
        """How many the history has, by epoch and by step."""
        return len(self.history.steps), len(self.history.by_step.steps)

    def add_steps(self, count: int) -> None:
        self.step += count
        self.step_in_epoch += count

    def end_epoch(self, figures: dict[str, float]) -> None:
        self.history.record(self.step, figures)
        self.epoch += 1
        self.start_epoch()

    def start_epoch(self) -> None:
        self.step_in_epoch = 0
        self.totals = Totals()
        self.order = None

    def go_on(self) -> None:
        """Take back what the end of the last `run()` did."""
        if self.has_partial_entry:
            self.history.truncate(len(self.history.steps) - 1)
        self.has_partial_entry = False
        self.stop = Stop.NO

    def take_figures_with(self, fingerprints: Fingerprints, names: Iterable[str]) -> None:
        """At the start of a `run()`: note which of these figures no longer mean what they meant."""
        for name in names:
            if self.fingerprints and not any(one.has_same_figure(fingerprints, name) for one in self.fingerprints):
                self.history.comparable_from[name] = self.step + 1
        self.fingerprints = [fingerprints]

    def become(self, other: "RunState") -> None:
        """Take on another state. The history stays the same object, since users and callbacks hold it."""
        for own, new in ((self.history, other.history), (self.history.by_step, other.history.by_step)):
            vars(own).update(vars(new), by_step=own.by_step)
        vars(self).update(vars(other), history=self.history)
