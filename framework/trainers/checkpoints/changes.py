"""How a script differs from the one that saved a checkpoint, in words."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from framework.model import Model
from framework.trainers.checkpoints.folder import Checkpoint
from framework.weights import values_of

_WHAT_DIFFERS = {
    "data": "rows of the training data have changed",
    "valid": "rows of the validation data have changed",
    "cost": "the graph of the cost has changed: the model's maths, the cost function or cost_weights",
    "step": "the graph of a step has changed: a schedule of the learning rate, an optimizer, an update or a metric",
    "scoring": "the graph of validation has changed",
}
# Each of these graphs holds the one before it, so only the first that differs says anything.
_GRAPHS = ("cost", "step", "scoring")


def differing(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [name for name in {**before, **now} if before.get(name) != now.get(name)]


def described(
    header: Mapping[str, Any], settings: Mapping[str, Any], fingerprints: Mapping[str, str]
) -> dict[str, str]:
    """A sentence for each setting and each fingerprint that differs. The first format has no fingerprints."""
    before, saved = header["settings"], header["fingerprints"]
    parts = [part for part in _WHAT_DIFFERS if part in saved and fingerprints.get(part, saved[part]) != saved[part]]
    graphs = [part for part in parts if part in _GRAPHS]
    names = differing(before, settings)
    if saved and not graphs:  # so no attribute of a layer can matter
        names = [name for name in names if name == "model.seed" or not name.startswith("model.")]
    changes = {name: f"{name} was {before.get(name)!r} and is now {settings.get(name)!r}" for name in names}
    return changes | {f"fingerprint {part}": _WHAT_DIFFERS[part] for part in parts if part not in graphs[1:]}


def warn_of_lost_edits(model: Model, checkpoint: Checkpoint) -> None:
    """For a model that itself ended the run that saved the checkpoint, so that any difference was made on purpose."""
    now = values_of(model.named_variables())
    edited = [name for name in now if not np.array_equal(now[name], checkpoint.arrays.get(f"model/{name}", ()))]
    if edited:
        warnings.warn(
            f"Since {checkpoint.path.name} was saved, {', '.join(edited[:4])} changed, by your code or by "
            "EarlyStopping. The checkpoint's values replace them. To go on from the model as it is, give this "
            "Trainer a folder of its own.",
            stacklevel=7,
        )
