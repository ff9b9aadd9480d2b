"""A search along a line for a step that meets the strong Wolfe conditions, as one XLA loop.

It brackets and then zooms (Nocedal and Wright, 2006, algorithms 3.5 and 3.6). Where two costs differ only by rounding,
the slopes alone decide (Hager and Zhang, 2005), which is what lets float32 get close to an optimum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from framework.engine.types import Value

_DECREASE, _CURVATURE = 1e-4, 0.9


class Trial(NamedTuple):
    length: Value
    cost: Value
    slope: Value


class Measured(NamedTuple):
    """What is known at one point."""

    point: Value
    cost: Value
    gradient: Value
    extras: Any  # which the search only hands on


class _Search(NamedTuple):
    best: Trial
    measured: Measured  # at `best`
    beyond: Trial  # the bracket's other end, whose length is infinite until there is one
    length: Value  # to try next
    # That length's step is carried, since XLA would round it otherwise if it fused the product with the next sum.
    move: Value
    tried: Value
    is_done: Value


def rounding(cost: Value) -> Value:
    """How much two evaluations of a cost may differ without meaning anything."""
    return 8 * jnp.finfo(cost.dtype).eps * jnp.abs(cost)


def chosen(condition: Value, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), yes, no)


def search(
    evaluate: Callable[[Value], Measured],
    direction: Value,
    here: Measured,
    first_length: Value,
    most_trials: Value,
    takes_first: Value,
) -> tuple[Value, Measured]:
    """The length of the step that was found, and what is known there. It is 0 if no trial lowered the cost.

    `evaluate` measures after a move from `here`. NaN counts as too far, unless the search `takes_first` trial.
    """
    start, slack = Trial(jnp.zeros_like(here.cost), here.cost, here.gradient @ direction), rounding(here.cost)

    def try_next(state: _Search) -> _Search:
        measured = evaluate(state.move)
        trial = Trial(state.length, measured.cost, measured.gradient @ direction)
        ceiling = jnp.minimum(start.cost + _DECREASE * trial.length * start.slope, state.best.cost) + slack
        is_lower = takes_first | ((trial.cost <= ceiling) & jnp.isfinite(trial.cost) & jnp.isfinite(trial.slope))
        has_passed_minimum = trial.slope * jnp.sign(state.beyond.length - state.best.length) >= 0
        beyond = chosen(is_lower, chosen(has_passed_minimum, state.best, state.beyond), trial)
        best, measured = chosen(is_lower, (trial, measured), (state.best, state.measured))
        is_flat = jnp.abs(trial.slope) <= -_CURVATURE * start.slope
        length = jnp.where(jnp.isinf(beyond.length), _further(start, best), _between(best, beyond, slack))
        is_done = takes_first | (is_lower & is_flat)
        return _Search(best, measured, beyond, length, length * direction, state.tried + 1, is_done)

    unbounded = start._replace(length=jnp.full_like(here.cost, jnp.inf))
    state = _Search(start, here, unbounded, first_length, first_length * direction, jnp.int32(0), jnp.array(False))
    state = jax.lax.while_loop(lambda state: ~state.is_done & (state.tried < most_trials), try_next, state)
    return state.best.length, state.measured


def _zero_of_slope(one: Trial, other: Trial) -> Value:
    """Where a parabola with these two slopes is least, as a share of the way from one to the other."""
    return one.slope / (one.slope - other.slope)


def _further(start: Trial, best: Trial) -> Value:
    factor = jnp.where(best.slope > start.slope, _zero_of_slope(start, best), 10)
    return best.length * jnp.clip(factor, 2, 10)


def _between(best: Trial, beyond: Trial, slack: Value) -> Value:
    """The minimum of the cubic through both ends, kept away from them."""
    width = beyond.length - best.length
    near, far = best.slope * width, beyond.slope * width
    bend = near + far - 3 * (beyond.cost - best.cost)
    root = jnp.sqrt(bend**2 - near * far)
    share = 1 - (far + root - bend) / (far - near + 2 * root)
    share = jnp.where(jnp.abs(beyond.cost - best.cost) <= slack, _zero_of_slope(best, beyond), share)
    is_usable = jnp.isfinite(beyond.cost) & jnp.isfinite(beyond.slope) & jnp.isfinite(bend**2)
    share = jnp.where(is_usable, jnp.where(jnp.isfinite(share), share, 0.5), 0.1)
    return best.length + width * jnp.clip(share, 0.1, 0.9)
