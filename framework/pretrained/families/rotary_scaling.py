"""The ways in which published models stretch their rotary positions over a longer context than they first had."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from framework.layers import RotaryPositions
from framework.pretrained.settings import Count, Positive, Record

_NEEDED = {
    "linear": ["factor"],
    "llama3": ["factor", "low_freq_factor", "high_freq_factor"],
    "longrope": ["short_factor", "long_factor"],
}


class RotaryConfig(Record, kw_only=True):
    """`rope_parameters`, or `rope_scaling` and the settings beside it."""

    rope_type: Literal["default", "linear", "dynamic", "llama3", "yarn", "longrope"] = "default"
    rope_theta: Positive = 10_000.0
    partial_rotary_factor: Annotated[float, msgspec.Meta(ge=1, le=1)] = 1.0
    max_position_embeddings: Count = 2048
    original_max_position_embeddings: Count | None = None
    factor: Positive | None = None
    attention_factor: Positive | None = None
    # llama3
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    # yarn
    beta_fast: float | None = None
    beta_slow: float | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    truncate: bool = True
    # longrope
    short_factor: tuple[Positive, ...] = ()
    long_factor: tuple[Positive, ...] = ()

    @classmethod
    def checked(cls, values: Mapping[str, Any], source: str) -> "RotaryConfig":
        config = cls.of({"rope_type": values.get("type", "default"), **values}, source)
        if nested := [key for key, value in values.items() if isinstance(value, dict)]:
            raise ValueError(f"{source} has settings of their own for {nested[0]} layers, which is not supported.")
        if missing := [key for key in _NEEDED.get(config.rope_type, ()) if values.get(key) is None]:
            raise ValueError(f"{source} lacks {missing[0]}, which the rope_type {config.rope_type} needs.")
        return config

    def context_length(self) -> int:
        """Past this, "dynamic" and "longrope" change all angles with the text's length, which a cache cannot follow."""
        changes = self.rope_type == "longrope" and self.short_factor != self.long_factor
        return self._first_context if changes else self.max_position_embeddings

    def layer(self, head_size: int) -> RotaryPositions:
        slowing: Any = 1.0
        gain = 1.0
        if self.rope_type == "linear":
            slowing = self._stretch
        elif self.rope_type == "llama3":
            slowing = self._blended(self._llama3_shares(head_size // 2))
        elif self.rope_type == "yarn":
            slowing = self._blended(self._yarn_shares(head_size // 2))
            gain = self.attention_factor or self._yarn_gain()
        elif self.rope_type == "longrope":
            slowing = self.short_factor
            gain = self.attention_factor or math.sqrt(1 + math.log(max(self._stretch, 1), self._first_context))
        return RotaryPositions(self.rope_theta, slowing=slowing, gain=gain)

    @property
    def _first_context(self) -> int:
        return self.original_max_position_embeddings or self.max_position_embeddings

    @property
    def _stretch(self) -> float:
        return self.factor or self.max_position_embeddings / self._first_context

    def _blended(self, shares: np.ndarray) -> list[float]:
        """Each pair's rate is a mixture of its own and, by its share, the fully stretched one."""
        shares = shares.clip(0, 1)
        return (1 / (1 - shares + shares / self._stretch)).tolist()

    def _llama3_shares(self, pairs: int) -> np.ndarray:
        """Pairs that turn seldom within the first context are stretched, and those that turn often are not."""
        turns = self._first_context * self.rope_theta ** -(np.arange(pairs) / pairs) / (2 * math.pi)
        if self.high_freq_factor == self.low_freq_factor:
            return (turns < self.low_freq_factor).astype(float)
        return (self.high_freq_factor - turns) / (self.high_freq_factor - self.low_freq_factor)

    def _yarn_shares(self, pairs: int) -> np.ndarray:
        """Likewise, but the share rises evenly with the pair's number (Peng et al., 2023)."""

        def pair_that_makes(turns: float) -> float:
            return pairs * math.log(self._first_context / (2 * math.pi * turns), self.rope_theta)

        first, last = pair_that_makes(self.beta_fast or 32), pair_that_makes(self.beta_slow or 1)
        if self.truncate:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, 2 * pairs - 1)
        return (np.arange(pairs) - first) / (last - first or 0.001)

    def _yarn_gain(self) -> float:
        growth = 0.1 * math.log(max(self._stretch, 1))
        if self.mscale and self.mscale_all_dim:
            return (1 + growth * self.mscale) / (1 + growth * self.mscale_all_dim)
        return 1 + growth
