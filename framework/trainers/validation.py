"""A Trainer's validation data, which is one dataset or several by name."""

from collections.abc import Mapping
from typing import NamedTuple

from framework.datasets import Dataset


class ValidationSet(NamedTuple):
    name: str
    """"valid", or for one of several, such as "valid_shifted". Its figures' names begin with this."""
    data: Dataset
    title: str

    def named(self, figures: Mapping[str, float]) -> dict[str, float]:
        return {f"{self.name}_{figure}": value for figure, value in figures.items()}


def validation_sets(valid: Dataset | Mapping[str, Dataset] | None) -> list[ValidationSet]:
    if isinstance(valid, Mapping):
        return [ValidationSet(f"valid_{name}", data, f"the validation data {name!r}") for name, data in valid.items()]
    return [] if valid is None else [ValidationSet("valid", valid, "the validation data")]
