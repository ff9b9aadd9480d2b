"""The parts of `theano.gradient` that PyTensor gave other arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor import gradient

__all__ = ["Lop", "Rop", "verify_grad"]


def Rop(f: Any, wrt: Any, eval_points: Any, *rest: Any, **named: Any) -> Any:
    return gradient.pushforward(f, wrt, eval_points, *rest, **named)


def Lop(f: Any, wrt: Any, eval_points: Any, *rest: Any, **named: Any) -> Any:
    return gradient.pullback(f, wrt, eval_points, *rest, **named)


def verify_grad(
    fun: Callable[..., Any], pt: Sequence[np.ndarray], n_tests: int = 2, rng: Any = None, *rest: Any, **named: Any
) -> None:
    """Raise GradientError if the gradient of `fun` at the arrays `pt` differs from finite differences."""
    # PyTensor's check compiles by itself; its Python linker at least starts at once.
    gradient.verify_grad(fun, pt, n_tests, rng, *rest, **named | {"mode": "FAST_COMPILE"})
