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


class _Search(NamedTuple):
    best: Trial
    gradient: Value  # at `best`
    beyond: Trial  # the bracket's other end, whose length is infinite until there is one
    length: Value  # to try next
    tried: Value
    is_done: Value


def rounding(cost: Value) -> Value:
    """How much two evaluations of a cost may differ without meaning anything."""
    return 8 * jnp.finfo(cost.dtype).eps * jnp.abs(cost)


def chosen(condition: Value, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), yes, no)


def search(
    evaluate: Callable[[Value], tuple[Value, Value]],
    direction: Value,
    cost: Value,
    gradient: Value,
    first_length: Value,
    most_trials: Value,
) -> tuple[Trial, Value]:
    """The step that was found, and the gradient there. Its length is 0 if no trial lowered the cost.

    `evaluate` gives the cost and the gradient after a step of some length. They may be NaN, which counts as too far.
    """
    start, slack = Trial(jnp.zeros_like(cost), cost, gradient @ direction), rounding(cost)

    def try_next(state: _Search) -> _Search:
        new_cost, new_gradient = evaluate(state.length)
        trial = Trial(state.length, new_cost, new_gradient @ direction)
        ceiling = jnp.minimum(cost + _DECREASE * trial.length * start.slope, state.best.cost) + slack
        is_lower = (trial.cost <= ceiling) & jnp.isfinite(trial.cost) & jnp.isfinite(trial.slope)
        has_passed_minimum = trial.slope * jnp.sign(state.beyond.length - state.best.length) >= 0
        beyond = chosen(is_lower, chosen(has_passed_minimum, state.best, state.beyond), trial)
        best, best_gradient = chosen(is_lower, (trial, new_gradient), (state.best, state.gradient))
        is_flat = jnp.abs(trial.slope) <= -_CURVATURE * start.slope
        length = jnp.where(jnp.isinf(beyond.length), _further(start, best), _between(best, beyond, slack))
        return _Search(best, best_gradient, beyond, length, state.tried + 1, is_lower & is_flat)

    unbounded = start._replace(length=jnp.full_like(cost, jnp.inf))
    state = _Search(start, gradient, unbounded, first_length, jnp.int32(0), jnp.array(False))
    state = jax.lax.while_loop(lambda state: ~state.is_done & (state.tried < most_trials), try_next, state)
    return state.best, state.gradient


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
