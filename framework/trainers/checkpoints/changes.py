"""How one `run()` differs from another, in words."""

import re
from collections.abc import Callable
from typing import NamedTuple

from framework.trainers.description import Record
from framework.trainers.fingerprints import Fingerprints

# These settings are part of what is learned, as the data and the maths are.
_OF_THE_PROBLEM = re.compile(r"model\.seed|optimizer\.\d+\.(l1|l2|cost)")
# These decide how it is learned, and so which weights a run arrives at.
_OF_THE_METHOD = re.compile(r"batch_size|shuffle|seed|precision|frozen|optimizer\..*")
# These only give a name to a change of the maths, which the fingerprints find.
_OF_THE_MATHS = re.compile(r"cost|model\..*")
_LIMITS = ("epochs", "max_steps")


class Changes(NamedTuple):
    """Each is a list of sentences."""

    problem: list[str]  # the data, the cost or the model's maths. With these it is another run.
    method: list[str]  # the optimizer, its rate, the batches. These can take effect from the next step on.
    limits: list[str]  # epochs and max_steps
    other: list[str]  # callbacks, metrics, validation data, devices

    def all(self) -> list[str]:
        return [*self.problem, *self.method, *self.limits, *self.other]


def compare(before: Record, now: Record, has_same_numbers: Callable[[], bool | None] = lambda: None) -> Changes:
    """`has_same_numbers` is asked only where the hashes cannot tell whether the maths is the same. It may not know."""
    changes = Changes([], [], [], [])
    named_maths = []
    # A setting that only one of the two has is new in a release, or belongs to a part that has been added or removed.
    for name in filter(now.settings.__contains__, before.settings):
        if before.settings[name] == now.settings[name]:
            continue
        sentence = f"{name} was {before.settings[name]!r} and is now {now.settings[name]!r}"
        if _OF_THE_PROBLEM.fullmatch(name):
            changes.problem.append(sentence)
        elif _OF_THE_METHOD.fullmatch(name):
            changes.method.append(sentence)
        elif _OF_THE_MATHS.fullmatch(name):
            named_maths.append(sentence)
        elif name in _LIMITS:
            changes.limits.append(sentence)
        else:
            changes.other.append(sentence)

    old, new = before.fingerprints, now.fingerprints
    if old.data["train"] != new.data["train"]:
        changes.problem.append("the rows of the training data have changed")
    if not _has_same_maths(old, new, has_same_numbers, is_named=bool(named_maths)):
        causes = named_maths or [one for one in changes.method if one.startswith("frozen")]
        changes.problem.append(_changed_maths(old, new, causes))
    elif old.release == new.release and old.optimizers != new.optimizers and not changes.method:
        changes.method.append("the code of the optimizer's rule or of its schedule has changed")
    if any(old.data.get(name) != new.data.get(name) for name in {*old.data, *new.data} - {"train"}):
        changes.other.append("the validation data has changed")
    return changes


def _has_same_maths(
    old: Fingerprints, new: Fingerprints, has_same_numbers: Callable[[], bool | None], *, is_named: bool
) -> bool:
    """The best evidence that there is. `is_named` says that the cost's name or an attribute of a layer differs."""
    if old.maths == new.maths:
        return True
    if old.release == new.release:  # the library has built both graphs alike, so the difference is the user's
        return False
    verdict = has_same_numbers()
    return not is_named if verdict is None else verdict


def _changed_maths(old: Fingerprints, new: Fingerprints, causes: list[str]) -> str:
    if causes:
        return f"the cost or the model's maths has changed ({'; '.join(causes[:6])})"
    places = "in a forward or costs method, the cost function, cost_weights, or a shared variable that they read"
    upgrade = "" if old.release == new.release else f", or by the upgrade from {old.release}"
    return f"the cost or the model's maths has changed ({places}{upgrade})"
