"""Costs: functions of `(y, y_pred)` that give one value per example.

With a `mask` (1 for real steps) or `weights`, a cost gives `(values, weights)`, to be averaged as
sum(values · weights) / sum(weights). A mask is used only where the outputs still have its time axis.
"""

from framework.costs.class_weights import ClassWeights as ClassWeights
from framework.costs.conversions import as_floatX as as_floatX
from framework.costs.conversions import one_hot as one_hot
from framework.costs.crossing import paired_by_row as paired_by_row
from framework.costs.crossing import refuse_crossed_rows as refuse_crossed_rows
from framework.costs.declarations import built_in as built_in
from framework.costs.declarations import declared as declared
from framework.costs.declarations import name_of as name_of
from framework.costs.functions import binary_cross_entropy, cross_entropy, focal, gaussian_kl, hinge, huber, mae, mse
from framework.costs.likelihoods import gaussian_nll, poisson, quantile
from framework.costs.logits import binary_logits as binary_logits
from framework.costs.logits import class_logits as class_logits
from framework.costs.logits import is_squashed as is_squashed
from framework.costs.logits import squashing_of as squashing_of
from framework.costs.logits import under_squashing as under_squashing
from framework.costs.targets import Aligned as Aligned
from framework.costs.targets import Values as Values
from framework.costs.targets import aligned_binary as aligned_binary
from framework.costs.targets import aligned_classes as aligned_classes
from framework.costs.targets import aligned_entries as aligned_entries
from framework.costs.targets import checked_outputs as checked_outputs
from framework.costs.targets import is_over_missing_axis as is_over_missing_axis
from framework.costs.targets import is_single as is_single
from framework.costs.targets import spread as spread
from framework.costs.targets import total as total
from framework.costs.targets import weights_ignoring as weights_ignoring

# What users import. The names above that are not listed here are for the library's other packages.
__all__ = [
    "binary_cross_entropy",
    "cross_entropy",
    "focal",
    "gaussian_kl",
    "gaussian_nll",
    "hinge",
    "huber",
    "mae",
    "mse",
    "poisson",
    "quantile",
]
