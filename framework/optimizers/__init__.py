"""Optimizers: each turns gradients into updates, with a Trainer or in a hand-written `function`."""

from framework.optimizers.adam import Adam, Adamax, AdamW
from framework.optimizers.base import Optimizer, Options
from framework.optimizers.base import rate_after as rate_after
from framework.optimizers.lbfgs import LBFGS
from framework.optimizers.lbfgs import convergence as convergence
from framework.optimizers.lbfgs import inputs_of_cost as inputs_of_cost
from framework.optimizers.lbfgs import repeating as repeating
from framework.optimizers.lbfgs import step_with_extras as step_with_extras
from framework.optimizers.rules import SGD, Adadelta, AdaGrad, RMSprop

# What users import. The names above that are not listed here are for the library's other packages.
__all__ = ["LBFGS", "SGD", "AdaGrad", "Adadelta", "Adam", "AdamW", "Adamax", "Optimizer", "Options", "RMSprop"]
