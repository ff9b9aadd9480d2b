"""Checking, before the first step, that all processes are about to make the same run."""

from collections.abc import Mapping

from framework.datasets import Dataset
from framework.engine import processes
from framework.trainers.description import run_settings
from framework.trainers.functions import Functions
from framework.trainers.settings import Plan
from framework.trainers.state import RunState

_SAME_DATA = "Give every process the whole of the same data: each takes its own share of a batch."
_SAME_SCRIPT = "Run the same script in every process."
_SAME_STORE = "It follows from the store, and so from mem_size: give the Dataset the same mem_size in every process."


def require_same_run(functions: Functions, plan: Plan, state: RunState) -> None:
    """The callbacks may differ, if they leave the variables alike."""
    if not processes.are_several():
        return
    require_same_data({"the training data": plan.train} | {valid.title: valid.data for valid in plan.valid})

    settings = run_settings(functions, plan)
    order = {"the shuffle": settings.pop("shuffling")}
    settings |= {"step": state.step, "whether checkpoint= is given": plan.has_checkpoints}
    processes.require_same("their settings", settings, _SAME_SCRIPT)
    processes.require_same("their stores", order, _SAME_STORE)

    graphs = {"the fingerprint of the graph of the cost and its step": functions.training(plan.train).digest[:8]}
    for valid in plan.valid:
        graphs[f"that of scoring {valid.title}"] = functions.testing(valid.data).digest[:8]
    processes.require_same("their model, cost, metrics or optimizer", graphs, _SAME_SCRIPT)


def require_same_data(datasets: Mapping[str, Dataset]) -> None:
    """The keys name the datasets in the message."""
    if not processes.are_several():
        return
    sizes = {f"the number of rows of {title}": data.size for title, data in datasets.items()}
    checksums = {f"the checksum of {title}": data.checksum()[:8] for title, data in datasets.items()}
    processes.require_same("their data", sizes | checksums, _SAME_DATA)
