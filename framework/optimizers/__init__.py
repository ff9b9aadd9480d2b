"""Optimizers: each turns gradients into updates, with a Trainer or in a hand-written `function`."""

from framework.optimizers.adam import Adam, Adamax, AdamW
from framework.optimizers.base import Optimizer
from framework.optimizers.evaluation import Change, Evaluation
from framework.optimizers.evaluation import Term as Term
from framework.optimizers.groups import Groups as Groups
from framework.optimizers.lbfgs import LBFGS
from framework.optimizers.line_search import LineSearch
from framework.optimizers.muon import Muon
from framework.optimizers.options import Options
from framework.optimizers.outlines import can_outline as can_outline
from framework.optimizers.params import IfTrained as IfTrained
from framework.optimizers.rules import SGD, Adadelta, AdaGrad, RMSprop
from framework.optimizers.schedule_free import ScheduleFreeAdamW

# What users import. The names above that are not listed here are for the library's other packages.
__all__ = [
    "LBFGS",
    "SGD",
    "AdaGrad",
    "Adadelta",
    "Adam",
    "AdamW",
    "Adamax",
    "Change",
    "Evaluation",
    "LineSearch",
    "Muon",
    "Optimizer",
    "Options",
    "RMSprop",
    "ScheduleFreeAdamW",
]
