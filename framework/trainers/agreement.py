"""Checking, before the first step, that all processes are about to make the same run."""

from framework.datasets import Dataset
from framework.engine import processes
from framework.trainers.checkpoints import contents
from framework.trainers.compiled import Functions
from framework.trainers.interface import TrainerBase
from framework.trainers.validation import validation_sets

_SAME_DATA = "Give every process the whole of the same data: each takes its own share of a batch."
_SAME_SCRIPT = "Run the same script in every process."


def require_same_run(trainer: TrainerBase, functions: Functions) -> None:
    """The callbacks may differ, if they leave the variables alike."""
    if not processes.are_several():
        return
    datasets = {"the training data": trainer.train} | {one.title: one.data for one in validation_sets(trainer.valid)}
    _require_same(datasets)

    settings = contents.settings(trainer, functions)
    order = {"the shuffle": settings.pop("shuffling")}
    settings |= {"step": trainer.step, "whether checkpoint= is given": trainer.checkpoint is not None}
    processes.require_same("their settings", settings, _SAME_SCRIPT)
    remedy = "It follows from the store, and so from mem_size: give the Dataset the same mem_size in every process."
    processes.require_same("their stores", order, remedy)

    digests = functions.training().digests
    graphs = {f"the fingerprint of the graph of the {part}": digest[:8] for part, digest in digests.items()}
    for valid in validation_sets(trainer.valid):
        graphs[f"that of scoring {valid.title}"] = functions.testing(valid.data).digests["step"][:8]
    processes.require_same("their model, cost, metrics or optimizer", graphs, _SAME_SCRIPT)


def require_same_data(dataset: Dataset) -> None:
    if processes.are_several():
        _require_same({"the dataset": dataset})


def _require_same(datasets: dict[str, Dataset]) -> None:
    sizes = {f"the number of rows of {title}": data.size for title, data in datasets.items()}
    checksums = {f"the checksum of {title}": data.checksum()[:8] for title, data in datasets.items()}
    processes.require_same("their data", sizes | checksums, _SAME_DATA)
