"""Refusing noise that a user's code draws with NumPy or Python, which a program would hold as a constant.

Code that can reach a generator is run again. It is refused only if it then builds another graph, so it may draw in
`build`, keep what it drew, or start from a fixed seed.
"""

import pickle
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from framework.engine import fingerprint
from framework.layers.core import staleness
from framework.layers.core.nests import tensors
from framework.layers.core.snapshot import reachable
from framework.layers.core.tree import Node

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_DRAWING_NAMES = {"random", "default_rng", "RandomState", "rvs", "rand", "randn", "randint", "permutation"}
# A draw among a few choices may come out alike several times.
_MOST_RUNS = 16

Result = TypeVar("Result")


def without_host_noise(
    name: str, run: Callable[[], Result], inputs: Any, outputs: Callable[[Result], Any] = lambda result: result
) -> Result:
    """What `run` gives, if the graph from `inputs` to its `outputs` is the same each time."""
    result = run()
    if (reads := staleness.reads.get()) is None:
        return result
    objects, names = reachable(list(reads.values()), stop_at=Node)
    generators = [value for value in objects if isinstance(value, _GENERATORS)]
    if not generators and names.isdisjoint(_DRAWING_NAMES) and not any(value is np.random for value in objects):
        return result

    def digest(result: Result) -> str:
        return fingerprint(tensors(inputs), tensors(outputs(result))).digest

    digests = [digest(result)]
    for _ in range(_MOST_RUNS):
        before = _states(generators)
        result = run()
        digests.append(digest(result))
        if len(set(digests[1:])) > 1:  # the first run may differ, since it builds the layers
            raise ValueError(
                f"{name} builds another graph each time it runs, as when it draws from NumPy's or Python's random "
                "numbers. One draw would be compiled in and used at every step. For fresh noise, use a layer's "
                "self.rng, as in self.rng.normal(x.shape). Draw a fixed array in build, and keep it by add_state."
            )
        if digests[-1] == digests[-2] and _states(generators) == before:
            break
    return result


def _states(generators: Sequence[Any]) -> bytes:
    has_state = [generator for generator in generators if not isinstance(generator, random.SystemRandom)]
    states = [one.getstate() if isinstance(one, random.Random) else one for one in has_state]
    return pickle.dumps([states, np.random.get_state(legacy=False), random.getstate()])
