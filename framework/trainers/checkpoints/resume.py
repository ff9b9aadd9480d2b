"""Going on from a checkpoint, if it stands for this run."""

import copy
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn

from framework.engine import Shared, memory
from framework.layers import frozen_variables
from framework.model import Model
from framework.optimizers import Optimizer
from framework.trainers.checkpoints import probe
from framework.trainers.checkpoints.changes import Changes, compare
from framework.trainers.checkpoints.encoding import Arrays, group, unpack
from framework.trainers.checkpoints.folder import Checkpoint
from framework.trainers.checkpoints.savepoint import variables_by_group
from framework.trainers.description import Record, named_callbacks
from framework.trainers.display import say
from framework.trainers.functions import Functions
from framework.trainers.result import is_same, restart_averages
from framework.trainers.run import has_ended
from framework.trainers.settings import Plan
from framework.trainers.state import RunState, Stop
from framework.weights import assign, mismatches, values_of

_OF_AN_OPTION = re.compile(r"learning_rate|accumulated_\w+|.*\.(averaged|accumulated(_\d+)?)")
_NEW_FOLDER = "For a new run, give checkpoint= a new folder."
_ACCEPT = "To go on from the checkpoint all the same, pass accept_changes=True."


class Resumption:
    """Takes up one checkpoint in two halves, with the callbacks' `on_run_start` between them.

    Args:
        checkpoint: The file.
        start: What this `run()` was called with.
        state: The Trainer's, which becomes the checkpoint's.
    """

    def __init__(self, checkpoint: Checkpoint, start: Record, state: RunState) -> None:
        self._checkpoint = checkpoint
        self._start = start
        self._state = state
        self._saved_start = Record.from_json(checkpoint.header["start"])
        self._saved = Record.from_json(checkpoint.header)  # it differs from that by what callbacks had changed
        self._edits = Changes([], [], [], [])
        self._accepts_changes = False
        self._restored: list[Optimizer] = []

    def restore(self, functions: Functions, plan: Plan, undo: ExitStack, *, live: bool = True) -> None:
        """Give the variables, the run and the callbacks their saved state. `undo` gets the way back."""
        path, arrays, header = self._checkpoint
        groups = variables_by_group(functions, plan, wanted_keys=group(arrays, "noise"))
        saved = {"model": self._checkpoint.weights(live=live), "other": group(arrays, "other")}
        require_same_model(self._checkpoint, "".join(mismatches(groups[name], saved[name]) for name in saved))
        saved["noise"] = group(arrays, "noise")
        for name, data in plan.datasets().items():
            rows = group(arrays, f"data.{name}")
            if rows and self._saved.fingerprints.data.get(name) == self._start.fingerprints.data[name]:
                groups[f"data.{name}"] = data.variables()
                saved[f"data.{name}"] = rows

        variables = [variable for own in groups.values() for variable in own.values()]
        undo.callback(memory.write, variables, memory.read_all(variables))
        for name, values in saved.items():
            _assign_shared_names(groups[name], values, str(path))
        self._restore_optimizers(functions, self._start)

        undo.callback(self._state.become, copy.deepcopy(self._state))
        self._state.become(self._checkpoint.state())
        self._state.fingerprints = [self._saved_start.fingerprints, self._saved.fingerprints]
        for name, callback in named_callbacks(plan.callbacks).items():
            if name in header["callbacks"]:
                undo.callback(callback.load_state, copy.deepcopy(callback.state()))
                callback.load_state(unpack(header["callbacks"][name], arrays))

    def restore_for_new_phase(self, functions: Functions, plan: Plan, undo: ExitStack) -> None:
        """For the model that this very checkpoint was left with. Weights edited or frozen since then stay."""
        variables = functions.recipe.model.named_variables()
        present = values_of(variables)
        left = self._checkpoint.weights(live=False)
        self.restore(functions, plan, undo)
        frozen = frozen_variables(functions.recipe.model)
        has_moved = any(not is_same(present[path], one.get_value()) for path, one in variables.items() if one in frozen)
        if has_moved or not all(is_same(present[path], left[path]) for path in variables):
            assign(variables, present, source="the model")
            restart_averages(functions.recipe.optimizers())

    def check_script(
        self, functions: Functions, plan: Plan, other_weights: list[str], *, accepts_changes: bool
    ) -> None:
        """The first half's end: refuse a script that is about other data or maths than the one that saved.

        `other_weights` are the params to which it gives other first values than that one did.
        """
        is_probed = self._saved_start.fingerprints.maths == self._saved.fingerprints.maths
        self._edits = compare(self._saved_start, self._start, self._probe(functions, plan) if is_probed else _unknown)
        if other_weights:
            self._edits.problem.append(
                f"the starting weights of {', '.join(other_weights[:4])} have changed (by another file, another "
                "initializer, or random numbers without a seed)"
            )
        self._accepts_changes = accepts_changes
        if self._edits.problem and not accepts_changes:
            self._refuse("is a checkpoint of another run", self._edits.problem, f"{_NEW_FOLDER} {_ACCEPT}")

    def finish(self, functions: Functions, plan: Plan, now: Record) -> None:
        """The second half, when the callbacks have made their changes to the Trainer again, as `now` records."""
        state = self._state
        edits = self._edits
        self._restore_optimizers(functions, now)
        if self._checkpoint.header["run"]["stop"] == Stop.END and not edits.all():
            state.stop = Stop.END

        if has_ended(state, plan):
            is_overtrained = edits.limits and is_past_limits(state, plan)
            if edits.problem or is_overtrained or (edits.method and compare(self._saved, now).method):
                remedy = f"To train on, raise epochs or max_steps, which are totals. {_NEW_FOLDER}"
                self._refuse("leaves this run no step to take, and was trained otherwise", edits.all(), remedy)
        elif not self._accepts_changes:
            self._require_changes_made_again(functions, plan, now)

        notes = edits.all()
        for index, optimizer in enumerate(functions.recipe.optimizers()):
            if optimizer not in self._restored:
                notes.append(f"optimizer.{index} is another one, and starts afresh")
        say(f"Resuming from {self._checkpoint.path}: step {state.step}, after {state.epoch} whole epochs.")
        if notes:
            say(f"Since it was saved: {'; '.join(notes)}.")
        if has_ended(state, plan):
            why = "The run has stopped early." if state.stop else "To train on, raise epochs or max_steps."
            say(f"No step is left to take. {why} {_NEW_FOLDER}")
        elif not plan.train.resumes_exactly:
            say("The training data gives other batches at each reading, and so it will from here on.")

    def _require_changes_made_again(self, functions: Functions, plan: Plan, now: Record) -> None:
        by_callbacks = compare(self._saved_start, self._saved)
        if not (by_callbacks.problem or by_callbacks.method):
            return
        missing = compare(self._saved, now, self._probe(functions, plan))
        if sentences := missing.problem + ([] if self._edits.method else missing.method):
            remedy = f"A callback that changes such things must do so again in on_run_start. {_ACCEPT}"
            self._refuse("was saved after a callback had changed the run", sentences, remedy)

    def _probe(self, functions: Functions, plan: Plan) -> Callable[[], bool | None]:
        if self._saved.fingerprints.data["train"] != self._start.fingerprints.data["train"]:
            return _unknown
        return partial(probe.agrees, self._checkpoint.header["probe"], functions, plan)

    def _restore_optimizers(self, functions: Functions, now: Record) -> None:
        """Give each optimizer its state, if it has not had it yet, and is of the same kind and for the same params."""
        before = self._saved.settings
        after = now.settings
        for index, optimizer in enumerate(functions.recipe.optimizers()):
            prefix = f"optimizer.{index}"
            variables = optimizer.named_state()
            saved = group(self._checkpoint.arrays, prefix)
            if before.get(f"{prefix}.learning_rate") != after[f"{prefix}.learning_rate"]:  # the script's new rate wins
                saved.pop("learning_rate", None)
            is_same_kind = before.get(f"{prefix}.class") == after[f"{prefix}.class"]
            if is_same_kind and optimizer not in self._restored and _fits(variables, saved):
                _assign_shared_names(variables, saved, prefix)
                self._restored.append(optimizer)

    def _refuse(self, problem: str, sentences: list[str], remedy: str) -> NoReturn:
        raise ValueError(f"{self._checkpoint.path} {problem}: {'; '.join(sentences)}. {remedy}")


