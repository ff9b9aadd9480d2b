"""A Trainer's functions, one for each type of batch, kept for as long as they stand for the model."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from framework.datasets import Dataset, check_schema
from framework.layers import Traced, staleness
from framework.model import MeanWeights
from framework.trainers.functions import TestingFunction, TrainingFunction
from framework.trainers.interface import TrainerBase
from framework.trainers.setup import BatchType, NothingToTrainError
from framework.trainers.validation import validation_sets

_Key = tuple[type, BatchType]


class Functions:
    """`training` and `testing` set the Trainer up again first, if it needs that."""

    def __init__(self, trainer: TrainerBase) -> None:
        self._trainer, self._traced = trainer, Traced(trainer.model)
        self.sample_weights = MeanWeights()
        self._settings: tuple[Any, ...] = ()
        self._makers: dict[type, Callable[[BatchType], Any]] = {}
        self._made: dict[_Key, Any] = {}
        self._ever_made: set[_Key] = set()

    def are_current(self, settings: tuple[Any, ...]) -> bool:
        return settings == self._settings and self._traced.is_current()

    def make(
        self,
        settings: tuple[Any, ...],
        training: Callable[[BatchType], TrainingFunction],
        testing: Callable[[BatchType], TestingFunction],
    ) -> None:
        """Drop all functions, and make those for the Trainer's own data, so that a mistake shows now."""
        trainer, is_first = self._trainer, settings != self._settings
        self._settings, self._traced = (), Traced(trainer.model)
        self._makers, self._made = {TrainingFunction: training, TestingFunction: testing}, {}
        scored = [valid.data for valid in validation_sets(trainer.valid)] or [trainer.train]
        for data in scored:
            check_schema(data.schema, trainer.train.schema, "The dataset to score")
        with self._traced.tracing(is_first=is_first):
            with suppress(NothingToTrainError):  # raised again when a step is asked for
                self._make_one((TrainingFunction, BatchType.of(trainer.train)))
            for batch in dict.fromkeys(map(BatchType.of, scored)):
                self._make_one((TestingFunction, batch))
        self._settings = settings

    def training(self, batch: BatchType | None = None) -> TrainingFunction:
        return self._get((TrainingFunction, batch or BatchType.of(self._trainer.train)))

    def testing(self, data: Dataset | BatchType) -> TestingFunction:
        if isinstance(data, BatchType):
            return self._get((TestingFunction, data))
        check_schema(data.schema, self._trainer.train.schema, "The dataset to score")
        return self._get((TestingFunction, BatchType.of(data)))

    def _get(self, key: _Key) -> Any:
        if self._settings and key not in self._ever_made:
            staleness.outdate(self._trainer.model)  # a first trace of its kind
        self._trainer.setup()
        if key not in self._made:
            with self._traced.tracing(is_first=False):
                self._make_one(key)
        return self._made[key]

    def _make_one(self, key: _Key) -> None:
        kind, batch = key
        self._made[key] = self._makers[kind](batch)
        self._ever_made.add(key)
