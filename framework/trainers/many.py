"""Running many Trainers side by side."""

import queue
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

from framework._support.arguments import count
from framework._support.files import expanded
from framework._support.interrupts import Interrupts, of_the_group
from framework.engine import devices, on_device
from framework.layers import describe, layers_in, variables_in
from framework.trainers.callbacks.logs import CSVLog, JSONLinesLog, TensorBoard
from framework.trainers.callbacks.watching import KeepBest
from framework.trainers.display import Display
from framework.trainers.history import History
from framework.trainers.settings import validation_sets
from framework.trainers.trainer import Trainer


def run_all(trainers: Iterable[Trainer], *, at_once: int | None = None) -> list[History]:
    """Run Trainers side by side, each in a thread. Each ends bit for bit as it would have alone.

    If some fail, the others still run to their ends, and the first error is then raised. After that, or after Ctrl-C,
    each Trainer holds its own history, and calling this again goes on where each one stopped.

    Args:
        trainers: Trainers that share no layer, variable, optimizer, callback, stream, file or folder.
        at_once: How many run at a time. By default, one for each accelerator, or else for each core.

    Returns:
        The histories, in the order of the Trainers.

    >>> from framework import Sequential, costs, datasets, layers, optimizers
    >>> def trainer(rate):
    ...     model, optimizer = Sequential([layers.Dense(3)]), optimizers.Adam(rate)
    ...     return Trainer(model, datasets.spirals(128), cost=costs.cross_entropy, optimizer=optimizer, epochs=3)
    >>> slow, fast = run_all([trainer(0.001), trainer(0.1)])
    >>> fast["train_cost"][-1] < slow["train_cost"][-1]
    True
    """
    trainers = list(trainers)
    _refuse_sharing(trainers)
    workers = devices.runs_at_once() if at_once is None else count(at_once, "run_all: at_once")
    free_devices: queue.SimpleQueue[int] = queue.SimpleQueue()
    for index in range(workers):
        free_devices.put(index)

    def run(trainer: Trainer) -> None:
        of_the_group.set(interrupts)
        index = free_devices.get()
        try:
            with on_device(index):
                if not interrupts.received:
                    trainer.run()
        finally:
            free_devices.put(index)

    display = Display(any(trainer.progress for trainer in trainers), *_steps(trainers))
    with Interrupts() as interrupts, closing(display), ThreadPoolExecutor(workers, "framework-trainer") as pool:
        runs = {pool.submit(run, trainer): index for index, trainer in enumerate(trainers)}
        waiting = set(runs)
        while waiting:
            ended, waiting = wait(waiting, timeout=0.25, return_when="FIRST_COMPLETED")
            display.advance(_steps(trainers)[0], f"{len(runs) - len(waiting)} of {len(runs)} runs", dict)
            for index in sorted(runs[one] for one in ended if not (one.exception() or interrupts.received)):
                history = trainers[index].history
                display.line(f"run {index}", {name: history[name][-1] for name in history})
    if interrupts.received:
        interrupts.deliver(interrupts.received)
    if errors := [(index, error) for one, index in runs.items() if (error := one.exception())]:
        index, first = errors[0]
        first.add_note(f"In trainers[{index}] of run_all. Each Trainer holds its own history, and its model.")
        for index, error in errors[1:]:
            first.add_note(f"trainers[{index}] failed too: {error!r}")
        raise first
    return [trainer.history for trainer in trainers]


def _steps(trainers: Sequence[Trainer]) -> tuple[int, int | None]:
    """The steps so far, and in all if that is known."""
    totals = [trainer.total_steps for trainer in trainers]
    return sum(trainer.step for trainer in trainers), None if None in totals else sum(filter(None, totals))


def _refuse_sharing(trainers: Sequence[Trainer]) -> None:
    owners: dict[object, int] = {}
    for index, trainer in enumerate(trainers):
        if not isinstance(trainer, Trainer):
            raise TypeError(f"run_all takes Trainers, but item {index} is a {type(trainer).__name__}.")
        if devices.Layout(trainer.devices).count > 1:
            raise ValueError(
                f"run_all gives each Trainer one device, but trainers[{index}] has several. Call its run()."
            )
        for part, name in _own_parts(trainer).items():
            if owners.setdefault(part, index) != index:
                raise ValueError(
                    f"trainers[{owners[part]}] and trainers[{index}] share the {name}, so each would change the "
                    "other's result. Give each its own."
                )


def _own_parts(trainer: Trainer) -> dict[object, str]:
    """What a run changes, and so cannot share with another: the identity of each thing, with its name."""
    parts: dict[object, str] = {}
    for layer in layers_in(trainer.model).values():
        parts[id(layer)] = f"layer {describe(layer)}"
    for part in (*trainer.optimizers, *trainer.callbacks):
        parts[id(part)] = type(part).__name__
    for path, variable in variables_in(trainer.model).items():
        parts[id(variable)] = f"variable {path}"
    for data in (trainer.train, *(valid.data for valid in validation_sets(trainer.valid))):
        store = data.store  # made now, and not by two threads at once
        if data.size is None:
            parts[id(store)] = "stream"
    files = [one.path for one in trainer.callbacks if isinstance(one, CSVLog | JSONLinesLog | KeepBest)]
    folders = [one.folder for one in trainer.callbacks if isinstance(one, TensorBoard)]
    for place in filter(None, [*files, *folders, trainer.checkpoint]):
        parts[expanded(place).resolve()] = f"path {place}"
    return parts
