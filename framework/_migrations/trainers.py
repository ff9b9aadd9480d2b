"""Checkpoints of versions 1 and 2, and the Trainers and histories that were pickled by version 0.1.0."""

import hashlib
import json
from typing import Any

import numpy as np

from framework._migrations.datasets import released_hashes
from framework.trainers.checkpoints import phases
from framework.trainers.checkpoints.changes import compare
from framework.trainers.checkpoints.encoding import as_bytes
from framework.trainers.checkpoints.folder import Checkpoint
from framework.trainers.checkpoints.resume import is_past_limits
from framework.trainers.description import Record
from framework.trainers.fingerprints import Fingerprints
from framework.trainers.result import Result
from framework.trainers.settings import Plan
from framework.trainers.state import RunState, Stop
from framework.trainers.totals import Totals

State = dict[str, Any]

# Those releases told from these words in a figure's name which way it is better.
_LOWER = "cost loss error error_rate mse entropy hinge huber mae focal quantile poisson nll"
_HIGHER = "accuracy precision recall f1 auc r2"


def upgrade_checkpoint(arrays: dict[str, np.ndarray], header: State) -> tuple[dict[str, np.ndarray], State]:
    """As version 3 has them. What can be compared only with a run at hand waits under "released"."""
    if "run" not in header:
        header = _version_2_from_1(header)
    settings = dict(header["settings"])
    settings.pop("valid", None)
    settings["model.seed"] = settings["model.seed"] or 0
    settings |= {f"model.{path}".rstrip(".") + ".class": kind for path, kind in header["layers"].items()}

    run = dict(header["run"])
    entries = run.pop("history")
    sums, shapes = run["totals"]
    run["totals"] = [settings["figures"], shapes, sums]
    run["order"] = [settings[name] for name in ("batch_size", "shuffle", "seed", "shuffling")]
    run["has_partial_entry"] = run.pop("is_in_history", False)
    run["higher_is_better"] = _directions({name for _, figures in entries[0] for name in figures})
    run["comparable_from"] = {}

    # The hashes of their graphs say nothing here, so the cost's name and the layers' attributes stand for the maths.
    record = Record(settings, Fingerprints("framework 0.1.0", {"train": ""}, "", "", {})).as_json()
    upgraded = {name: header[name] for name in ("inputs", "schema", "callbacks", "log")} | record
    upgraded |= {"run": run, "start": record, "phases": [], "first_weights": None, "probe": None, "has_result": False}
    return arrays | {"history": as_bytes(entries)}, upgraded | {"released": header}


def _version_2_from_1(header: State) -> State:
    """Version 1 had the run's state in loose keys, and knew nothing of phases."""
    run = {
        "step": header["step"],
        "epoch": header["epoch"],
        "history": header["history"],
        "skipped_steps": header["skipped"],
        "stop": Stop.END if header["finished"] else Stop.NO,
        "step_in_epoch": header["batch"],
        "totals": [header["sums"], header["shapes"]],
    }
    return header | {"run": run, "fingerprints": {}, "script": "", "completed": [], "log": None}


def translate_for_run(checkpoint: Checkpoint, plan: Plan, now: Record, ended_here: int, ended_in_all: int) -> State:
    """The header with today's checksums of the data, and with the `run()` of `now` among its phases if it is one.

    This model has ended `ended_here` calls of `run()` in this folder, and `ended_in_all` in any.
    """
    header = checkpoint.header
    released = header["released"]
    saved = Record.from_json(header)
    settings = dict(saved.settings)
    if plan.train.own_batch_size is not None:  # a stream ignored these
        for name in ("batch_size", "shuffle", "shuffling"):
            del settings[name]
    record = Record(settings, saved.fingerprints._replace(data=_checksums(released, plan, now)))

    earlier = []
    if _is_earlier_phase(released, record, now, plan, ended_here, ended_in_all):
        earlier = [phases.Phase(now, checkpoint.path.name)] * (ended_here + 1)
    return header | record.as_json() | {"start": record.as_json(), "phases": phases.encode(earlier)}


def _checksums(released: State, plan: Plan, now: Record) -> dict[str, str]:
    """Today's checksum of each dataset that has the hashes that were saved. Version 1 hashed only a sample."""
    found = {}
    sample, whole = released_hashes(plan.train)
    is_same = released["data"] == sample and released["fingerprints"].get("data", whole) == whole
    found["train"] = now.fingerprints.data["train"] if is_same else "other"

    hashes = [released_hashes(valid.data) for valid in plan.valid]
    samples = " ".join(sample for sample, _ in hashes) or None
    wholes = " ".join(whole for _, whole in hashes)
    is_same = released["settings"].get("valid", samples) == samples
    is_same &= released["fingerprints"].get("valid", wholes) == wholes
    for valid in plan.valid:
        found[valid.name] = now.fingerprints.data[valid.name] if is_same else "other"
    return found


def _is_earlier_phase(
    released: State, saved: Record, now: Record, plan: Plan, ended_here: int, ended_in_all: int
) -> bool:
    """Those releases kept only a hash of each phase, over graphs that are built otherwise now."""
    run = released["run"]
    changes = compare(saved, now)
    if saved.fingerprints.data["train"] != now.fingerprints.data["train"] or not changes.all():
        return False
    ended_before = len(set(released["completed"]) - {released["script"]})
    if released["script"] and ended_here >= ended_before:
        return False
    is_past = is_past_limits(RunState(step=run["step"], epoch=run["epoch"], step_in_epoch=run["step_in_epoch"]), plan)
    # The hash of the saving run began with its number in the script, and the rest of what went into it is here.
    for number in range(ended_in_all + 1, 1000):
        hashed = json.dumps([number, released["settings"], released["fingerprints"]]).encode()
        if hashlib.sha256(hashed).hexdigest()[:16] == released["script"]:
            return is_past or bool(changes.problem or changes.method)
    return is_past


def upgrade_history(state: State) -> State:
    state = dict(state)
    if "_rows" in state:  # 5473ce0 kept a dict for each entry
        rows = state.pop("_rows")
        state["_columns"] = {name: [row.get(name) for row in rows] for name in state.pop("_names")}
    return state | {"higher_is_better": _directions(set(state["_columns"])), "comparable_from": {}}


def _directions(names: set[str]) -> dict[str, bool]:
    found = {}
    for name in sorted(names):
        lower, higher = (any(f"_{word}_" in f"_{name}_" for word in words.split()) for words in (_LOWER, _HIGHER))
        if lower != higher:
            found[name] = higher
    return found


def upgrade_run_state(state: State) -> State:
    state = dict(state)
    state["has_partial_entry"] = state.pop("is_in_history")
    totals = state["totals"]
    names = [name.removeprefix("train_") for name in state["history"] if name.startswith("train_")]
    state["totals"] = Totals(names, tuple(map(tuple, totals.shapes)), totals.sums, totals.pieces)
    return state | {"order": None, "fingerprints": []}


def upgrade_trainer(state: State) -> State:
    """5473ce0 kept the run's progress in plain attributes."""
    run = state.get("_run_state")
    if run is None:
        run = RunState(**{name: state[name] for name in ("step", "epoch", "skipped_steps", "history") if name in state})
    upgraded = {name: value for name, value in state.items() if not name.startswith("_") and name not in vars(run)}
    return upgraded | {"_run_state": run, "_result": Result()}
