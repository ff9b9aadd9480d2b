"""The run's state and the callbacks' states as JSON and arrays, and back."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from framework.trainers.history import History
from framework.trainers.state import RunState, Stop
from framework.trainers.totals import Totals

Arrays = dict[str, np.ndarray]


def encode_state(state: RunState, first_entries: Sequence[int]) -> tuple[dict[str, Any], Arrays]:
    """With the entries by epoch, and those by step, from these indices on."""
    history = state.history
    totals = state.totals
    run = {
        "step": state.step,
        "epoch": state.epoch,
        "skipped_steps": state.skipped_steps,
        "stop": state.stop,
        "higher_is_better": history.higher_is_better,
        "comparable_from": history.comparable_from,
        "step_in_epoch": state.step_in_epoch,
        "totals": [totals.names, totals.shapes, None if totals.sums is None else totals.sums.tolist()],
        "order": state.order,
        "has_partial_entry": state.has_partial_entry,
    }
    arrays = {f"gathered/{index}": rows for index, rows in enumerate(totals.gathered())}
    # In an array, since a header has a limit on its size.
    entries = [history.entries(start=first_entries[0]), history.by_step.entries(start=first_entries[1])]
    arrays["history"] = as_bytes(entries)
    return run, arrays


def decode_state(run: Mapping[str, Any], arrays: Arrays, entries: Sequence[Any]) -> RunState:
    """`entries` are all those by epoch, and all those by step."""
    history = History()
    history.higher_is_better = run["higher_is_better"]
    history.comparable_from = run["comparable_from"]
    for part, own in zip((history, history.by_step), entries, strict=True):
        for step, figures in own:
            part.record(step, figures)

    names, shapes, sums = run["totals"]
    by_index = group(arrays, "gathered")
    gathered = [by_index[str(index)] for index in range(len(by_index))]
    totals = Totals(
        names=names,
        shapes=tuple(map(tuple, shapes)),
        sums=None if sums is None else np.array(sums),
        pieces=[gathered] if gathered else [],
    )
    return RunState(
        step=run["step"],
        epoch=run["epoch"],
        skipped_steps=run["skipped_steps"],
        history=history,
        stop=Stop(run["stop"]),
        step_in_epoch=run["step_in_epoch"],
        totals=totals,
        order=run["order"],
        has_partial_entry=run["has_partial_entry"],
    )


def as_bytes(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def group(arrays: Mapping[str, np.ndarray], name: str) -> Arrays:
    """The arrays whose keys begin with `name` and a slash, under the rest of their keys."""
    return {key.removeprefix(f"{name}/"): array for key, array in arrays.items() if key.startswith(f"{name}/")}


def pack(value: Any, owner: str, arrays: Arrays) -> Any:
    """A callback's state as JSON. Its arrays are added to `arrays`, as they are now."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        key = f"callback/{owner}/{len(arrays)}"
        if value.dtype.kind in "biuf" and value.dtype.isnative and value.itemsize <= 8:
            arrays[key] = value.copy() if value.flags.writeable else value
            return {"array": key}
        # Text, dates and the like have no type in safetensors, so they go as the bytes of a .npy file.
        file = io.BytesIO()
        np.save(file, value, allow_pickle=False)
        arrays[key] = np.frombuffer(file.getvalue(), np.uint8)
        return {"npy": key}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: pack(item, owner, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [pack(item, owner, arrays) for item in value]}
    plain = value.item() if isinstance(value, np.integer | np.floating | np.bool_) else value
    if plain is None or isinstance(plain, bool | int | float | str):
        return plain
    raise TypeError(
        f"The state of {owner} holds {value!r}. Use numbers, strings, arrays of those, lists and dicts with string "
        "keys."
    )


def unpack(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content].copy()
    if kind == "npy":
        return np.load(io.BytesIO(arrays[content].tobytes()), allow_pickle=False)
    if kind == "dict":
        return {key: unpack(item, arrays) for key, item in content.items()}
    items = [unpack(item, arrays) for item in content]
    return items if kind == "list" else tuple(items)
