"""What all published models share: a head that can be replaced, and the meaning of its outputs."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count
from framework.layers import Dense
from framework.model import Model
from framework.typing import Tensor

Problem: TypeAlias = Literal["single_label_classification", "multi_label_classification", "regression"]


class Published(Model):
    """A body, and a dense layer `head` on its features. Without a head the model gives the features."""

    head: Dense | None = None

    problem: Problem | None = None
    """What the head was trained for, if its files say."""

    delicate_params: ClassVar[str | None] = r"(?!head\.|.*\.adapter\.)"
    """What `load` makes the `pretrained_params`. In a transformer, all but those that fine-tuning starts afresh."""

    _features: int

    def new_head(self, classes: int | Sequence[str]) -> Self:
        """Put an untrained, unfrozen dense layer in the place of `head`.

        Args:
            classes: The number of logits, or the classes' names. With 0 there is no head.
        """
        if isinstance(classes, str) or np.ndim(classes) == 0:
            units, self.schema = count(classes, "new_head: classes", least=0), None
        else:
            names = list(classes)  # type: ignore[arg-type]
            if not all(isinstance(name, str) for name in names) or len(set(names)) != len(names) or len(names) < 2:
                raise ValueError(f"new_head takes a number, or two or more different names, not {classes!r:.200}.")
            units, self.schema = len(names), {"classes": list(map(str, names))}
        self.problem = None
        self.head = Dense(units).unfreeze() if units else None
        if self.head is not None:
            self.trace(T.tensor(dtype=self.dtype, shape=(None, self._features)), method="_logits")
        return self

    def _logits(self, features: Tensor) -> Tensor:
        return features if self.head is None else self.head(features)

    def predict_proba(self, *inputs: Any, method: str = "forward", **options: Any) -> Any:
        """Each class's probability. Where a row may have several labels, each has its own, and they do not add to 1.

        Args:
            *inputs: As for `predict`.
            method: As for `Model.predict_proba`.
            **options: As for `predict`.
        """
        if self._problem_of(method) == "multi_label_classification":
            return np.exp(-np.logaddexp(0, -super().predict(*inputs, **options)))
        return super().predict_proba(*inputs, method=method, **options)

    def predict_labels(self, *inputs: Any, method: str = "forward", **options: Any) -> Any:
        """The likeliest class: its name in `schema["classes"]`, or else its number.

        Args:
            *inputs: As for `predict`.
            method: As for `Model.predict_proba`.
            **options: As for `predict`.
        """
        if self._problem_of(method) == "multi_label_classification":
            raise ValueError(
                f"The problem_type of this {type(self).__name__} is multi_label_classification, so a row has any "
                "number of labels. Compare predict_proba with a threshold; schema['classes'] names its columns."
            )
        return super().predict_labels(*inputs, method=method, **options)

    def _problem_of(self, method: str) -> Problem | None:
        """What a method's outputs are for. It is an error if they are known not to be logits of classes."""
        if not (method == "forward" and self.forward.__module__.startswith("framework.")):
            return None  # a subclass's own maths
        if self.head is None:
            raise ValueError(f"This {type(self).__name__} has no head, and so no classes. Train a new_head(classes).")
        if self.problem == "regression":
            raise ValueError(f"The head of this {type(self).__name__} gives scores, and not classes. Use predict.")
        return self.problem
