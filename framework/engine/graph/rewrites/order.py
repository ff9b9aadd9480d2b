"""Every rewrite that the engine makes, in the order in which it makes them.

Each tuple is one pass over the graph, and every pass also merges equal nodes. A rule is the function of that name. It
keeps a graph's values up to rounding, except that a stabilisation gives the true value where the graph as written would
overflow, underflow or cancel.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import pytensor
from pytensor.graph.basic import Variable

from framework.engine.graph.rewrites import logarithms, quotients, scans, tidying, zeros  # noqa: F401
from framework.engine.graph.rewrites.rewriter import Rewriter, copied

Passes = Sequence[Sequence[str]]

# Plain forms, so that later rules need know only one spelling; and forms whose shapes do not depend on values.
_TIDY = ("fold_numbers", "merge_shuffles", "drop_double_negation", "expand_powers", "sum_by_mask", "write_by_mask")
# These would change a gradient, so they wait until it has been taken.
_TIDY_AFTER_GRADIENT = (
    "drop_identities",
    "drop_neutral_operands",
    "take_minimum",
    "inline_graph",
    "spell_out_scalar_op",
    "check_running_totals",
    "read_wide_totals",
    "take_last_step",
)
# For a scan with `until`, in ops/stopping.
_READ_TAKEN_ROWS = ("map_taken_rows", "reduce_taken_rows", "index_taken_rows", "count_taken_rows", "pick_size")
# Maths for which there are kernels, in ops/fused and ops/windowed.
_FUSE = (
    "fuse_attention",
    "fuse_normalization",
    "fuse_activation",
    "take_in_gate",
    "fuse_affine",
    "take_in_scale",
    "take_in_shift",
    "fuse_rectifier",
    "pool_before_activation",
)
_STABILISE = (
    "merge_shuffles",
    "drop_double_negation",
    "keep_zero_gradients",
    "cancel_factors",
    "complement",
    "stable_logarithm",
)
_STABILISE_AFTER_GRADIENT = ("stable_determinant", "drop_zero_gradients", "rewrite_scan_step", "rewrite_skippable")
# Less work for the same values.
_LIGHTEN = (
    "fold_numbers",
    "merge_shuffles",
    "drop_fills",
    "drop_neutral_operands",
    "lighten_scan",
    "drop_unread_stacks",
)

BEFORE_GRADIENT: Passes = (
    ("attend_by_name", *_TIDY, "real_part_of_reals", "pad_scan", *_READ_TAKEN_ROWS),
    (*_FUSE, "share_moments"),
    _STABILISE,
)
FOR_XLA: Passes = (
    ("attend_by_name", *_TIDY, *_TIDY_AFTER_GRADIENT),
    (*_FUSE, "pad_scan_for_its_rows", *_READ_TAKEN_ROWS),
    (*_STABILISE, *_STABILISE_AFTER_GRADIENT, "keep_zero_slopes"),
    (*_LIGHTEN, "join_input_gradients"),
)
FOR_HOST: Passes = (
    (*_TIDY, *_TIDY_AFTER_GRADIENT),
    (*_STABILISE, *_STABILISE_AFTER_GRADIENT),
    _LIGHTEN,
)
FOR_EXPORT: Passes = FOR_HOST[:-1]
# A recurrence stabilises its step before it differentiates it, and guards the gradient that it finds.
FOR_STEP: Passes = (("expand_powers", "pad_scan", *_READ_TAKEN_ROWS, *_STABILISE, "drop_zero_gradients"),)
# In the slope of a sigmoid, 1 - sigmoid(x) stays: the backward loop reads the stored sigmoid, and need not keep x.
FOR_STEP_GRADIENT: Passes = (tuple(name for name in FOR_STEP[0] if name != "complement"),)


class Rewritten(NamedTuple):
    """A graph after rewriting, over the inputs that it had before."""

    inputs: list[Variable]
    outputs: list[Variable]


def rewrite(
    passes: Passes, inputs: Sequence[Variable], outputs: Sequence[Variable], gradients: Sequence[Variable] = ()
) -> list[Variable]:
    """What stands for `outputs` after these passes. `gradients` are those of the inputs that hold gradients."""
    with pytensor.config.change_flags(traceback__limit=0):  # a new node takes the traceback of the one it replaces
        results = scans.with_true_step_counts(inputs, outputs)
        for rules in passes:
            results = Rewriter(rules, inputs, results, gradients, partial(rewrite, passes))(results)
    return results


def rewritten(passes: Passes, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Rewritten:
    """As `rewrite`, but with no node in common with the given graph: running a node leaves notes on it."""
    results = rewrite(passes, inputs, outputs)
    with pytensor.config.change_flags(traceback__limit=0):
        return Rewritten(list(inputs), copied(results, {x: x for x in inputs}))


def simplified(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Rewritten:
    """A graph with the stabilisations that XLA's has, and with no fused Op. ONNX files are written from it."""
    return rewritten(FOR_EXPORT, inputs, outputs)


def before_grad(outputs: Sequence[Variable]) -> list[Variable]:
    """`outputs`, in a form whose gradient is stable and cheap. No rule here looks through a gradient marker."""
    return rewrite(BEFORE_GRADIENT, [], outputs)
