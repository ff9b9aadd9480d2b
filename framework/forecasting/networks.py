"""The models that a forecaster trains. Both read the fields of `Windows`, and give (batch, horizon, levels)."""

import inspect

import numpy as np
import pytensor.tensor as T

from framework import Model
from framework.forecasting.quantiles import LEVELS, MEDIAN
from framework.layers import Dense, MemberDense
from framework.typing import Tensor

_MEMBERS = 4
_WIDTH = 128
_EMBEDDING = 8  # Features for each step of the covariates.
_COVARIATES = ("past", "known", "static")


class Network(Model):
    """Small MLPs side by side, each of which learns a correction to the baseline that starts at 0.

    Args:
        horizon: The steps to forecast.
        reach: How many of a window's last steps it reads.
        past: The number of features of the past covariates.
        known: The same for those that are known in advance.
        seed: As for `Model`.
    """

    def __init__(self, horizon: int, reach: int, past: int, known: int, seed: int) -> None:
        super().__init__(seed)
        self.horizon = horizon
        self.reach = reach
        self.hidden = [MemberDense(_WIDTH, _MEMBERS, "relu") for _ in range(2)]
        self.correction = MemberDense(len(LEVELS) * horizon, _MEMBERS, W=0.0)
        self.embed_past = Dense(_EMBEDDING) if past > _EMBEDDING else None
        self.embed_known = Dense(_EMBEDDING, "tanh") if known else None
        self.effects = MemberDense(known + _EMBEDDING, _MEMBERS, W=0.0) if known else None

    def forward(
        self,
        x: Tensor,
        observed: Tensor,
        adjusted: Tensor,
        baseline: Tensor,
        past: Tensor | None = None,
        known: Tensor | None = None,
        static: Tensor | None = None,
        calendar: Tensor | None = None,
    ) -> Tensor:
        corrections = self._corrections(x, observed, adjusted, baseline, past, known, static, calendar)
        return baseline + corrections.mean(axis=1).swapaxes(1, 2)

    def costs(
        self,
        x: Tensor,
        observed: Tensor,
        adjusted: Tensor,
        baseline: Tensor,
        y: Tensor,
        weights: Tensor,
        past: Tensor | None = None,
        known: Tensor | None = None,
        static: Tensor | None = None,
        calendar: Tensor | None = None,
    ) -> dict[str, Tensor]:
        corrections = self._corrections(x, observed, adjusted, baseline, past, known, static, calendar)
        errors = (y[:, None] - baseline.swapaxes(1, 2))[:, None] - corrections
        levels = np.array(LEVELS, "float32")[:, None]
        return {"pinball": (_pinball(errors, levels) * weights[:, None, None]).mean(axis=(1, 2, 3))}

    def _corrections(
        self,
        x: Tensor,
        observed: Tensor,
        adjusted: Tensor,
        baseline: Tensor,
        past: Tensor | None,
        known: Tensor | None,
        static: Tensor | None,
        calendar: Tensor | None,
    ) -> Tensor:
        """(batch, members, levels, horizon)."""
        recent = slice(-self.reach, None)
        values = [x[:, recent], adjusted[:, recent], baseline[..., MEDIAN]]
        inputs = [_squashed(T.concatenate(values, axis=1)), observed[:, recent].mean(axis=1, keepdims=True)]
        inputs += [field for field in (static, calendar) if field is not None]
        if past is not None:
            past = past[:, recent]
            inputs.append(_flat(self.embed_past(past) if self.embed_past else past))
        if known is not None:
            assert self.embed_known is not None
            ahead = known[:, -self.horizon :]
            embedded = self.embed_known(ahead)
            inputs.append(_flat(embedded))

        hidden = T.concatenate(inputs, axis=1)
        for layer in self.hidden:
            hidden = layer(hidden)
        corrections = self.correction(hidden).reshape((-1, _MEMBERS, len(LEVELS), self.horizon))
        if known is None:
            return corrections
        # A covariate has one effect for the window, whichever step of the horizon it comes in.
        assert self.effects is not None
        features = T.concatenate([ahead, embedded], axis=2)
        return corrections + (self.effects(hidden)[:, :, None] * features[:, None]).sum(axis=-1)[:, :, None]


class OwnNetwork(Model):
    """A user's model, which gets "x" and whichever other fields its `forward` names.

    Args:
        model: It gives (batch, horizon), or (batch, horizon, levels).
        seed: As for `Model`.
    """

    def __init__(self, model: Model, seed: int) -> None:
        super().__init__(seed, model.dtype)
        self.model = model

    def forward(
        self,
        x: Tensor,
        observed: Tensor,
        adjusted: Tensor,
        baseline: Tensor,
        past: Tensor | None = None,
        known: Tensor | None = None,
        static: Tensor | None = None,
        calendar: Tensor | None = None,
    ) -> Tensor:
        fields = {"observed": observed, "adjusted": adjusted, "baseline": baseline, "calendar": calendar}
        fields |= {"past": past, "known": known, "static": static}
        given = {name: field for name, field in fields.items() if field is not None}
        named = inspect.signature(self.model.forward).parameters
        if unread := [name for name in _COVARIATES if name in given and name not in named]:
            raise TypeError(f"There are {unread[0]} covariates, but model= has no argument {unread[0]!r} in forward.")
        outputs = self.model(x, **{name: field for name, field in given.items() if name in named})

        horizon = baseline.type.shape[1]
        shape = getattr(outputs, "type", None) and outputs.type.shape[1:]
        if shape == (horizon, len(LEVELS)):
            return outputs
        if shape == (horizon,):  # It borrows the baseline's intervals, which calibration then scales.
            return outputs[..., None] + baseline - baseline[..., MEDIAN, None]
        raise ValueError(
            f"model= must give a tensor of (batch, {horizon}), or of (batch, {horizon}, {len(LEVELS)}) for the "
            f"quantiles {LEVELS}, but it gives {getattr(outputs, 'type', outputs)}. Change its last layer."
        )

    def costs(
        self,
        x: Tensor,
        observed: Tensor,
        adjusted: Tensor,
        baseline: Tensor,
        y: Tensor,
        weights: Tensor,
        past: Tensor | None = None,
        known: Tensor | None = None,
        static: Tensor | None = None,
        calendar: Tensor | None = None,
    ) -> dict[str, Tensor]:
        errors = y[..., None] - self.forward(x, observed, adjusted, baseline, past, known, static, calendar)
        return {"pinball": (_pinball(errors, np.array(LEVELS, "float32")) * weights[..., None]).mean(axis=(1, 2))}


def _pinball(errors: Tensor, levels: np.ndarray) -> Tensor:
    return errors * (levels - (errors < 0))


def _squashed(x: Tensor) -> Tensor:
    """Nearly x close to 0, and growing as a square root beyond, so that an outlier cannot swamp a layer."""
    return x / T.sqrt(1 + abs(x) / 2)


def _flat(steps: Tensor) -> Tensor:
    return steps.reshape((-1, steps.type.shape[1] * steps.type.shape[2]))
