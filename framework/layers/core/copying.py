"""Moving one layer's variables towards another's."""

from typing import Any

import numpy as np
import pytensor.tensor as T

from framework.engine import Runner, Shared, Tensor, float_type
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


def blend_now(target: Node, pairs: Pairs, share: float) -> None:
    """One compiled call, which is kept for the next time."""
    programs = kept_for(target, blend_now)
    if pairs not in programs:
        programs.clear()  # so that an earlier source is let go
        with float_type(core_of(target).origin.dtype):
            symbolic = T.dscalar("share")
            updates = {own: blended(own, other, symbolic) for own, other in pairs}
            programs[pairs] = Runner([symbolic], [], updates)
    with core_of(target).traces.updating:
        programs[pairs]([np.array(share)])