def is_past_limits(state: RunState, plan: Plan) -> bool:
    """Whether the run has had more training than the plan asks for."""
    if plan.epochs is not None and (state.epoch, state.step_in_epoch) > (plan.epochs, 0):
        return True
    return plan.max_steps is not None and state.step > plan.max_steps


def require_same_model(checkpoint: Checkpoint, problems: str) -> None:
    """`problems` is what `mismatches` says of the variables."""
    if problems:
        raise ValueError(
            f"{checkpoint.path} is a checkpoint of another model:{problems}\n"
            f"{_NEW_FOLDER} To start from those weights, call model.load() on the file."
        )


def load_weights(model: Model, checkpoint: Checkpoint) -> None:
    """Give the model the weights that the checkpoint's run left."""
    variables = model.named_variables()
    weights = checkpoint.weights(live=False)
    require_same_model(checkpoint, mismatches(variables, weights))
    assign(variables, weights, source=str(checkpoint.path))


def _fits(variables: dict[str, Shared], saved: Arrays) -> bool:
    """Whether it is the state of the same rule for the same params. That of the options may have come or gone."""
    of_one_only = variables.keys() ^ saved.keys()
    if not all(_OF_AN_OPTION.fullmatch(name) for name in of_one_only):
        return False
    shared = variables.keys() & saved.keys()
    return not mismatches({name: variables[name] for name in shared}, {name: saved[name] for name in shared})


def _assign_shared_names(variables: dict[str, Shared], arrays: Arrays, source: str) -> None:
    names = [name for name in arrays if name in variables]
    assign({name: variables[name] for name in names}, {name: arrays[name] for name in names}, source=source)


def _unknown() -> Any:
    return None
