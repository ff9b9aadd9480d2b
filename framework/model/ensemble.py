"""Several trained models, used as one."""

import inspect
import math
from collections.abc import Iterable
from typing import Any, Literal

import pytensor.tensor as T
from pytensor.gradient import disconnected_grad

from framework.costs import binary_logits, class_logits, is_single, squashing_of
from framework.datasets import check_schema
from framework.engine import Tensor
from framework.layers import map_tensors, shapes_of, tensors
from framework.model.model import Model
from framework.model.parts import storable

_AVERAGES = ("outputs", "probabilities")


class Ensemble(Model):
    """A model whose output is the mean of its members'. It takes their arguments, and predicts, saves and loads.

    Args:
        members: Models with the same inputs, outputs and dtype. They are held, not copied, as `members.0` and so on.
        average: "outputs" takes the mean of the outputs as they are. "probabilities" is for classifiers that give
            logits: it gives the logits of the mean of their probabilities.

    >>> from framework import Sequential, layers
    >>> members = [Sequential([layers.Dense(1, W=weight)]) for weight in (1.0, 4.0)]
    >>> Ensemble(members).predict([[2.0]]).tolist()
    [[5.0]]
    """

    def __init__(self, members: Iterable[Model], *, average: Literal["outputs", "probabilities"] = "outputs") -> None:
        members = list(members)
        if not members or not all(isinstance(member, Model) for member in members):
            raise TypeError(f"Ensemble takes a list of one model or more, not {members!r}.")
        if average not in _AVERAGES:
            raise ValueError(f"Ensemble: average is 'outputs' or 'probabilities', not {average!r}.")
        for index, member in enumerate(members):
            if member.dtype != members[0].dtype:
                raise ValueError(f"Ensemble: member {index} is {member.dtype}, but the first is {members[0].dtype}.")
            check_schema(member.schema, self.schema, f"The data of member {index} of the Ensemble")
            self.schema = self.schema or member.schema
        super().__init__(dtype=members[0].dtype)
        self.members, self.average = members, average
        if type(self).forward is Model.forward:  # unless a subclass has its own
            self.forward = _Forward(self)  # type: ignore[method-assign]


@storable
class _Forward:
    """`Ensemble.forward`. It has the first member's signature, by which it is given the fields of a dataset."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._ensemble.members[0].forward)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outputs = [member(*args, **kwargs) for member in self._ensemble.members]
        for index, output in enumerate(outputs):
            if shapes_of(output) != shapes_of(outputs[0]):
                raise ValueError(
                    f"Member {index} gives the shapes {shapes_of(output)}, but the first gives "
                    f"{shapes_of(outputs[0])}. An Ensemble needs members with the same outputs."
                )
        mean = _mean if self._ensemble.average == "outputs" else _logits_of_mean
        means = map(mean, zip(*map(tensors, outputs), strict=True))
        return map_tensors(lambda _: next(means), outputs[0])


def _mean(outputs: tuple[Tensor, ...]) -> Tensor:
    kinds = [squashing_of(output) for output in outputs]
    if len(set(kinds)) > 1:
        raise ValueError(
            f"The members of an Ensemble end differently ({', '.join(kind or 'logits' for kind in kinds)}), so "
            "their outputs are on different scales. Make them alike, or pass average='probabilities'."
        )
    # A mean of probabilities is written so that it ends as they do. It is then never taken for logits.
    if kinds[0] == "softmax":
        return T.special.softmax(_logits_of_mean_softmax(outputs), axis=-1)
    if kinds[0] == "sigmoid":
        return T.sigmoid(_logits_of_mean_sigmoid(outputs))
    return T.mean(T.stack(outputs), axis=0)


def _logits_of_mean(outputs: tuple[Tensor, ...]) -> Tensor:
    are_independent = is_single(outputs[0]) or "sigmoid" in map(squashing_of, outputs)
    return _logits_of_mean_sigmoid(outputs) if are_independent else _logits_of_mean_softmax(outputs)


def _logits_of_mean_sigmoid(outputs: tuple[Tensor, ...]) -> Tensor:
    logits = T.stack([binary_logits(output, "Ensemble") for output in outputs])
    return _log_sum_exp(-T.softplus(-logits)) - _log_sum_exp(-T.softplus(logits))


def _logits_of_mean_softmax(outputs: tuple[Tensor, ...]) -> Tensor:
    logits = T.stack([class_logits(output, "Ensemble") for output in outputs])
    return _log_sum_exp(T.special.log_softmax(logits, axis=-1)) - math.log(len(outputs))


def _log_sum_exp(x: Tensor) -> Tensor:
    """Over the members. The largest is taken out first, so that small probabilities do not round to 0."""
    largest = disconnected_grad(x.max(axis=0))
    largest = T.switch(T.isinf(largest), 0, largest)
    return largest + T.log(T.exp(x - largest).sum(axis=0))
