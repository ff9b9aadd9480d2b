"""Moving one layer's variables towards another's."""

from typing import Any

import numpy as np
import pytensor.tensor as T

from framework.engine import Runner, Shared, Tensor
from framework.layers.core.staleness import Traced
from framework.layers.core.tree import Node, core_of, describe, kept_for, variables_in

Pairs = tuple[tuple[Shared, Shared], ...]


def paired(target: Node, source: Node) -> Pairs:
    """Each variable of the target, with the source's of the same path. One that they share is left out."""
    own, other = variables_in(target), variables_in(source)
    problems = [f"{path} is only in the target" for path in own if path not in other]
    problems += [f"{path} is only in the source" for path in other if path not in own]
    for path in own.keys() & other.keys():
        shapes = [np.shape(one[path].get_value(borrow=True)) for one in (own, other)]
        if shapes[0] != shapes[1]:
            problems.append(f"{path} has the shape {shapes[0]} in the target and {shapes[1]} in the source")
    if problems:
        raise ValueError(
            f"{describe(target)} cannot take the weights of {describe(source)}: {'; '.join(sorted(problems))}. Make "
            "the two alike, or call copy_weights on the layers that are."
        )
    return tuple((own[path], other[path]) for path in own if own[path] is not other[path])


def blended(own: Tensor, other: Tensor, share: Any) -> Tensor:
    """Whole numbers, such as counts, are copied."""
    other, share = other.astype(own.dtype), T.as_tensor(share)
    if not own.dtype.startswith("float"):
        return other
    share = share.astype(own.dtype)
    return T.switch(T.eq(share, 1), other, own + share * (other - own))


class Blend:
    """One compiled call that moves a target's variables towards a source's. The target keeps it for the next time."""

    def __init__(self, target: Node, source: Node, pairs: Pairs) -> None:
        self._source, self._updating = source, core_of(target).traces.updating
        self._traced = Traced(target), Traced(source)
        with self._traced[1].tracing(is_first=False), self._traced[0].tracing(is_first=False):
            share = T.dscalar("share")
            self._runner = Runner([share], [], {own: blended(own, other, share) for own, other in pairs})
        # A variable that was made by hand may change its shape unseen.
        self._has_fixed_shapes = all(None not in variable.type.shape for pair in pairs for variable in pair)
        kept_for(target, Blend)["last"] = self

    @classmethod
    def known(cls, target: Node, source: Node) -> "Blend | None":
        """The one from the last call, if that had this source and neither has been edited since."""
        last: Blend | None = kept_for(target, Blend).get("last")
        return last if last and last.is_for(source) else None

    def is_for(self, source: Node) -> bool:
        return source is self._source and self._has_fixed_shapes and all(one.is_current() for one in self._traced)

    def __call__(self, share: float) -> None:
        with self._updating:
            self._runner([np.array(share)])
