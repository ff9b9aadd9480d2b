"""Proving from a graph that its rows do not read one another, and making each row count by its weight.

A "row" is a slice along the one axis that is followed: usually the batch's, but a sequence's steps are followed alike.
"""

from framework.engine.graph.rows import indexing, rules
from framework.engine.graph.rows.rules import as_first_input, batch_axis, one_step, with_leading_axis, without_axes
from framework.engine.graph.rows.walk import (
    Fact,
    MayMix,
    Mixed,
    Rows,
    Sizes,
    Walk,
    is_shape,
    require,
    rule,
    stay_apart,
    value_ancestors,
)
from framework.engine.graph.rows.weighting import Weighting

__all__ = [
    "Fact",
    "MayMix",
    "Mixed",
    "Rows",
    "Sizes",
    "Walk",
    "Weighting",
    "as_first_input",
    "batch_axis",
    "indexing",
    "is_shape",
    "one_step",
    "require",
    "rule",
    "rules",
    "stay_apart",
    "value_ancestors",
    "with_leading_axis",
    "without_axes",
]
