"""Law 4: a resumed run is the unbroken run, or is refused with the change named."""

import inspect
import itertools
import shutil
import signal
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import framework
from framework.trainers import Callback
from framework.weights import read_file
from tests.effort import law
from tests.laws.runs import cases, values

LIBRARY = Path(framework.__file__).parent
# The files in which an exception may come: all that moves a run on, or writes its files.
ON_THE_PATH = tuple(
    str(LIBRARY / part) for part in ("trainers", "optimizers", "engine/run/memory.py", "_support/files")
)

pytestmark = pytest.mark.filterwarnings("ignore:.*of an earlier run")  # a run that is cut before its first checkpoint


class Alarm(Exception):
    pass


class Idle(Callback):
    """Takes an action after one step, if it is given one. Each run has it, so that all have the same callbacks."""

    every, can_stop = 1, False

    def __init__(self, action=None, step=None):
        self._action, self._step = action, step

    def on_steps(self, trainer):
        if trainer.step == self._step:
            self._action(trainer)


@contextmanager
def alarm_after(events):
    """Raise as a signal's handler would: at the start or the end of one of the library's functions."""
    counter = itertools.count()

    def watch(frame, event, argument):
        code = frame.f_code
        # In a generator that is being collected, an exception would only be printed.
        is_plain = event in ("call", "return") and not code.co_flags & inspect.CO_GENERATOR
        if is_plain and code.co_filename.startswith(ON_THE_PATH) and next(counter) == events:
            raise Alarm

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    sys.setprofile(watch)
    try:
        yield counter
    except Alarm:
        pass
    finally:
        sys.setprofile(None)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def outcome(trainer, folder):
    history = trainer.run()
    return {
        "history": repr(history.rows()),
        "by step": repr(history.by_step.rows()),
        "weights": values(trainer.model),
        "bests": [getattr(callback, "best", None) for callback in trainer.callbacks],
        "best file": repr(read_file(folder / "best", "weights")[1]) if (folder / "best").exists() else None,
        "log": (folder / "log.csv").read_text() if (folder / "log.csv").exists() else None,
    }


def cut_by_a_limit(case, folder, share, steps, events):
    case.trainer(folder, Idle(), max_steps=1 + int(share * (steps - 1))).run()


def paused(case, folder, share, steps, events):
    case.trainer(folder, Idle(lambda trainer: trainer.stop(final=False), 1 + int(share * steps))).run()


def power_cut(case, folder, share, steps, events):
    def copy(trainer):
        shutil.copytree(folder, folder.with_name("left"))
        raise Alarm

    with suppress(Alarm):
        case.trainer(folder, Idle(copy, 1 + int(share * steps))).run()
    if folder.with_name("left").exists():
        shutil.rmtree(folder)
        folder.with_name("left").rename(folder)


def exception_at_any_instant(case, folder, share, steps, events):
    trainer = case.trainer(folder, Idle())
    trainer.setup()
    with alarm_after(int(share * events)):
        trainer.run()
    (folder / "run" / ".lock").unlink(missing_ok=True)  # as the end of the process would release it


BREAKS = [exception_at_any_instant, cut_by_a_limit, power_cut, paused]
shares = st.floats(0, 0.999)


@law(2)
@given(case=cases(), breaks=st.lists(st.tuples(st.sampled_from(BREAKS), shares), min_size=4, max_size=4), share=shares)
def test_a_run_that_is_broken_off_in_any_way_ends_as_the_unbroken_one(case, breaks, share):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        expected = outcome(case.trainer(root / "unbroken", Idle()), root / "unbroken")
        counted = case.trainer(root / "counted", Idle())  # with its programs compiled, as those below have them
        counted.setup()
        with alarm_after(None) as events:
            counted.run()
        steps, events = counted.step, next(events)

        for index, (break_off, at) in enumerate(breaks):
            folder = root / str(index)
            folder.mkdir()
            break_off(case, folder, at, steps, events)
            assert outcome(case.trainer(folder, Idle()), folder) == expected, (break_off.__name__, at)
        assert outcome(case.trainer(folder, Idle()), folder) == expected, "a finished run stays as it is"

        going_on = case.trainer(root / "in memory", Idle(), max_steps=1 + int(share * (steps - 1)))
        going_on.checkpoint = going_on.checkpoint_every = None
        going_on.run()
        going_on.max_steps = case.max_steps
        assert outcome(going_on, root / "in memory") == expected, "in the same Trainer"

        for edit, words in {"a target": "rows of the training data", "the cost": "the cost"}.items():
            if (edit, case.store) != ("a target", "stream"):  # whose rows cannot be read beforehand
                with pytest.raises(ValueError, match=words):
                    case.trainer(folder, Idle(), edit=edit, epochs=99, max_steps=None).run()
