"""A Trainer's compiled functions, kept for as long as they stand for its recipe and its model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from framework._support.recent import keep
from framework.datasets import Dataset, check_schema
from framework.engine import Batches, EpochsLoop, Shared, float_type, function, running_time
from framework.layers import Traced
from framework.model import MeanWeights
from framework.optimizers import Optimizer
from framework.trainers.settings import Recipe
from framework.trainers.step import BatchType, NothingToTrainError
from framework.trainers.step_functions import StepFunction, TestingFunction, TrainingFunction

_Maker = Callable[[BatchType], Any]
_Key = tuple[str, BatchType]  # "training" or "testing", and the type of batch
_MOST_FUNCTIONS = 128


class Functions:
    """A training function and a testing function for each type of batch, each made when it is first needed.

    Args:
        recipe: What they are built from.
        mean_weights: The means of the training data's weights, which the training functions read.
        training: Makes a training function.
        testing: Makes a testing function.
        earlier: The functions that these replace, if any.
    """

    def __init__(
        self, recipe: Recipe, mean_weights: MeanWeights, training: _Maker, testing: _Maker, earlier: "Functions | None"
    ) -> None:
        self.recipe = recipe
        self.mean_weights = mean_weights
        self.seconds_building = 0.0
        self._makers = {"training": training, "testing": testing}
        self._traced = Traced(recipe.model)
        self._made: dict[_Key, Any] = {}
        self._ever_made: set[str] = earlier._ever_made if earlier and earlier.recipe == recipe else set()
        self._schema: Any = None
        self._epochs_loop: tuple[object, EpochsLoop] | None = None  # with what it was made for
        self._updaters: dict[Optimizer, Callable[[], Any]] = {}

    def fits(self, recipe: Recipe) -> bool:
        """Whether they are for this recipe, and the model has not been edited since they were traced."""
        return recipe == self.recipe and self._traced.is_current()

    def trace(self, train: Dataset, valid: Sequence[Dataset]) -> None:
        """Make the functions for the Trainer's own data, so that a mistake shows before the first step."""
        self._schema = train.schema
        for data in valid:
            check_schema(data.schema, self._schema, "The dataset to score")
        keys = [("training", BatchType.of(train))]
        keys += dict.fromkeys(("testing", BatchType.of(data)) for data in valid or [train])
        with self._traced.tracing(is_first=not self._ever_made):
            for key in keys:
                with suppress(NothingToTrainError):  # raised again when a step is asked for
                    self._make(key)

    def training(self, batch: Dataset | BatchType) -> TrainingFunction:
        return self._get("training", batch, "The training data")

    def testing(self, batch: Dataset | BatchType) -> TestingFunction:
        return self._get("testing", batch, "The dataset to score")

    @property
    def has_epochs_loop(self) -> bool:
        return self._epochs_loop is not None

    def epochs_loop(self, functions: Sequence[StepFunction], batches: Sequence[Batches]) -> EpochsLoop:
        """The loop of many epochs, each of which runs these functions in turn, on batches like these.

        It notes each optimizer's count of updates after each epoch, and ends early if a line search converges.
        """
        fetching = [one.fetching for one in batches]
        if self._epochs_loop is None or self._epochs_loop[0] != (functions, fetching):
            counters = [optimizer.named_state()["steps"] for optimizer in self.recipe.optimizers()]
            search = self.recipe.sole_search()
            converged: Shared | None = search.named_state().get("converged") if search else None
            loop = EpochsLoop([one.loop for one in functions], fetching, counters, converged)
            self._epochs_loop = (functions, fetching), loop
        return self._epochs_loop[1]

    def apply_stored_gradients(self, optimizer: Optimizer) -> None:
        """Make an update from the batches that `accumulate` has stored, however few they are."""
        if optimizer not in self._updaters:
            with float_type(self.recipe.model.dtype):
                updates = optimizer.apply_updates(optimizer.trained_params)
                self._updaters[optimizer] = function([], updates=updates)
        self._updaters[optimizer]()

    def _get(self, kind: str, batch: Dataset | BatchType, title: str) -> Any:
        if isinstance(batch, Dataset):
            if batch.schema is not self._schema:
                check_schema(batch.schema, self._schema, title)
            batch = BatchType.of(batch)
        key = (kind, batch)
        if key not in self._made:
            # A first trace of its kind may see a new value of a global, so all others are repeated after it.
            # Another shape of batch is no other kind.
            is_first = kind not in self._ever_made
            if is_first:
                self._made.clear()
            with self._traced.tracing(is_first=is_first):
                self._make(key)
        return self._made[key]

    def _make(self, key: _Key) -> None:
        kind, batch = key
        started = running_time()
        keep(self._made, key, self._makers[kind](batch), _MOST_FUNCTIONS)
        self.seconds_building += running_time() - started
        self._ever_made.add(kind)
