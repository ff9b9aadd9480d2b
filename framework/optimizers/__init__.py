"""Optimizers: each turns gradients into updates, with a Trainer or in a hand-written `function`."""

from framework.optimizers.adam import Adam, Adamax, AdamW
from framework.optimizers.base import Optimizer, Options
from framework.optimizers.lbfgs import LBFGS
from framework.optimizers.rules import SGD, Adadelta, AdaGrad, RMSprop

__all__ = ["LBFGS", "SGD", "AdaGrad", "Adadelta", "Adam", "AdamW", "Adamax", "Optimizer", "Options", "RMSprop"]
